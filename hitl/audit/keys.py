"""The Ed25519 key that signs seals and exports, and the public keys that the settings trust."""

import hmac
import re
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from hitl.errors import InvalidInput
from hitl.settings import Settings

PREFIX = "ed25519:"
PUBLIC_KEY = re.compile(PREFIX + "[0-9a-f]{64}")


class Signer:
    """Signs with the key that is derived from a secret."""

    def __init__(self, secret: str) -> None:
        seed = hmac.digest(secret.encode(), b"hitl audit key", "sha256")
        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        self.key = PREFIX + self._private.public_key().public_bytes_raw().hex()
        """The public key."""

    def sign(self, message: bytes) -> str:
        return self._private.sign(message).hex()


def load_signer(settings: Settings) -> Signer | None:
    """Returns a signer for HITL_AUDIT_KEY or else HITL_SECRET_KEY, or None if neither is set."""
    secret = settings.hitl_audit_key or settings.hitl_secret_key
    return Signer(secret.get_secret_value()) if secret else None


def trusted_keys(settings: Settings) -> list[str]:
    """Returns the current public key, followed by the retired keys in HITL_AUDIT_PUBLIC_KEYS."""
    signer = load_signer(settings)
    retired = parse_public_keys(settings.hitl_audit_public_keys or "", "HITL_AUDIT_PUBLIC_KEYS")
    return list(dict.fromkeys([signer.key, *retired] if signer else retired))


def parse_public_keys(text: str, source: str) -> list[str]:
    """Returns the public keys in a text, ignoring comments. `source` names the text in errors."""
    keys = []
    for number, line in enumerate(text.lower().splitlines(), 1):
        for word in line.partition("#")[0].replace(",", " ").split():
            if not PUBLIC_KEY.fullmatch(word):  # The word may be a secret, so it is not quoted.
                raise InvalidInput(
                    f"{source}, line {number}: a public key is {PREFIX} and 64 hex digits, "
                    "as `hitl audit key` prints it."
                )
            keys.append(word)
    return keys


def is_valid_signature(key: str, signature: str, message: bytes) -> bool:
    try:
        _load_public_key(key).verify(bytes.fromhex(signature), message)
    except (InvalidSignature, ValueError):
        return False
    return True


@lru_cache(maxsize=16)
def _load_public_key(key: str) -> Ed25519PublicKey:
    return Ed25519PublicKey.from_public_bytes(bytes.fromhex(key.removeprefix(PREFIX)))
