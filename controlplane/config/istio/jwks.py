"""JSON Web Key Sets, checked as strictly as Envoy checks them. No message here quotes a key."""

import base64
import json
import re
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric import ec

from controlplane.config.schema.scalars import host_name, ip_address
from controlplane.config.schema.spec import Invalid

_CURVES = {
    "P-256": ("ES256", ec.SECP256R1()),
    "P-384": ("ES384", ec.SECP384R1()),
    "P-521": ("ES512", ec.SECP521R1()),
}
_URI = re.compile(r"(https?)://(?:\[([0-9a-fA-F:]+)\]|([-.\w]+))(?::([0-9]{1,5}))?(/[!$-~]*)?", re.ASCII)


class KeySet(NamedTuple):
    """The usable keys as JSON, and why each of the others is not."""

    text: str
    problems: tuple[str, ...]


class KeysUri(NamedTuple):
    text: str
    host: str
    port: int
    is_https: bool


def keys_uri(text: str) -> KeysUri:
    found = _URI.fullmatch(text) if len(text) <= 2048 else None
    if not found or not 0 < int(found[4] or 1) < 65536:
        raise Invalid(f"{text!r:.80} is not an http or https URL without a user name or a fragment")
    scheme, address, name, port, _ = found.groups()
    host = ip_address(address) if address else host_name(name)
    # Envoy's URL parser takes fewer spellings of a host than DNS does.
    if name and not re.fullmatch(r"[-.0-9A-Za-z]+", name):
        raise Invalid(f"{name!r:.80} is not a host name")
    return KeysUri(text, host, int(port or (443 if scheme == "https" else 80)), scheme == "https")


def _bytes(key: dict[str, Any], name: str) -> bytes:
    text = key.get(name)
    if not isinstance(text, str) or not re.fullmatch(r"[-_0-9A-Za-z]+", text := text.rstrip("=")) or len(text) % 4 == 1:
        raise Invalid(f"{name} is not base64url")
    return base64.urlsafe_b64decode(text + "==")


def _check_rsa(key: dict[str, Any]) -> None:
    modulus, exponent = (int.from_bytes(_bytes(key, name)) for name in "ne")
    if exponent not in (3, 65537) or modulus % 2 == 0 or not 1024 <= modulus.bit_length() <= 8192:
        raise Invalid("it is not an RSA key of 1024 to 8192 bits with the exponent 3 or 65537")


def _curve_of(key: dict[str, Any]) -> str:
    implied = next((name for name, (algorithm, _) in _CURVES.items() if algorithm == key.get("alg")), "P-256")
    name = str(key.get("crv") or implied)
    if name not in _CURVES:
        raise Invalid(f"its curve is not one of {', '.join(_CURVES)}")
    x, y = (int.from_bytes(_bytes(key, axis)) for axis in "xy")
    try:
        point = ec.EllipticCurvePublicNumbers(x, y, _CURVES[name][1]).public_key().public_numbers()
    except ValueError:
        point = None
    if point is None or (point.x, point.y) != (x, y):
        raise Invalid("its point is not on its curve")
    return name


def _public_key(key: object) -> dict[str, str]:
    """The part of a key that verifies a signature, so that a private key pasted by mistake reaches no proxy."""
    if not isinstance(key, dict):
        raise Invalid("it is not an object")
    kept: dict[str, str] = {}
    match key.get("kty"):
        case "RSA":
            _check_rsa(key)
            numbers, algorithms = "ne", "RS256 RS384 RS512 PS256 PS384 PS512"
        case "EC":
            kept["crv"] = _curve_of(key)
            numbers, algorithms = "xy", _CURVES[kept["crv"]][0]
        case "OKP" if key.get("crv") == "Ed25519" and len(_bytes(key, "x")) == 32:
            kept["crv"] = "Ed25519"
            numbers, algorithms = "x", "EdDSA"
        case "oct":
            raise Invalid("an HMAC key can also make tokens, and would show in proxies' config")
        case _:
            raise Invalid("it is not an RSA, EC or Ed25519 key")
    if key.get("alg") and key["alg"] not in algorithms.split():
        raise Invalid(f"its alg is not one of {algorithms}")
    if not (isinstance(key_id := key.get("kid", ""), str) and key_id.isprintable()):
        raise Invalid("its kid is not printable text")
    kept |= {name: key[name] for name in ("kty", "alg", "kid") if key.get(name)}
    return kept | {name: base64.urlsafe_b64encode(_bytes(key, name)).decode().rstrip("=") for name in numbers}


def key_set(text: str) -> KeySet:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise Invalid("the key set is not JSON") from None
    listed = document.get("keys") if isinstance(document, dict) else None
    if not isinstance(listed, list) or not listed:
        raise Invalid("the key set has no list of keys", 'write {"keys": [...]}')
    keys, problems = [], []
    for position, key in enumerate(listed):
        try:
            keys.append(_public_key(key))
        except Invalid as error:
            problems.append(f"key {position} cannot be used: {error}")
    if not keys:
        raise Invalid(problems[0])
    return KeySet(json.dumps({"keys": keys}, sort_keys=True), tuple(problems))
