"""The conditions of a rule that are settled before any request arrives: which proxy, gateway and port it is for."""

from typing import Annotated

from controlplane.config.diagnostics import Code, Report
from controlplane.config.keys import GATEWAY, ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import MESH, MatchContext
from controlplane.config.schema.scalars import OptionalDnsLabel, between, matching
from controlplane.config.schema.spec import Spec

LEFT_OUT = "the rule is left out"
GatewayName = Annotated[str, matching(r"([-a-z0-9]+/|\./)?[a-z0-9][-a-z0-9.]*", "mesh, NAME or NAMESPACE/NAME")]


class ContextSpec(Spec, frozen=True):
    port: Annotated[int, between(0, 65535)] = 0
    gateways: tuple[GatewayName, ...] = ()
    source_labels: dict[str, str] = {}
    source_namespace: OptionalDnsLabel = ""


def gateway_key(reference: str, meta: Meta) -> ObjectKey:
    if reference == "mesh":
        return MESH
    if "/" in reference:
        namespace, name = reference.split("/")
    else:
        name, namespace, *_ = *reference.split("."), "."  # The old form is NAME.NAMESPACE.svc.cluster.local.
    return GATEWAY.key(meta.namespace if namespace == "." else namespace, name)


def context(spec: ContextSpec, meta: Meta, report: Report) -> MatchContext | None:
    """None if any part of the match is in doubt: without that condition, the rule would catch more than was meant."""
    if spec.ignored and not spec.broken:
        report.add(Code.INVALID_FIELD, spec.where, f"this match has a field that is not known; {LEFT_OUT}")
    if spec.broken or spec.ignored:
        return None
    gateways = frozenset(gateway_key(reference, meta) for reference in spec.gateways)
    return MatchContext(spec.port, gateways, frozenset(spec.source_labels.items()), spec.source_namespace)
