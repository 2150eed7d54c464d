"""Stream lines, read by a parser that shares nothing with the product and forgives nothing."""

import functools
import json

import jsonschema

from .environment import SOURCE

SCHEMAS = SOURCE / "proto/schema"


def _unique(pairs):
    result = dict(pairs)
    if len(result) != len(pairs):
        raise ValueError("a key is repeated")
    return result


def _refuse(word):
    raise ValueError(f"{word} is not JSON")


_decode = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_refuse).decode


def parse_line(data):
    """One JSON value. Bad UTF-8, lone surrogates, repeated keys, NaN and raw control bytes are errors."""
    try:
        text = data if isinstance(data, str) else data.decode()
        value = _decode(text)
        if "\\u" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except ValueError as error:
        raise ValueError(f"{error}: {data[:2000]!r}") from None
    return value


@functools.cache
def _validator(name):
    schemas = {path.name: parse_line(path.read_bytes()) for path in SCHEMAS.glob("*.json")}
    assert f"{name}.json" in schemas, f"there is no proto/schema/{name}.json"
    schema = schemas[f"{name}.json"]
    store = schemas | {each["$id"]: each for each in schemas.values() if "$id" in each}
    resolver = jsonschema.RefResolver.from_schema(schema, store=store)
    return jsonschema.validators.validator_for(schema)(schema, resolver=resolver)


def validate(value, schema=None):
    """Holds a value against proto/schema/SCHEMA.json, or a part such as "reply#/$defs/session.list".
    By default, a line against the schema of its type."""
    name, _, part = (schema or f"line-{value['type']}").partition("#")
    validator = _validator(name)
    (validator.evolve(schema={"$ref": f"#{part}"}) if part else validator).validate(value)


_shapes_seen = set()


def parse_stream_line(data):
    """Validation takes a millisecond, so it is spent on the first line of each shape."""
    line = parse_line(data)
    shape = (line["type"], line.get("event"), line.get("where"), line.get("kind"), *line)
    if shape not in _shapes_seen:
        validate(line)
        _shapes_seen.add(shape)
    return line


def parse_lines(data):
    """A whole stream, as bytes or text: parsed strictly and held against the schemas."""
    *lines, rest = data.split("\n" if isinstance(data, str) else b"\n")
    assert not rest, f"the stream ends within a line: {rest[:200]!r}"
    return [parse_stream_line(line) for line in lines]


def of_type(lines, kind):
    return [line for line in lines if line["type"] == kind]


def samples(lines):
    return of_type(lines, "sample")


def numbers(lines):
    """The numbers of the workload's calls, in the order they came."""
    return [int(line["fields"]["offset"]) for line in samples(lines)]


def lanes(lines):
    """The same for each of the workload's tasks: {lane: [0, 1, ...]}."""
    result = {}
    for number in numbers(lines):
        result.setdefault(number >> 32, []).append(number & 0xFFFFFFFF)
    return result


def lost(lines, where=None):
    """The sum of the `lost` lines' counts. One that is unknown raises TypeError."""
    return sum(line["count"] for line in of_type(lines, "lost") if where in (None, line["where"]))
