"""NetworkPolicy. The network enforces it. It is read only so that no provider carries traffic around it."""

from typing import Annotated, Any, Literal

from msgspec import field

from controlplane.config.diagnostics import Report
from controlplane.config.keys import ObjectKey
from controlplane.config.label_selector import LabelSelector, SelectorSpec, label_selector
from controlplane.config.meta import Meta
from controlplane.config.schema.scalars import Port, Subnet
from controlplane.config.schema.spec import REQUIRED, IfBroken, Irrelevant, Scalar, Spec, decode
from controlplane.model.value import Value

_SELECTS_ALL = "the policy is taken to select every pod of its namespace"


class PolicyPort(Value, frozen=True):
    """A TCP port's number or name, or with None every port. `last` ends a range."""

    port: int | str | None
    last: int | None = None


class IpBlock(Value, frozen=True):
    subnet: str
    exceptions: tuple[str, ...]


class IngressRule(Value, frozen=True):
    """One of a NetworkPolicy's `ingress` rules. Peers that are pods are left out, since a node is never one of them."""

    ports: tuple[PolicyPort, ...]
    admits_anyone: bool
    blocks: tuple[IpBlock, ...]


class NetworkPolicy(Value, frozen=True):
    key: ObjectKey
    selector: LabelSelector
    rules: tuple[IngressRule, ...]


class _PolicyPortSpec(Spec, frozen=True):
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    port: Annotated[int | str | None, Scalar("int-or-string")] = None
    end_port: Port | None = None


class _BlockSpec(Spec, frozen=True):
    cidr: Annotated[Subnet, REQUIRED] = ""
    exceptions: tuple[Subnet, ...] = field(name="except", default=())


class _PeerSpec(Spec, frozen=True):
    ip_block: _BlockSpec | None = None
    pod_selector: Irrelevant = None
    namespace_selector: Irrelevant = None


class _NetworkRuleSpec(Spec, frozen=True):
    ports: tuple[_PolicyPortSpec, ...] = ()
    peers: tuple[_PeerSpec, ...] = field(name="from", default=())


class _PolicySpec(Spec, frozen=True):
    pod_selector: Annotated[SelectorSpec, IfBroken(_SELECTS_ALL)] = SelectorSpec()
    policy_types: Annotated[tuple[Literal["Ingress", "Egress"], ...], IfBroken("it is taken to be Ingress")] = ()
    ingress: Annotated[tuple[_NetworkRuleSpec, ...], IfBroken("the rule is taken to admit nobody")] = ()
    egress: Irrelevant = None


def _rule(spec: _NetworkRuleSpec) -> IngressRule:
    ports = tuple(PolicyPort(port.port, port.end_port) for port in spec.ports if port.protocol == "TCP")
    blocks = tuple(IpBlock(peer.ip_block.cidr, peer.ip_block.exceptions) for peer in spec.peers if peer.ip_block)
    return IngressRule(ports if spec.ports else (PolicyPort(None),), not spec.peers, blocks)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> NetworkPolicy | None:
    """The policy, or None if it is about egress alone."""
    spec = decode(_PolicySpec, raw.get("spec") or {}, ("spec",), report)
    if set(spec.policy_types) == {"Egress"} and "policy_types" not in spec.broken:
        return None
    selector = None if "pod_selector" in spec.broken else label_selector(spec.pod_selector, report, _SELECTS_ALL)
    rules = tuple(_rule(rule) for rule in spec.ingress if selector and not (rule.broken or rule.ignored))
    return NetworkPolicy(meta.key, selector or LabelSelector(), rules)
