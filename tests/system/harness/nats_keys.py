"""An operator, an account and its users, signed as nsc would, for a server that wants credentials files."""

import base64
import binascii
import json
import os

from .environment import need_tool

PREFIXES = {"operator": 14 << 3, "account": 0, "user": 20 << 3}
SEED_PREFIX = 18 << 3
ED25519_PRIVATE_KEY_DER = bytes.fromhex("302e020100300506032b657004220420")
UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def _nkey(data):
    return base64.b32encode(data + binascii.crc_hqx(data, 0).to_bytes(2, "little")).decode().rstrip("=")


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Key:
    def __init__(self, sandbox, kind):
        seed, prefix = os.urandom(32), PREFIXES[kind]
        self.sandbox, self.kind = sandbox, kind
        self.seed = _nkey(bytes([SEED_PREFIX | prefix >> 5, (prefix & 31) << 3]) + seed)
        self.file = sandbox.path / f"{kind}-{os.urandom(4).hex()}.der"
        self.file.write_bytes(ED25519_PRIVATE_KEY_DER + seed)
        public = self._openssl("pkey", "-inform", "DER", "-in", self.file, "-pubout", "-outform", "DER")
        self.public = _nkey(bytes([prefix]) + public[-32:])

    def _openssl(self, *arguments):
        return self.sandbox.run(need_tool("openssl"), *arguments).stdout

    def issue(self, subject, **claims):
        """A JWT about the key `subject`."""
        parts = [{"typ": "JWT", "alg": "ed25519-nkey"},
                 {"iss": self.public, "sub": subject.public, "iat": 1, "name": subject.kind,
                  "nats": claims | {"type": subject.kind, "version": 2}}]
        signed = self.file.with_suffix(".signed")
        signed.write_text(".".join(_base64(json.dumps(part).encode()) for part in parts))
        signature = self._openssl("pkeyutl", "-sign", "-rawin", "-keyform", "DER", "-inkey", self.file,
                                  "-in", signed)
        return f"{signed.read_text()}.{_base64(signature)}"


class Account:
    """`config` and `login` are for a `Server` that knows this account alone."""

    def __init__(self, sandbox):
        operator, system, self.key = (Key(sandbox, kind) for kind in ("operator", "account", "account"))
        limits = UNLIMITED | {"conn": -1, "disk_storage": -1, "streams": -1}
        self.sandbox = sandbox
        self.config = (f"operator: {operator.issue(operator)}\nsystem_account: {system.public}\n"
                       f"resolver: MEMORY\nresolver_preload {{ {system.public}: {operator.issue(system)}\n"
                       f"{self.key.public}: {operator.issue(self.key, limits=limits)} }}")
        self.login = {"jwt": self.key.issue(Key(sandbox, "user"), bearer_token=True, **UNLIMITED)}

    def credentials(self, path):
        """Writes a new user's file, and returns the secret in it."""
        user = Key(self.sandbox, "user")
        path.write_text(f"-----BEGIN NATS USER JWT-----\n{self.key.issue(user, **UNLIMITED)}\n"
                        "------END NATS USER JWT------\n\n"
                        f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n")
        return user.seed
