"""The `outboundTrafficPolicy` of a Sidecar or of the mesh."""

from typing import Annotated, Literal

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.destination import DestinationSpec, destination
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import Destination
from controlplane.config.schema.spec import IfBroken, Spec
from controlplane.model.value import Value

_REFUSED = "traffic to unknown hosts is refused"


class OutboundPolicy(Value, frozen=True):
    """What becomes of traffic to a host that the proxy does not know. If allowed, it goes `via` a proxy if any."""

    allows_any: bool = True
    via: Destination | None = None


class OutboundPolicySpec(Spec, frozen=True):
    mode: Annotated[Literal["REGISTRY_ONLY", "ALLOW_ANY"], IfBroken(_REFUSED)] = "REGISTRY_ONLY"
    egress_proxy: Annotated[DestinationSpec | None, IfBroken(_REFUSED)] = None


def outbound_policy(spec: OutboundPolicySpec, meta: Meta, report: Report) -> OutboundPolicy:
    proxy = spec.egress_proxy
    if spec.broken or proxy is None:
        return OutboundPolicy(spec.mode == "ALLOW_ANY" and not spec.broken)
    if spec.mode != "ALLOW_ANY":
        report.add(Code.NO_EFFECT, proxy.where, _REFUSED, "set the mode ALLOW_ANY")
    elif proxy.port.number is None:
        report.add(Code.INVALID_FIELD, proxy.at("port"), f"this field is required; {_REFUSED}")
    else:
        return OutboundPolicy(via=destination(proxy, meta))
    return OutboundPolicy(allows_any=False)
