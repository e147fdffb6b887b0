"""A pod's or a node's proxy, the ports that it serves, and the Sidecar and security policies in force for it."""

from collections.abc import Iterable
from typing import NamedTuple

from controlplane.config.diagnostics import FieldRef
from controlplane.config.istio.authorization_policy import rule_position
from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.peer_authentication import Mode, PeerAuthentication
from controlplane.config.istio.request_authentication import DISCOVERY_PATH, JwtRule
from controlplane.config.istio.sidecar import EgressListener
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Protocol, Service, ServicePort
from controlplane.explain.services import Reason, port_list, port_source, service_for
from controlplane.incremental import Database
from controlplane.model.access_rule import AccessRule
from controlplane.model.cluster import Cluster, DiscoveryType
from controlplane.model.names import is_ipv6
from controlplane.model.proxy import PodIdentity, Proxy
from controlplane.translate.balancers import nodes
from controlplane.translate.proxies.auth_policy import auth_policy_of
from controlplane.translate.proxies.scope import scope_of
from controlplane.translate.proxies.sidecar.egress_scope import hosts_of, namespace_imports
from controlplane.translate.proxies.sidecar.inbound import served_ports
from controlplane.translate.registry import workloads
from controlplane.translate.registry.services import definitions
from controlplane.translate.registry.unprotected import cause_of
from controlplane.translate.routing.listeners import merged_listeners
from controlplane.translate.security import policies as security
from controlplane.translate.security.issuers import wanted_discoveries
from controlplane.translate.tables import mesh_config_key, naming, settings

_ANY_NODE = ("198.51.100.1", "2001:db8::1")  # Reserved for documentation.


class PodPort(NamedTuple):
    """A Service's port that leads to the pod's port `target`."""

    service: Service
    port: ServicePort
    target: int
    source: FieldRef


class InboundPort(NamedTuple):
    """A port for which a sidecar has a filter chain. `cluster` leads to the application.

    `ingress` is the Sidecar's listener that asks for it, and `pool_source` is set if a Sidecar limits its connections.
    `terminates_tls` is None unless the listener has `tls`, and False if that cannot be set up.
    """

    protocol: Protocol
    cluster: Cluster
    ingress: FieldRef | None
    pool_source: FieldRef | None
    terminates_tls: bool | None


def proxy_of(db: Database, pod: Pod) -> Proxy | None:
    """The sidecar or gateway that a running pod has."""
    name, namespace = pod.key.name, pod.key.namespace
    if pod.has_sidecar or pod.is_gateway:
        return workloads.proxy_with(db, PodIdentity(namespace, name, pod.uid, pod.service_account))
    if pod.is_node_proxy or pod.no_proxy:
        return None
    # One that was started by hand, as for `serve --config`, has no certificate.
    is_gateway = dict(pod.labels).get("istio", "").endswith("gateway")
    is_gateway = is_gateway or bool(merged_listeners(db, workloads.gateway_workload(db, pod)).ports)
    return Proxy(name, namespace, pod.addresses, is_gateway)


def served_node(db: Database, pod: Pod) -> str:
    """The node whose proxy this pod is, or nothing."""
    return pod.node if workloads.serves_node(db, pod) else ""


def known_nodes(db: Database) -> dict[str, Node]:
    """The nodes that have an address, by name."""
    return {node.name: node for node in nodes(db) if node.addresses}


def node_proxy(db: Database, name: str, pods: Iterable[Pod]) -> Proxy:
    """A node's proxy, whether or not its pod is among `pods`. An empty name is any node."""
    own = (pod for pod in pods if pod.node == name and workloads.serves_node(db, pod))
    if pod := min(own, key=lambda pod: pod.is_terminating, default=None):
        return Proxy(pod.key.name, pod.key.namespace, pod.addresses, node=name)
    addresses = node.addresses if (node := known_nodes(db).get(name)) else ()
    first_of_family = sorted({is_ipv6(address): address for address in reversed(addresses)}.values(), key=is_ipv6)
    return Proxy("meshctl-node", settings(db).namespace, tuple(first_of_family) or _ANY_NODE, node=name)


def pod_ports(db: Database, pod: Pod) -> list[PodPort]:
    """The ports of the Services that select the pod, the oldest Service's first."""
    return [
        PodPort(service, port, target, port_source(db, service, port.number))
        for service, port, target in workloads.exposed_ports(db, pod)
    ]


def inbound_ports(db: Database, proxy: Proxy) -> dict[int, InboundPort]:
    """By number. A Sidecar's ingress listeners, if it has any, take the place of the Services' ports."""
    sidecar = workloads.sidecar_of(db, proxy)
    listeners = {listener.port: listener for listener in sidecar.ingress} if sidecar else {}
    shared_pool = (
        FieldRef(sidecar.meta.key, ("spec", "inboundConnectionPool")) if sidecar and sidecar.inbound_pool else None
    )
    found = {}
    for port in served_ports(db, proxy, Cluster("", DiscoveryType.NONE)):
        number, source, pool = port.number or 0, None, shared_pool
        if sidecar and (listener := listeners.get(number)):
            source = FieldRef(sidecar.meta.key, ("spec", "ingress", listener.position))
            pool = source.at("connectionPool") if listener.pool else pool
        terminates_tls = None if port.own_tls is None else bool(port.own_tls.tls)
        found[number] = InboundPort(port.protocol, port.cluster, source, pool, terminates_tls)
    return found


def inbound_source(db: Database, pod: Pod, proxy: Proxy, port: int) -> FieldRef | None:
    """The field that decides how a sidecar treats connections to this port of its pod."""
    if (sidecar := workloads.sidecar_of(db, proxy)) and sidecar.ingress:
        positions = [listener.position for listener in sidecar.ingress if listener.port == port]
        return FieldRef(sidecar.meta.key, ("spec", "ingress", *positions[:1]))
    return next((exposed.source for exposed in pod_ports(db, pod) if exposed.target == port), None)


class EgressConfig(NamedTuple):
    """What a sidecar knows of other hosts. Of the `sidecars` that select it, only the first is used.

    `listeners` has the hosts that each imports, and `listeners_source` is None where the default applies.
    """

    sidecars: list[ObjectKey]
    listeners: list[tuple[EgressListener, set[str]]]
    listeners_source: FieldRef | None


def egress_config(db: Database, pod: Pod, proxy: Proxy) -> EgressConfig:
    sidecars, scope = workloads.sidecars_for(db, pod.key.namespace, pod.labels), scope_of(db, proxy).anywhere
    listeners = [
        (listener, {host for part in namespace_imports(db, scope, listener) for host in hosts_of(db, part)})
        for listener in workloads.egress_of(db, proxy)[0]
    ]
    source = FieldRef(sidecars[0].meta.key, ("spec", "egress")) if sidecars and sidecars[0].egress is not None else None
    return EgressConfig([sidecar.meta.key for sidecar in sidecars], listeners, source)


def outbound_policy(db: Database, proxy: Proxy) -> tuple[OutboundPolicy, FieldRef]:
    """What becomes of traffic to unknown hosts, and its field: a Sidecar's, or else the mesh's, even if unset."""
    policy = workloads.egress_of(db, proxy)[1]
    if (sidecar := workloads.sidecar_of(db, proxy)) and sidecar.outbound_policy:
        return policy, FieldRef(sidecar.meta.key, ("spec", "outboundTrafficPolicy"))
    return policy, FieldRef(mesh_config_key(db), ("data", "mesh", "outboundTrafficPolicy"))


def why_unknown_destination(db: Database, proxy: Proxy, host: str, port: int) -> Reason:
    """Why none of a sidecar's listeners and virtual hosts takes a call to this host and port."""
    service = service_for(db, proxy, host) or next(iter(definitions(db, host)), None)
    if service is None:
        return Reason("the mesh does not know this destination", "add a ServiceEntry for it")
    host, namespace, source = service.host, service.meta.namespace, port_source(db, service, port)
    if not service.visibility.includes(proxy.namespace):
        text = f"{host} is not exported to {proxy.namespace}"
        return Reason(text, "add the namespace to its exportTo", FieldRef(service.meta.key))
    is_imported = any(listener.imports.has_service(namespace, host) for listener in workloads.egress_of(db, proxy)[0])
    if (sidecar := workloads.sidecar_of(db, proxy)) and not is_imported:
        source = FieldRef(sidecar.meta.key, ("spec", "egress"))
        return Reason(f"the Sidecar does not import {host}", f'add "{namespace}/{host}" to its hosts', source)
    if not service.port(port):
        return Reason(f"{host} has no port {port}", f"its ports are {port_list(service)}", source)
    return Reason(f"this is not the protocol or the name that {host} has", "check the port's protocol", source)


class PeerMode(NamedTuple):
    """A port's mutual TLS mode. The default has no `source`. It `is_enforced` if the port passes through a sidecar."""

    mode: Mode
    source: FieldRef | None
    is_enforced: bool


class PolicyRules(NamedTuple):
    """The rules of one AuthorizationPolicy, by position, and the `action` that they have in effect."""

    action: str
    key: ObjectKey
    rules: list[tuple[int, AccessRule]]
    note: str


def peer_mode(db: Database, pod: Pod, port: int) -> PeerMode:
    """Port 0 is any that no policy names."""
    mode, source = security.peer_modes(db, pod.key.namespace, pod.labels).on(port), None
    for policy in security.peer_authentications_for(db, pod.key.namespace, pod.labels):
        if dict(policy.by_port).get(port, "UNSET") != "UNSET":
            source = FieldRef(policy.meta.key, ("spec", "portLevelMtls", str(port)))
        elif policy.mode != "UNSET":
            source = FieldRef(policy.meta.key, ("spec",) if policy.is_unclear else ("spec", "mtls", "mode"))
    return PeerMode(mode, source, security.passes_through_sidecar(db, pod, port))


def ports_with_own_mode(db: Database, pod: Pod) -> list[int]:
    return [port for port, _ in security.peer_modes(db, pod.key.namespace, pod.labels).by_port]


def peer_authentications(db: Database, pod: Pod) -> list[PeerAuthentication]:
    """All that select the pod, whether or not they decide anything."""
    local = security.peer_authentications_in(db, pod.key.namespace, pod.labels)
    return list(dict.fromkeys((*local, *security.peer_authentications_in(db, naming(db).root_namespace))))


def authorization_rules(db: Database, pod: Pod, proxy: Proxy) -> list[PolicyRules]:
    """In the order in which Envoy evaluates them, and then the policies that have no rule."""
    policies, auth = security.policies_for(db, pod.key.namespace, pod.labels), auth_policy_of(db, proxy)
    stages = [
        *(("CUSTOM", check.rules, f"asks {check.authorizer.name}") for check in auth.checks),
        *((action, rules, "a dry run, which is only logged") for action, rules in auth.dry_runs),
        ("AUDIT", auth.audit, ""),
        ("DENY", auth.deny, ""),
        ("ALLOW", auth.allow or (), ""),
    ]
    found = []
    for action, rules, note in stages:
        for policy in policies:
            names = {rule.name for rule in policy.rules}
            if own := [(rule_position(rule), rule) for rule in rules if rule.name in names]:
                why = note if policy.action == action else f"its provider {policy.provider} cannot be asked"
                found.append(PolicyRules(action, policy.meta.key, own, why))
    empty = (policy for policy in policies if not policy.rules)
    return found + [PolicyRules(policy.action, policy.meta.key, [], "it matches nothing") for policy in empty]


def allow_policies(db: Database, pod: Pod) -> list[ObjectKey]:
    """The policies that make the pod deny every request which none of them allows."""
    policies = security.policies_for(db, pod.key.namespace, pod.labels)
    return [policy.meta.key for policy in policies if policy.action == "ALLOW" and not policy.is_dry_run]


def jwt_rules(db: Database, pod: Pod) -> list[tuple[JwtRule, FieldRef]]:
    return [
        (rule, FieldRef(policy.meta.key, rule.path))
        for policy in security.authentications_for(db, pod.key.namespace, pod.labels)
        for rule in policy.rules
    ]


def discovered_issuers(db: Database) -> set[str]:
    """Those whose keys only a running control plane knows."""
    return {url.removesuffix(DISCOVERY_PATH) for url in wanted_discoveries(db)}


def protecting_policies(db: Database, pod: Pod, port: int | None = None) -> list[ObjectKey]:
    """The policies that are meant to protect a pod, whether or not it has a proxy to enforce them.

    A PeerAuthentication counts only where the mode is STRICT: on this port, or with none on any.
    """
    place = pod.key.namespace, pod.labels
    modes = security.peer_modes(db, *place)
    is_strict = "STRICT" in ((modes.default, *dict(modes.by_port).values()) if port is None else (modes.on(port),))
    peers = security.peer_authentications_for(db, *place) if is_strict else []
    return [
        *[policy.meta.key for policy in peers if "STRICT" in (policy.mode, *dict(policy.by_port).values())][-1:],
        *(policy.meta.key for policy in security.authentications_for(db, *place)),
        *(policy.meta.key for policy in security.policies_for(db, *place)),
    ]


def why_no_proxy(db: Database, pod: Pod) -> Reason:
    """The text can follow "because"."""
    why, hint, _ = cause_of(db, pod)
    return Reason(why, hint)
