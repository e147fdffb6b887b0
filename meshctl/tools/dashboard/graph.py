"""One compiled state of the mesh, as the graph's nodes.

The page draws an edge wherever a node's rules lead to another, or its pods have called one.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from controlplane.config.istio.gateway import Gateway
from controlplane.config.keys import GATEWAY, KUBERNETES_GATEWAY, ObjectKey
from controlplane.config.kubernetes.service import Protocol
from controlplane.explain import gateway_api, gateways
from controlplane.explain.proxy_traffic import counts_requests, refusing_policies
from controlplane.explain.routes import caller_of, effective_routes
from controlplane.explain.services import (
    backend_tls_source,
    hosts_of_pod,
    narrowest_subset,
    policies_in_force,
    service_and_target,
)
from controlplane.explain.workloads import peer_mode, pod_ports
from controlplane.model.balancer import HTTP_PORT, HTTPS_PORT, Balancer, ProviderName
from controlplane.model.names import BLACK_HOLE_CLUSTER, INVALID_BACKEND, PASSTHROUGH_CLUSTER
from controlplane.model.proxy import Proxy
from controlplane.model.words import short_host
from meshctl import kube
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import LoadedInputs
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.synthetic_pods import is_synthetic
from meshctl.tools.analyze import analyze, as_document
from meshctl.tools.dashboard.metrics import NEEDED_LABELS, Destination, Workload
from meshctl.tools.dashboard.rules import (
    GraphPod,
    GraphRule,
    GraphSubset,
    HostCallers,
    Place,
    caller_groups_by_host,
    graph_pods,
    rules_for_all,
    rules_of,
    subsets_of,
)

_INGRESSES = "Ingresses of the gateway"
_SCHEMES = {Protocol.TCP: "tcp", Protocol.TLS: "https"}


class NodeKind(StrEnum):
    GATEWAY = "gateway"
    SERVICE = "service"
    ENTRY = "entry"  # A ServiceEntry's host.
    HOST = "host"  # One that only a VirtualService names.
    MISSING = "missing"  # A destination that nothing defines.
    WORKLOAD = "workload"  # One that no Service selects.
    OUTSIDE = "outside"


@dataclass
class GraphNode:
    """A card on the page.

    `url` is one to trace, `accepts` are its sidecars' modes of mutual TLS, and `objects` those that shape it. Among the
    modes, NOT ENFORCED is STRICT for a pod or a port that no sidecar stands in front of.
    """

    id: str
    kind: NodeKind
    name: str
    namespace: str = ""
    url: str = ""
    ports: list[int] = field(default_factory=list)
    subsets: list[GraphSubset] = field(default_factory=list)
    rules: list[GraphRule] = field(default_factory=list)
    pods: list[str] = field(default_factory=list)
    accepts: set[str] = field(default_factory=set)
    objects: set[ObjectKey] = field(default_factory=set)
    policies: set[ObjectKey] = field(default_factory=set)  # Those that can refuse a call to its pods.
    remark: str = ""

    def as_document(self, mesh: CompiledMesh) -> dict[str, object]:
        objects = self.objects.union(rule.source.key for rule in self.rules if rule.source)
        return vars(self) | {
            "subsets": [subset._asdict() for subset in self.subsets],
            "rules": [rule.as_document(mesh) for rule in self.rules],
            "accepts": sorted(self.accepts),
            "policies": [mesh.source(key).as_document() for key in sorted(self.policies)],
            "objects": [source.as_document() for source in sorted(set(map(mesh.source, objects)))],
        }


def nodes_of(mesh: CompiledMesh, pods: Sequence[GraphPod]) -> dict[str, GraphNode]:
    nodes = {host: _host_node(mesh, host, groups) for host, groups in caller_groups_by_host(mesh, pods).items()}
    for graph_pod in pods:
        _add_pod(mesh, nodes, graph_pod)
    _add_gateways(mesh, nodes, pods)
    for cluster, name in ((PASSTHROUGH_CLUSTER, "unknown hosts"), (BLACK_HOLE_CLUSTER, "blocked hosts")):
        nodes[cluster] = GraphNode(cluster, NodeKind.OUTSIDE, name)
    for node in list(nodes.values()):
        for host in (share.to.node for rule in node.rules for share in (*rule.shares, *rule.mirrors)):
            name = "invalid backends" if host == INVALID_BACKEND else short_host(host)
            nodes.setdefault(host, GraphNode(host, NodeKind.MISSING, name, node.namespace))
    return nodes


def _url(scheme: str, host: str, port: int) -> str:
    name = "example.com" if host == "*" else host.replace("*", "any")
    return f"{scheme}://{name}:{port}{'/' if scheme.startswith('http') else ''}"


def _host_node(mesh: CompiledMesh, host: str, groups: Sequence[HostCallers]) -> GraphNode:
    rules, scopes = rules_for_all(host, groups), list(dict.fromkeys(group.caller.scope for group in groups))
    if (found := service_and_target(mesh.db, scopes[0], host)) is None:
        namespace = next((rule.source.key.namespace for rule in rules if rule.source), "")
        url = next((_url("http", host, route.port) for route in groups[0].routes), "")
        return GraphNode(host, NodeKind.HOST, short_host(host), namespace, url, rules=rules)
    service = found[0]
    kind, name = (NodeKind.ENTRY, host) if service.is_entry else (NodeKind.SERVICE, service.meta.name)
    called = host if service.is_entry else short_host(host)
    shaping = [key for scope in scopes for key in policies_in_force(mesh.db, scope, service)]
    shaping += (tls.key for port in service.ports if (tls := backend_tls_source(mesh.db, host, port.number)))
    return GraphNode(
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


def _add_pod(mesh: CompiledMesh, nodes: dict[str, GraphNode], graph_pod: GraphPod) -> None:
    pod, home = graph_pod.pod, graph_pod.place.node
    if home not in nodes:
        nodes[home] = GraphNode(home, NodeKind.WORKLOAD, graph_pod.workload, pod.key.namespace)
    policies = refusing_policies(mesh.db, pod) if graph_pod.proxy else []
    nodes[home].pods.append(pod_name(pod))
    nodes[home].policies.update(policies)
    for service, _, target, _ in pod_ports(mesh.db, pod):
        if node := nodes.get(service.host):
            node.pods += [] if pod_name(pod) in node.pods[-1:] else [pod_name(pod)]
            node.policies.update(policies)
            mode, _, is_enforced = peer_mode(mesh.db, pod, target)
            if is_enforced:
                node.accepts.add(mode)
            elif mode == "STRICT" and (pod.no_proxy or pod.has_sidecar):
                node.accepts.add("NOT ENFORCED")


def _add_gateways(mesh: CompiledMesh, nodes: dict[str, GraphNode], pods: Sequence[GraphPod]) -> None:
    """Adds the gateways. One and its Service are one node, so that calls through it can be followed."""
    running = {own.place.node: own.proxy for own in pods if own.proxy and own.proxy.is_gateway}
    served = set[ObjectKey]()
    for home, proxy in running.items():
        served |= _make_gateway(mesh, nodes[home], proxy)
    # Files seldom hold the gateway's own Deployment.
    for key in mesh.keys(GATEWAY):
        if key not in served and isinstance(gateway := mesh.compiler.value_of(key), Gateway):
            node = nodes[str(key)] = GraphNode(str(key), NodeKind.GATEWAY, key.name, key.namespace, objects={key})
            synthetic = Proxy("", key.namespace, (), is_gateway=True, labels=gateway.selector, is_authenticated=True)
            served |= _make_gateway(mesh, node, synthetic)
    for key in mesh.keys(KUBERNETES_GATEWAY):
        if key not in served and (planned := gateway_api.planned_proxy(mesh.db, key)):
            name = f"{key}.{key.group}"  # Istio's Gateway may have the same name.
            node = nodes[name] = GraphNode(name, NodeKind.GATEWAY, key.name, key.namespace, objects={key})
            served |= _make_gateway(mesh, node, planned)
    if not served.issuperset(gateways.load_balancers(mesh.db, ProviderName.GATEWAY)):
        synthetic = gateways.ingress_gateway(mesh.db)
        node = nodes.setdefault(_INGRESSES, GraphNode(_INGRESSES, NodeKind.GATEWAY, "Ingresses", synthetic.namespace))
        _make_gateway(mesh, node, synthetic)
    for key, balancer in gateways.load_balancers(mesh.db, ProviderName.HAPROXY).items():
        nodes[str(key)] = _haproxy_node(mesh, key, balancer)


def _haproxy_node(mesh: CompiledMesh, key: ObjectKey, balancer: Balancer) -> GraphNode:
    url = _url("http", next(iter(balancer.hosts), "") or "*", HTTP_PORT)
    ports = [HTTP_PORT, HTTPS_PORT] if balancer.certificates else [HTTP_PORT]
    return GraphNode(
        str(key),
        NodeKind.GATEWAY,
        key.name,
        key.namespace,
        url,
        ports,
        rules=rules_of(list(gateways.balancer_routes(mesh.db, key, balancer))),
        objects={key},
        remark="HAProxy",
    )


def _make_gateway(mesh: CompiledMesh, node: GraphNode, proxy: Proxy) -> set[ObjectKey]:
    """Returns the objects that it now has, among them the Gateways that it serves."""
    listeners = [found.listener for found in gateways.open_listeners(mesh.db, proxy)]
    listeners += (claim.listener for _, claim in gateways.udp_ports(mesh.db, proxy).values())
    routes = effective_routes(mesh.db, caller_of(mesh.db, proxy))
    node.kind, node.rules = NodeKind.GATEWAY, rules_of(routes)
    node.objects.update(gateway_api.served_gateways(mesh.db, proxy))
    node.ports = sorted({listener.port for listener in listeners})
    node.objects.update(listener.meta.key for listener in listeners)
    if gateways.is_ingress_gateway(mesh.db, proxy):
        node.objects.update(gateways.load_balancers(mesh.db, ProviderName.GATEWAY))
    for first in listeners[:1]:
        if first.is_implicit:
            node.url = _url("http", min(gateways.implicit_hosts(mesh.db), default="") or "*", HTTP_PORT)
        else:
            scheme = "https" if first.has_tls else first.traffic.name.lower()
            routed = gateways.attached_hosts(mesh.db, proxy, first).values() if first.is_isolated else ()
            hosts = (*(host for own in routed for host in own), *(host.pattern for host in first.hosts), "*")
            node.url = _url(scheme, hosts[0], first.port)
    return node.objects


def _workload(own: GraphPod) -> Workload:
    return Workload(own.workload, own.pod.key.namespace, dict(own.pod.labels).get("version", ""))


def _subsets_of_workloads(
    mesh: CompiledMesh, nodes: Mapping[str, GraphNode], pods: Sequence[GraphPod]
) -> dict[Destination, str]:
    """The metrics name the workload that answered, and not the subset. Pods in several subsets count for the host."""
    routed = {share.to for node in nodes.values() for rule in node.rules for share in rule.shares}
    routed |= {mirror.to for node in nodes.values() for rule in node.rules for mirror in rule.mirrors}
    subsets: dict[Destination, str] = {}
    for own in pods:
        for host in hosts_of_pod(mesh.db, own.pod):
            subset = narrowest_subset(mesh.db, own.pod, host)
            if Place(host, subset) not in routed and Place(host) in routed:
                subset = ""
            destination = Destination(host, _workload(own))
            subsets[destination] = subset if subsets.get(destination, subset) == subset else ""
    return subsets


class MeshView:
    """The mesh compiles more as it is asked, so whoever asks holds the `lock`."""

    def __init__(self, inputs: LoadedInputs, options: InputOptions) -> None:
        def runs_proxy(graph_pod: GraphPod) -> bool:
            """Whether its proxy runs. A pod that only files describe does not, unless they are all, as in the demo."""
            pod = graph_pod.pod
            exists = pod.key in inputs.cluster.objects if options.uses_cluster else not is_synthetic(pod.addresses[0])
            return exists and graph_pod.proxy is not None

        self.lock = threading.Lock()
        self.mesh = CompiledMesh(inputs)
        self.pods = graph_pods(self.mesh)
        self.nodes = nodes_of(self.mesh, self.pods)
        self._subsets = _subsets_of_workloads(self.mesh, self.nodes, self.pods)
        self._homes = {_workload(own): own.place for own in self.pods}
        # A counter that a Telemetry switches off keeps its last value, which would pass for an idle proxy's.
        self.without_metrics = {
            kube.PodRef(pod.key.name, pod.key.namespace)
            for pod, _, proxy, _ in self.pods
            if proxy and not counts_requests(self.mesh.db, proxy, NEEDED_LABELS)
        }
        running = filter(runs_proxy, self.pods)
        self.proxies = {kube.PodRef(own.pod.key.name, own.pod.key.namespace): own.place for own in running}
        # Unlike `analyze --live`, the page shows what was wrong in the cluster already.
        self.document = as_document(analyze(inputs, options._replace(is_live=False, namespace=None))) | {
            "nodes": [node.as_document(self.mesh) for _, node in sorted(self.nodes.items())],
            "pods": [
                {"pod": pod_name(own.pod), "namespace": own.pod.key.namespace, "runs_proxy": runs_proxy(own)}
                for own in self.pods
            ],
        }

    def place_of(self, destination: Destination) -> Place | None:
        """None if the graph has no such host. A gateway names its virtual host, where no rule has sent a call on."""
        return Place(destination.host, self._subsets.get(destination, "")) if destination.host in self.nodes else None

    def home_of(self, workload: Workload) -> Place | None:
        return self._homes.get(workload)
