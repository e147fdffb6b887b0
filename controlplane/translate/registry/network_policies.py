"""The NetworkPolicies that a proxy on a node's network would get past, since a pod always admits its own node."""

import ipaddress
from collections.abc import Iterable

from controlplane.config.keys import NODE, ObjectKey
from controlplane.config.kubernetes.network_policy import IngressRule, IpBlock, NetworkPolicy, PolicyPort
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, Index, SelectorIndex, query
from controlplane.model.value import Labels
from controlplane.translate.registry.endpoints import pods_at, selected_pods
from controlplane.translate.registry.services import address_owner
from controlplane.translate.tables import NETWORK_POLICIES, NODES

_BY_SELECTOR = SelectorIndex(
    NETWORK_POLICIES, lambda policy: [((policy.key.namespace, policy.selector.required_labels), policy)]
)
_BY_NAMESPACE = Index(NETWORK_POLICIES, lambda policy: [(None, True), (policy.key.namespace, True)])


@query
def _has_policies(db: Database, namespace: str | None) -> bool:
    """With no namespace, whether any has one."""
    return bool(db.find(_BY_NAMESPACE, namespace))


@query
def _selecting(db: Database, namespace: str, labels: Labels) -> tuple[NetworkPolicy, ...]:
    return tuple(policy for policy in db.find(_BY_SELECTOR, (namespace, labels)) if policy.selector.selects(labels))


def _has_port(written: PolicyPort, pod: Pod, port: int) -> bool:
    if isinstance(written.port, int):
        return written.port <= port <= (written.last or written.port)
    return written.port is None or pod.resolve(written.port) == port


def _contains(block: IpBlock, text: str) -> bool:
    address = ipaddress.ip_address(text)
    is_excepted = any(address in ipaddress.ip_network(subnet) for subnet in block.exceptions)
    return address in ipaddress.ip_network(block.subnet) and not is_excepted


def _admits_node(db: Database, rule: IngressRule, name: str) -> bool:
    """Files need not list the nodes, and then any block may be theirs."""
    node = db.get(NODES, NODE.key("", name))
    addresses = node.internal_addresses if node else ()
    return any(not addresses or any(_contains(block, address) for address in addresses) for block in rule.blocks)


def _refusing(db: Database, pod: Pod, port: int, as_node: bool = False) -> ObjectKey | None:
    """A policy that selects the pod, unless one of them opens the port to anyone, or `as_node` to the pod's node."""
    policies = _selecting(db, pod.key.namespace, pod.labels)
    for rule in (rule for policy in policies for rule in policy.rules):
        is_admitted = rule.admits_anyone or (as_node and _admits_node(db, rule, pod.node))
        if is_admitted and any(_has_port(written, pod, port) for written in rule.ports):
            return None
    return policies[0].key if policies else None


def policy_on_service(db: Database, service: Service, targets: Iterable[int | str]) -> ObjectKey | None:
    """One that keeps some callers from any of these target ports of any of its pods, ready or not."""
    if not (service.selector and _has_policies(db, service.meta.namespace)):
        return None
    selected = selected_pods(db, service.meta.namespace, service.selector)
    pods = [pod for pod in selected if not pod.addresses or pods_at(db, pod.addresses[0])]
    found = (_refusing(db, pod, port) for target in targets for pod in pods if (port := pod.resolve(target)))
    return min(filter(None, found), default=None)


def policy_on_endpoint(db: Database, address: str, port: int, as_node: bool = False) -> ObjectKey | None:
    """The same for whatever has the address, be it a pod or a Service that kube-proxy leads on to pods."""
    if not _has_policies(db, None):
        return None
    if (service := address_owner(db, address)) and (own := service.port(port)):
        return policy_on_service(db, service, [own.target])
    return next(filter(None, (_refusing(db, pod, port, as_node) for pod in pods_at(db, address))), None)
