#include "analyze/labels.h"

#include "base/cgroup_name.h"
#include "proto/util/array.h"
#include "proto/util/text.h"
#include "proto/util/utf8.h"
#include "stream/encode/writer.h"

#include <json.h>
#include <string.h>
#include <sys/param.h>

_Static_assert(PLAN_TEXT_MAX >= CGROUP_NAME_BYTES, "a unit's pattern fits where a value's text does");

static int name_check(const struct json_path *label, const char *name)
{
	static const char *const reserved[] = { "session", "overflow", "le", "quantile" };

	if (json_path_check_name(label, name, false) < 0)
		return -1;
	for (size_t i = 0; i < ARRAY_LENGTH(reserved); i++)
		if (!strcmp(name, reserved[i]) || !strncmp(name, "__", 2))
			return json_path_fail(label, "the label name \"%s\" is reserved; choose another",
					      name);
	return 0;
}

int labels_read(const struct scope *scope, const struct json_path *place, struct labels *labels)
{
	struct json_object_iter entry;

	if (!place->json)
		return 0;
	if (!json_object_is_type(place->json, json_type_object))
		return json_path_fail(place, "must be an object, such as {\"program\": \"comm\"}");
	if (json_object_object_length(place->json) > LABELS_MAX)
		return json_path_fail(place, "has more than %d labels", LABELS_MAX);
	json_object_object_foreachC(place->json, entry)
	{
		struct json_path label = json_path_member(place, entry.key);
		struct operand *value = &labels->values[labels->names.count];

		labels->names.names[labels->names.count++] = entry.key;
		if (name_check(&label, entry.key) < 0 || operand_read(scope, &label, value) < 0)
			return -1;
		labels->key_max += MIN(value->text_max * (value->is_text ? UTF8_REPLACEMENT_BYTES : 1),
				       LABEL_VALUE_MAX) +
				   1;
	}
	return 0;
}

void labels_release(struct labels *labels)
{
	for (size_t i = 0; i < labels->names.count; i++)
		operand_release(&labels->values[i]);
}

size_t labels_key(const struct labels *labels, const struct facts *facts, char key[LABELS_KEY_MAX])
{
	char scratch[PLAN_TEXT_MAX], *at = key;

	for (size_t i = 0; i < labels->names.count; i++) {
		struct bytes text;

		if (operand_text(&labels->values[i], facts, scratch, &text)) {
			if (labels->gathers_units && labels->values[i].source == OPERAND_UNIT &&
			    cgroup_unit_pattern((const char *)text.data, scratch))
				text = (struct bytes){ (const unsigned char *)scratch, strlen(scratch) };
			/* Values are a few bytes long, and for those a loop beats the call of memcpy. */
			for (size_t j = 0; j < MIN(text.size, LABEL_VALUE_MAX) && text.data[j]; j++)
				*at++ = (char)text.data[j];
		}
		*at++ = '\0';
	}
	return (size_t)(at - key);
}

size_t labels_key_clean(char key[LABELS_KEY_MAX], size_t size)
{
	char original[LABELS_KEY_MAX], *to = key;

	memcpy(original, key, size);
	for (const char *value = original; value < original + size; value += strlen(value) + 1) {
		to += text_repair(value, strlen(value), to, LABEL_VALUE_MAX);
		*to++ = '\0';
	}
	return (size_t)(to - key);
}

void labels_encode(const struct label_names *names, const char *key, struct json *json)
{
	bool first = true;

	json_literal(json, ",\"labels\":{");
	for (size_t i = 0; i < names->count; i++, key += strlen(key) + 1) {
		if (!*key)
			continue;
		if (!first)
			json_literal(json, ",");
		first = false;
		json_string(json, names->names[i], strlen(names->names[i]));
		json_literal(json, ":");
		json_string(json, key, strlen(key));
	}
	json_literal(json, "}");
}
