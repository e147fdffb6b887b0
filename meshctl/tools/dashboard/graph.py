"""The graph's nodes. The page draws an edge wherever a node's rules lead to another, or its pods have called one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from controlplane.config.istio.gateway import Gateway
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.protocol import Protocol
from controlplane.config.routing.listener import Traffic
from controlplane.model.balancer import Balancer, ProviderName
from controlplane.model.names import BLACK_HOLE_CLUSTER, PASSTHROUGH_CLUSTER
from controlplane.model.proxy import Proxy
from controlplane.model.scope import Scope
from controlplane.model.words import short_host
from controlplane.translate.balancers import balancers
from controlplane.translate.balancers.ingresses import ingress_of, ingresses_of
from controlplane.translate.frontends.ingress.hosts import ingress_hosts, route_of
from controlplane.translate.frontends.ingress.servers import HTTP_PORT, HTTPS_PORT, SELECTOR, serves_ingresses
from controlplane.translate.frontends.istio.precedence import destination_rules
from controlplane.translate.proxies.gateway.ports import merged_listeners
from controlplane.translate.registry.hosts import service_at
from controlplane.translate.registry.workloads import exposed_ports
from controlplane.translate.security.mutual_tls import passes_through_sidecar, peer_modes
from controlplane.translate.tables import settings
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.tools.dashboard.audiences import Audience, audiences_by_host
from meshctl.tools.dashboard.places import Resident, Subset, subsets_of
from meshctl.tools.dashboard.rules import Rule, rules_for_all, rules_of
from meshctl.tools.describe.ways import Way, caller_of, ways_of

_INGRESSES = "Ingresses of the gateway"
_SCHEMES = {Protocol.TCP: "tcp", Protocol.TLS: "https"}


class Kind(StrEnum):
    GATEWAY = "gateway"
    SERVICE = "service"
    ENTRY = "entry"  # A ServiceEntry's host.
    HOST = "host"  # One that only a VirtualService names.
    MISSING = "missing"  # A destination that nothing defines.
    WORKLOAD = "workload"  # One that no Service selects.
    OUTSIDE = "outside"


@dataclass
class Node:
    """`url` is one to trace, `accepts` are its sidecars' modes of mutual TLS, and `objects` those that shape it.

    Among the modes, NOT ENFORCED is STRICT for a pod or a port that no sidecar stands in front of.
    """

    id: str
    kind: Kind
    name: str
    namespace: str = ""
    url: str = ""
    ports: list[int] = field(default_factory=list)
    subsets: list[Subset] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    pods: list[str] = field(default_factory=list)
    accepts: set[str] = field(default_factory=set)
    objects: set[ObjectKey] = field(default_factory=set)
    remark: str = ""

    def as_document(self, mesh: CompiledMesh) -> dict[str, object]:
        objects = self.objects.union(rule.source.key for rule in self.rules if rule.source)
        return vars(self) | {
            "subsets": [each._asdict() for each in self.subsets],
            "rules": [each.as_document() for each in self.rules],
            "accepts": sorted(self.accepts),
            "objects": [mesh.source(key).as_document() for key in sorted(objects)],
        }


def nodes_of(mesh: CompiledMesh, residents: Sequence[Resident]) -> dict[str, Node]:
    nodes = {host: _host_node(mesh, host, each) for host, each in audiences_by_host(mesh, residents).items()}
    for resident in residents:
        _add_resident(mesh, nodes, resident)
    _add_gateways(mesh, nodes, residents)
    for cluster, name in ((PASSTHROUGH_CLUSTER, "unknown hosts"), (BLACK_HOLE_CLUSTER, "blocked hosts")):
        nodes[cluster] = Node(cluster, Kind.OUTSIDE, name)
    for node in list(nodes.values()):
        for host in (share.to.node for rule in node.rules for share in (*rule.shares, *rule.mirrors)):
            nodes.setdefault(host, Node(host, Kind.MISSING, short_host(host), node.namespace))
    return nodes


def _url(scheme: str, host: str, port: int) -> str:
    name = "example.com" if host == "*" else host.replace("*", "any")
    return f"{scheme}://{name}:{port}{'' if scheme == 'tcp' else '/'}"


def _host_node(mesh: CompiledMesh, host: str, audiences: Sequence[Audience]) -> Node:
    rules, scopes = rules_for_all(host, audiences), list(dict.fromkeys(each.caller.scope for each in audiences))
    service = service_at(mesh.db, scopes[0], host)
    if service is None:
        namespace = next((rule.source.key.namespace for rule in rules if rule.source), "")
        url = next((_url("http", host, way.port) for way in audiences[0].ways), "")
        return Node(host, Kind.HOST, short_host(host), namespace, url, rules=rules)
    kind, name = (Kind.ENTRY, host) if service.is_entry else (Kind.SERVICE, service.meta.name)
    called = host if service.is_entry else short_host(host)
    shaping = (rule.meta.key for scope in scopes for rule in destination_rules(mesh.db, scope, service))
    return Node(
        host,
        kind,
        name,
        service.meta.namespace,
        next((_url(_SCHEMES.get(port.protocol, "http"), called, port.number) for port in service.ports), ""),
        [port.number for port in service.ports],
        subsets_of(mesh.db, host, scopes),
        rules,
        objects={service.meta.key, *service.merged, *shaping},
    )


def _add_resident(mesh: CompiledMesh, nodes: dict[str, Node], resident: Resident) -> None:
    pod, home = resident.pod, resident.place.node
    if home not in nodes:
        nodes[home] = Node(home, Kind.WORKLOAD, resident.workload, pod.key.namespace)
    modes = peer_modes(mesh.db, pod.key.namespace, pod.labels)
    nodes[home].pods.append(pod_name(pod))
    for service, _, target in exposed_ports(mesh.db, pod):
        if node := nodes.get(service.host):
            node.pods += [] if pod_name(pod) in node.pods[-1:] else [pod_name(pod)]
            if passes_through_sidecar(mesh.db, pod, target):
                node.accepts.add(modes.on(target))
            elif modes.on(target) == "STRICT" and (pod.no_proxy or pod.has_sidecar):
                node.accepts.add("NOT ENFORCED")


def _add_gateways(mesh: CompiledMesh, nodes: dict[str, Node], residents: Sequence[Resident]) -> None:
    """A gateway and its Service are one node, so that calls through it can be followed."""
    running = {each.place.node: each.proxy for each in residents if each.proxy and each.proxy.is_gateway}
    served = set[ObjectKey]()
    for home, proxy in running.items():
        served |= _make_gateway(mesh, nodes[home], proxy)
    # Files seldom hold the gateway's own Deployment.
    for key in mesh.keys("Gateway"):
        if key not in served and isinstance(gateway := mesh.compiler.value_of(key), Gateway):
            node = nodes[str(key)] = Node(str(key), Kind.GATEWAY, key.name, key.namespace, objects={key})
            stand_in = Proxy("", key.namespace, (), is_gateway=True, labels=gateway.selector, is_authenticated=True)
            served |= _make_gateway(mesh, node, stand_in)
    if not served.issuperset(ingresses_of(mesh.db, ProviderName.GATEWAY)):
        namespace = settings(mesh.db).namespace
        node = nodes.setdefault(_INGRESSES, Node(_INGRESSES, Kind.GATEWAY, "Ingresses", namespace))
        _make_gateway(mesh, node, Proxy("", namespace, (), is_gateway=True, labels=SELECTOR, is_authenticated=True))
    nodes |= {
        str(key): _haproxy_node(mesh, key, each) for key, each in balancers(mesh.db, ProviderName.HAPROXY).items()
    }


def _haproxy_node(mesh: CompiledMesh, key: ObjectKey, balancer: Balancer) -> Node:
    ways = [
        Way(
            each.host or "*",
            HTTP_PORT,
            route_of(mesh.db, Scope(key.namespace), each),
            mesh.source(ingress_of(each), *each.field),
        )
        for each in (*balancer.routes, *filter(None, [balancer.fallback]))
    ]
    url = _url("http", next(iter(balancer.hosts), "") or "*", HTTP_PORT)
    ports = [HTTP_PORT, HTTPS_PORT] if balancer.certificates else [HTTP_PORT]
    return Node(
        str(key),
        Kind.GATEWAY,
        key.name,
        key.namespace,
        url,
        ports,
        rules=rules_of(ways),
        objects={key},
        remark="HAProxy",
    )


def _make_gateway(mesh: CompiledMesh, node: Node, proxy: Proxy) -> set[ObjectKey]:
    """Returns the objects that it now has, among them the Gateways that it serves."""
    caller = caller_of(mesh, proxy)
    assert caller.edge
    members = [member for socket in merged_listeners(mesh.db, caller.edge.site).sockets for member in socket.members]
    node.kind, node.rules = Kind.GATEWAY, rules_of(ways_of(mesh, caller, ()))
    node.ports = sorted({server.port for _, server in members})
    node.objects.update(gateway for gateway, _ in members)
    if serves_ingresses(mesh.db, proxy.namespace, caller.edge.site.labels):
        node.objects.update(ingresses_of(mesh.db, ProviderName.GATEWAY))
    if members and members[0].is_ingress:
        node.url = _url("http", min(ingress_hosts(mesh.db), default="") or "*", HTTP_PORT)
        return node.objects
    for _, server in members[:1]:
        scheme = "https" if server.has_tls else "http" if server.traffic is Traffic.HTTP else "tcp"
        node.url = _url(scheme, next((host.pattern for host in server.hosts), "*"), server.port)
    return node.objects
