"""Checks an export by the format in docs/reference/audit.md. It imports nothing of hitl's."""

import json
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

FIELDS = "seq at event actor via tenant workflow_id call_id approval_id model trace_id"
ESCAPES = dict(zip('"\\\n\r\t\b\f', '"\\nrtbf', strict=True))


class Number(str):
    """As the export spells it."""


def canonical(value):
    """Spelled out, so that the docs' description is tested and not Python's `json`."""
    match value:
        case None | True | False:
            return {None: "null", True: "true", False: "false"}[value]
        case Number():
            return value
        case str():
            return f'"{"".join(map(_escaped, value))}"'
        case list():
            return f"[{', '.join(map(canonical, value))}]"
    return "{" + ", ".join(f"{canonical(k)}: {canonical(value[k])}" for k in sorted(value)) + "}"


def _escaped(character):
    if character in ESCAPES:
        return "\\" + ESCAPES[character]
    if " " <= character <= "~":
        return character
    units = character.encode("utf-16-be").hex()
    return "".join(f"\\u{units[n : n + 4]}" for n in range(0, len(units), 4))


def digest(value, salt=""):
    return sha256(bytes.fromhex(salt) + canonical(value).encode()).hexdigest()


def event_hash(line):
    def of(proof, content):
        return digest(content, proof["salt"]) if "salt" in proof else proof["digest"]

    data, values = dict(line["data"]), line["proof"].get("values")
    of_values = values and of(values, {name: data.pop(name) for name in values["names"]})
    fields = [line[name] for name in FIELDS.split()]
    return digest([*fields, of(line["proof"]["data"], data), of_values])


def check(export, keys):
    """Of an export with no filter. Returns how many events are sealed, or raises."""

    def require_signed(signed, message):
        assert signed["key"] in keys
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signed["key"].split(":")[1]))
        key.verify(bytes.fromhex(signed["signature"]), message)

    lines = [json.loads(each, parse_int=Number, parse_float=Number) for each in export.splitlines()]
    seals = [line["proof"]["seal"] for line in lines if "seal" in line["proof"]]
    previous, listed = "0" * 64, []
    for number, seal in enumerate(seals, 1):
        assert (int(seal["number"]), seal["previous"]) == (number, previous)
        signed = [seal[name] for name in ("number", "at", "previous", "key", "events")]
        previous = digest(["hitl seal 1", *signed])
        require_signed(seal, bytes.fromhex(previous))
        listed += seal["events"]
    assert len(seals) == int(lines[0]["proof"]["export"]["seals"])
    assert [[line["seq"], event_hash(line)] for line in lines[: len(listed)]] == listed
    assert all(line["proof"].get("values", {}).get("purge", True) for line in lines)

    end = lines[-1]["proof"]["end"]
    unsigned = export.replace(end["signature"], "").encode()
    require_signed(end, b"hitl export 1" + sha256(unsigned).digest())
    return len(listed)
