"""RequestAuthentication. A rule with a mistake in it accepts no token."""

from typing import Annotated, Any, Literal

from msgspec import field

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.jwks import KeySet, KeysUri, key_set, keys_uri
from controlplane.config.istio.policy_target import PolicyTarget, TargetedSpec, has_stray_field, target
from controlplane.config.istio.policy_values import TEXT, Texts
from controlplane.config.meta import Meta
from controlplane.config.schema.scalars import Duration, Token, matching
from controlplane.config.schema.spec import REQUIRED, IfBroken, Scalar, Spec, decode
from controlplane.model.auth_policy import Issuer, TokenLocation
from controlplane.model.value import Nanoseconds, Value

REFUSES_TOKENS = "the rule refuses every token"
DEFAULT_LOCATIONS = (TokenLocation("header", "authorization", "Bearer "), TokenLocation("query", "access_token"))
_ALWAYS_SPACE_DELIMITED = ("permission", "scope")


class JwtRule(Value, frozen=True):
    """One of the `jwtRules`. With a `uri`, the issuer has no keys until a way to that host is found."""

    position: int
    issuer: Issuer
    uri: KeysUri | None = None
    timeout: Nanoseconds = Nanoseconds(0)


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
    issuer: _Text = ""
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


def _is_sound(spec: _JwtRuleSpec, report: Report) -> bool:
    sources = sum(source is not None for source in (spec.jwks, spec.jwks_uri, spec.older_jwks_uri))
    if spec.jwks:
        for problem in spec.jwks.problems:
            report.add(Code.INVALID_FIELD, spec.at("jwks"), f"{problem}; that key is left out")
    if spec.broken - {"timeout"}:
        return False
    if spec.ignored:
        report.add(Code.INVALID_FIELD, spec.where, f"the rule has a field that is not known; {REFUSES_TOKENS}")
    elif sources > 1:
        report.add(Code.INVALID_FIELD, spec.where, f"only one of jwks and jwksUri can be set; {REFUSES_TOKENS}")
    elif not sources:
        message = f"meshctl does not discover an issuer's keys; {REFUSES_TOKENS}"
        report.add(Code.UNSUPPORTED_FIELD, spec.where, message, "set jwksUri or jwks")
    return sources == 1 and not spec.ignored


def _rule(position: int, spec: _JwtRuleSpec, can_accept: bool) -> JwtRule:
    locations = (
        *(TokenLocation("header", header.name, header.prefix) for header in spec.from_headers if header.name),
        *(TokenLocation("query", name) for name in spec.from_params),
        *(TokenLocation("cookie", name) for name in spec.from_cookies),
    )
    # Even a rule that accepts nothing names its output headers, so that a client cannot supply them.
    issuer = Issuer(
        name=spec.issuer,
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
    return JwtRule(position, issuer, (spec.jwks_uri or spec.older_jwks_uri) if can_accept else None, spec.timeout)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> RequestAuthentication:
    spec = decode(RequestAuthenticationSpec, raw.get("spec") or {}, ("spec",), report, REFUSES_TOKENS)
    selected = target(spec, meta, report)
    has_unknown_field = has_stray_field(raw, RequestAuthenticationSpec)
    if has_unknown_field:
        report.add(Code.INVALID_FIELD, spec.where, "the policy has a field that is not known; it refuses every token")
    can_accept = selected.is_exact and not has_unknown_field
    rules = [
        _rule(position, rule, _is_sound(rule, report) and can_accept) for position, rule in enumerate(spec.jwt_rules)
    ]
    if not rules and (has_unknown_field or "jwt_rules" in spec.broken):
        rules.append(JwtRule(0, Issuer("", DEFAULT_LOCATIONS)))
    return RequestAuthentication(meta, selected, tuple(rules))
