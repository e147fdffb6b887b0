"""PeerAuthentication. Whatever cannot be understood becomes STRICT."""

from typing import Annotated, Any, Literal

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.policy_target import has_stray_field
from controlplane.config.meta import Meta
from controlplane.config.schema.spec import CORRECT_THE_FIELD, IfBroken, Invalid, Scalar, Spec, decode
from controlplane.model.value import Labels, Value

Mode = Literal["UNSET", "DISABLE", "PERMISSIVE", "STRICT"]


class PeerAuthentication(Value, frozen=True):
    meta: Meta
    selector: Labels
    mode: Mode
    by_port: tuple[tuple[int, Mode], ...] = ()
    is_unclear: bool = False


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 65536):
        raise Invalid(f"{text!r:.80} is not a port number", "write the pod's own port in digits, and not its name")
    return int(text)


class _Mtls(Spec, frozen=True):
    mode: Mode = "UNSET"


class _PeerSelector(Spec, frozen=True):
    match_labels: dict[str, str] = {}


class PeerAuthenticationSpec(Spec, frozen=True):
    selector: Annotated[_PeerSelector, IfBroken("STRICT applies to the workloads that the rest selects")] = (
        _PeerSelector()
    )
    mtls: _Mtls = _Mtls()
    port_level_mtls: dict[Annotated[int, Scalar("string", _port)], _Mtls] | None = None


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> PeerAuthentication:
    spec = decode(PeerAuthenticationSpec, raw.get("spec") or {}, ("spec",), report, "STRICT applies")
    selector = frozenset(spec.selector.match_labels.items())
    has_unknown_field = spec.ignored or has_stray_field(raw, PeerAuthenticationSpec)
    if has_unknown_field:
        report.add(
            Code.INVALID_FIELD,
            spec.where,
            "the policy has a field that is not known; STRICT applies",
            CORRECT_THE_FIELD,
        )
    if spec.broken or has_unknown_field:
        return PeerAuthentication(meta, selector, "STRICT", is_unclear=True)
    if spec.port_level_mtls == {}:
        report.add(Code.INVALID_FIELD, spec.at("portLevelMtls"), "this names no port; it is ignored", "leave it out")
    elif spec.port_level_mtls and not selector:
        message = "this applies only in a policy that has a selector; it is ignored"
        report.add(Code.INVALID_FIELD, spec.at("portLevelMtls"), message, "select the workloads that have these ports")
    by_port = tuple((port, mtls.mode) for port, mtls in (spec.port_level_mtls or {}).items() if selector)
    return PeerAuthentication(meta, selector, spec.mtls.mode, by_port)
