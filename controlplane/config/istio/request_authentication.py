"""RequestAuthentication. A rule with a mistake in it accepts no token.

JSON Web Key Sets are checked as strictly as Envoy checks them. No message here quotes a key.
"""

import base64
import json
import math
import re
from typing import Annotated, Any, Literal, NamedTuple

from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import field

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.policy_target import PolicyTarget, TargetedSpec, has_stray_field, target
from controlplane.config.istio.policy_values import TEXT, Texts
from controlplane.config.meta import Meta
from controlplane.config.schema.scalars import Duration, Token, host_name, ip_address, matching
from controlplane.config.schema.spec import REQUIRED, IfBroken, Invalid, Scalar, Spec, decode
from controlplane.model.addresses import is_forbidden
from controlplane.model.auth_policy import Issuer, TokenLocation
from controlplane.model.names import is_address
from controlplane.model.value import Nanoseconds, Value

REFUSES_TOKENS = "the rule refuses every token"
FROM_PROXIES = "set jwksUri, which each proxy fetches for itself"
DISCOVERY_PATH = "/.well-known/openid-configuration"
DEFAULT_LOCATIONS = (TokenLocation("header", "authorization", "Bearer "), TokenLocation("query", "access_token"))
_COPY_KEYS = "copy the public keys as the issuer publishes them, or set jwksUri in place of jwks"
_MEND_FIELD = "correct or remove that field, which is reported too"
_WRITE_URL = "write a URL such as https://login.example.com/keys"
_ALWAYS_SPACE_DELIMITED = ("permission", "scope")
_CURVES = {
    "P-256": ("ES256", ec.SECP256R1()),
    "P-384": ("ES384", ec.SECP384R1()),
    "P-521": ("ES512", ec.SECP521R1()),
}
_KEYS_URI = re.compile(r"(https?)://(?:\[([0-9a-fA-F:]+)\]|([-.\w]+))(?::([0-9]{1,5}))?(/[!$-~]*)?", re.ASCII)


class KeySet(NamedTuple):
    """The usable keys as JSON, and why each of the others is not, with a hint."""

    text: str
    problems: tuple[tuple[str, str], ...]


class KeysUri(NamedTuple):
    text: str
    host: str
    port: int
    is_https: bool


def keys_uri(text: str) -> KeysUri:
    found = _KEYS_URI.fullmatch(text) if len(text) <= 2048 else None
    if not found or not 0 < int(found[4] or 1) < 65536:
        raise Invalid(f"{text!r:.80} is not an http or https URL without a user name or a fragment", _WRITE_URL)
    scheme, address, name, port, _ = found.groups()
    host = ip_address(address) if address else host_name(name)
    # Envoy's URL parser takes fewer spellings of a host than DNS does.
    if name and not re.fullmatch(r"[-.0-9A-Za-z]+", name):
        raise Invalid(f"{name!r:.80} is not a host name", "use only letters, digits, hyphens and dots in it")
    return KeysUri(text, host, int(port or (443 if scheme == "https" else 80)), scheme == "https")


def _bytes(key: dict[str, Any], name: str) -> bytes:
    text = key.get(name)
    if not isinstance(text, str) or not re.fullmatch(r"[-_0-9A-Za-z]+", text := text.rstrip("=")) or len(text) % 4 == 1:
        raise Invalid(f"{name} is not base64url", _COPY_KEYS)
    return base64.urlsafe_b64decode(text + "==")


def _check_rsa(key: dict[str, Any]) -> None:
    modulus, exponent = (int.from_bytes(_bytes(key, name)) for name in "ne")
    if exponent not in (3, 65537) or modulus % 2 == 0 or not 1024 <= modulus.bit_length() <= 8192:
        raise Invalid("it is not an RSA key of 1024 to 8192 bits with the exponent 3 or 65537", _COPY_KEYS)


def _curve_of(key: dict[str, Any]) -> str:
    implied = next((name for name, (algorithm, _) in _CURVES.items() if algorithm == key.get("alg")), "P-256")
    name = str(key.get("crv") or implied)
    if name not in _CURVES:
        raise Invalid(
            f"its curve is not one of {', '.join(_CURVES)}", "have the issuer sign with a key on one of those"
        )
    x, y = (int.from_bytes(_bytes(key, axis)) for axis in "xy")
    try:
        point = ec.EllipticCurvePublicNumbers(x, y, _CURVES[name][1]).public_key().public_numbers()
    except ValueError:
        point = None
    if point is None or (point.x, point.y) != (x, y):
        raise Invalid("its point is not on its curve", _COPY_KEYS)
    return name


def _public_key(key: object) -> dict[str, str]:
    """The part of a key that verifies a signature, so that a private key pasted by mistake reaches no proxy."""
    if not isinstance(key, dict):
        raise Invalid("it is not an object", _COPY_KEYS)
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
            raise Invalid(
                "an HMAC key can also make tokens, and would show in proxies' config", "sign with an RSA or EC key"
            )
        case _:
            raise Invalid("it is not an RSA, EC or Ed25519 key", "set its kty to RSA, EC or OKP")
    if key.get("alg") and key["alg"] not in algorithms.split():
        raise Invalid(f"its alg is not one of {algorithms}", "correct its alg, or leave that out")
    if not (isinstance(key_id := key.get("kid", ""), str) and key_id.isprintable()):
        raise Invalid("its kid is not printable text", _COPY_KEYS)
    kept |= {name: key[name] for name in ("kty", "alg", "kid") if key.get(name)}
    return kept | {name: base64.urlsafe_b64encode(_bytes(key, name)).decode().rstrip("=") for name in numbers}


def key_set(text: str, most: float = math.inf) -> KeySet:
    """The keys are sorted, for some issuers list them in another order each time."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise Invalid("the key set is not JSON", _COPY_KEYS) from None
    listed = document.get("keys") if isinstance(document, dict) else None
    if not isinstance(listed, list) or not listed:
        raise Invalid("the key set has no list of keys", 'write {"keys": [...]}')
    if len(listed) > most:
        raise Invalid(f"the key set has more than {most} keys", "remove those that sign no token any more")
    keys, problems = [], []
    for position, key in enumerate(listed):
        try:
            keys.append(_public_key(key))
        except Invalid as error:
            problems.append((f"key {position} cannot be used: {error}", error.hint))
    if not keys:
        raise Invalid(*problems[0])
    keys.sort(key=lambda key: sorted(key.items()))
    return KeySet(json.dumps({"keys": keys}, sort_keys=True), tuple(problems))


class JwtRule(Value, frozen=True):
    """One of the `jwtRules`. With a `uri`, the issuer has no keys until a way to that host is found.

    With a `discovery`, the URL of its OpenID discovery document, it has none until the control plane has fetched them.
    """

    position: int | None  # None for the rule that refuses every token, where no written one can be read.
    issuer: Issuer
    uri: KeysUri | None = None
    timeout: Nanoseconds = Nanoseconds(0)
    discovery: str = ""

    @property
    def path(self) -> FieldPath:
        return ("spec",) if self.position is None else ("spec", "jwtRules", self.position)


class RequestAuthentication(Value, frozen=True):
    meta: Meta
    target: PolicyTarget
    rules: tuple[JwtRule, ...]


_Text = Annotated[str, TEXT]
_Header = Annotated[
    str, matching(r"(?ai)(?!host$)[-!#$%&'*+.^_`|~0-9a-z]{1,255}", "the name of an ordinary header", True)
]
_Uri = Annotated[KeysUri | None, Scalar("string", keys_uri)]


class _FromHeader(Spec, frozen=True):
    name: Annotated[_Header, REQUIRED] = ""
    prefix: Annotated[str, matching(r"[ -~]{0,255}", "up to 255 printable ASCII characters")] = ""


class _ClaimToHeader(Spec, frozen=True):
    claim: Annotated[_Text, REQUIRED] = ""
    header: Annotated[_Header, REQUIRED] = ""


class _JwtRuleSpec(Spec, frozen=True):
    issuer: Annotated[str | None, TEXT] = None  # Without it any issuer passes, so an empty one is a mistake.
    audiences: Texts = ()
    jwks: Annotated[KeySet | None, Scalar("string", key_set)] = None
    jwks_uri: _Uri = None
    older_jwks_uri: _Uri = field(name="jwks_uri", default=None)
    timeout: Annotated[Duration, IfBroken("the default applies")] = Nanoseconds(5 * 10**9)
    from_headers: tuple[_FromHeader, ...] = ()
    from_params: Texts = ()
    from_cookies: tuple[Token, ...] = ()
    presence: Annotated[Literal["OPTIONAL", "REQUIRED"], IfBroken("every request is refused")] = "OPTIONAL"
    forward_original_token: bool = False
    output_payload_to_header: _Header = ""
    output_claim_to_headers: tuple[_ClaimToHeader, ...] = ()
    space_delimited_claims: Texts = ()


class RequestAuthenticationSpec(TargetedSpec, frozen=True):
    jwt_rules: tuple[_JwtRuleSpec, ...] = ()


def _discovery_url(issuer: str) -> str:
    try:
        uri = keys_uri(issuer.removesuffix("/") + DISCOVERY_PATH if "?" not in issuer else "")
    except Invalid:
        hint = "set jwksUri or jwks, or write the issuer as in its tokens, such as https://login.example.com"
        raise Invalid("the rule names no keys, and its issuer is no URL at which to discover them", hint) from None
    if uri.host == "localhost" or (is_address(uri.host) and is_forbidden(uri.host)):
        raise Invalid("the issuer is at an address that the control plane does not call", FROM_PROXIES)
    return uri.text


def _is_sound(spec: _JwtRuleSpec, report: Report) -> bool:
    sources = sum(source is not None for source in (spec.jwks, spec.jwks_uri, spec.older_jwks_uri))
    if spec.jwks:
        for problem, hint in spec.jwks.problems:
            report.add(Code.INVALID_FIELD, spec.at("jwks"), f"{problem}; that key is left out", hint)
    if spec.broken - {"timeout"}:
        return False
    if spec.ignored:
        report.add(
            Code.INVALID_FIELD, spec.where, f"the rule has a field that is not known; {REFUSES_TOKENS}", _MEND_FIELD
        )
    elif sources > 1:
        report.add(
            Code.INVALID_FIELD,
            spec.where,
            f"only one of jwks and jwksUri can be set; {REFUSES_TOKENS}",
            "remove jwks, or the URL",
        )
    elif not sources:
        try:
            _discovery_url(spec.issuer or "")
        except Invalid as error:
            report.add(Code.UNUSABLE_VALUE, spec.where, f"{error}; {REFUSES_TOKENS}", error.hint)
            return False
    return sources <= 1 and not spec.ignored


def _rule(position: int, spec: _JwtRuleSpec, can_accept: bool) -> JwtRule:
    locations = (
        *(TokenLocation("header", header.name, header.prefix) for header in spec.from_headers if header.name),
        *(TokenLocation("query", name) for name in spec.from_params),
        *(TokenLocation("cookie", name) for name in spec.from_cookies),
    )
    # Even a rule that accepts nothing names its output headers, so that a client cannot supply them.
    issuer = Issuer(
        name=spec.issuer or "",
        locations=tuple(dict.fromkeys(locations)) or DEFAULT_LOCATIONS,
        keys=spec.jwks.text if spec.jwks and can_accept else None,
        audiences=spec.audiences,
        is_required=spec.presence == "REQUIRED" or "presence" in spec.broken,
        forwards_token=spec.forward_original_token,
        payload_header=spec.output_payload_to_header,
        claim_headers=tuple(
            (entry.claim or "-", entry.header) for entry in spec.output_claim_to_headers if entry.header
        ),
        space_delimited_claims=tuple(sorted({*_ALWAYS_SPACE_DELIMITED, *spec.space_delimited_claims})),
    )
    uri = (spec.jwks_uri or spec.older_jwks_uri) if can_accept else None
    discovery = _discovery_url(issuer.name) if can_accept and not (spec.jwks or uri) else ""
    return JwtRule(position, issuer, uri, spec.timeout, discovery)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> RequestAuthentication:
    spec = decode(RequestAuthenticationSpec, raw.get("spec") or {}, ("spec",), report, REFUSES_TOKENS)
    selected = target(spec, meta, report)
    has_unknown_field = has_stray_field(raw, RequestAuthenticationSpec)
    if has_unknown_field:
        report.add(
            Code.INVALID_FIELD,
            spec.where,
            "the policy has a field that is not known; it refuses every token",
            _MEND_FIELD,
        )
    can_accept = selected.is_exact and not has_unknown_field
    rules = [
        _rule(position, rule, _is_sound(rule, report) and can_accept) for position, rule in enumerate(spec.jwt_rules)
    ]
    if not rules and (has_unknown_field or "jwt_rules" in spec.broken):
        rules.append(JwtRule(None, Issuer("", DEFAULT_LOCATIONS)))
    return RequestAuthentication(meta, selected, tuple(rules))
