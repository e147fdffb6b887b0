"""What is kept of a mesh before and after a change: each proxy's snapshot, and what things are called."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from controlplane.config.istio.authorization_policy import AuthorizationPolicy
from controlplane.config.istio.service_entry import ServiceEntry
from controlplane.config.keys import AUTHORIZATION_POLICY, POD, RATE_LIMIT, SERVICE, SERVICE_ENTRY, ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.config.rate_limit import RateLimit
from controlplane.explain.gateway_api import managing_gateway
from controlplane.explain.gateways import is_ingress_gateway, load_balancers
from controlplane.explain.routes import udp_backends
from controlplane.model import words
from controlplane.model.access_rule import AccessRule
from controlplane.model.balancer import ProviderName
from controlplane.model.names import BLACK_HOLE_CLUSTER, INBOUND_PASSTHROUGH_CLUSTER, PASSTHROUGH_CLUSTER
from controlplane.model.proxy import Proxy
from controlplane.pipeline.compiler import Located
from controlplane.pipeline.sidecar import routing_snapshot
from controlplane.xds.resources import Snapshot, View
from meshctl.inputs.cluster import workload_of
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inspect.proxy_config.tables import ClusterName

ANY_WORKLOAD = "*"
_FALLBACKS = {
    PASSTHROUGH_CLUSTER: "passthrough",
    INBOUND_PASSTHROUGH_CLUSTER: "the application",
    BLACK_HOLE_CLUSTER: "blocked",
}


class ProxySnapshot(NamedTuple):
    workload: str
    is_gateway: bool
    snapshot: Snapshot
    is_managed: bool = False  # It comes and goes with its Gateway.
    udp: Mapping[int, Sequence[tuple[str, int]]] = {}  # The backends of each port, with their weights.

    def emptied(self) -> "ProxySnapshot":
        return self._replace(snapshot=dict.fromkeys(self.snapshot, View()), udp={})


class MeshSnapshot:
    """What every proxy of a mesh is sent.

    `namespaces` get a proxy that belongs to no pod. `needs_inbound` says whose sidecars are compiled whole.
    """

    def __init__(self, mesh: CompiledMesh, namespaces: Iterable[str], needs_inbound: Callable[[str], bool]) -> None:
        def snapshot_of(proxy: Proxy) -> Snapshot:
            if proxy.role == "sidecar" and not needs_inbound(proxy.namespace):
                return mesh.db.watch(lambda: None, routing_snapshot, proxy).value
            return mesh.rendered(proxy).snapshot

        self.inputs = mesh.inputs
        self.diagnostics: list[Located] = list(mesh.compiler.diagnostics())
        self.pod_names = {address: pod.key.name for pod in mesh.pods for address in pod.addresses}
        self.members: dict[ObjectKey, ProxySnapshot] = {}
        for pod in mesh.pods:
            if proxy := mesh.proxy_of(pod):
                owner = mesh.inputs.written.owners.get(pod.key) or workload_of(mesh.raw(pod.key)) or pod.key
                self.members[pod.key] = ProxySnapshot(
                    owner.name,
                    proxy.is_gateway,
                    snapshot_of(proxy),
                    managing_gateway(mesh.db, pod) is not None,
                    udp_backends(mesh.db, proxy) if proxy.is_gateway else {},
                )
        for namespace in namespaces:
            snapshot = snapshot_of(Proxy(ANY_WORKLOAD, namespace, ("192.0.2.1",), is_authenticated=True))
            self.members[POD.key(namespace, ANY_WORKLOAD)] = ProxySnapshot(ANY_WORKLOAD, False, snapshot)
        self.has_ingress_gateway = any(
            is_ingress_gateway(mesh.db, proxy) for proxy in map(mesh.proxy_of, mesh.pods) if proxy
        )
        self.ingresses = load_balancers(mesh.db, ProviderName.GATEWAY, ProviderName.HAPROXY)
        self.services: dict[str, Service] = {}
        self.access_rules: dict[str, AccessRule] = {}
        self.rate_limits: dict[str, RateLimit] = {}
        kinds = (SERVICE_ENTRY, SERVICE, AUTHORIZATION_POLICY, RATE_LIMIT)
        for key in (key for kind in kinds for key in mesh.keys(kind)):
            match mesh.compiler.value_of(key):
                case Service() as service:
                    self.services[service.host] = service
                case ServiceEntry(services=services):
                    self.services |= {service.host: service for service in services}
                case AuthorizationPolicy(rules=rules):
                    self.access_rules |= {rule.name: rule for rule in rules}
                case RateLimit() as written:
                    self.rate_limits[written.limit.name] = written


class Names:
    """Short names for hosts and clusters. A Service goes by its bare name, unless another namespace has that too."""

    def __init__(self, before: MeshSnapshot, after: MeshSnapshot) -> None:
        self.before, self.after = before, after
        keys = {
            host: service.meta.key
            for host, service in (before.services | after.services).items()
            if not service.is_entry
        }
        uses = Counter(key.name for key in keys.values())
        self._hosts = {
            host: key.name if uses[key.name] == 1 else f"{key.name}.{key.namespace}" for host, key in keys.items()
        }
        self.host_at = {
            address: host
            for snapshot in (before, after)
            for host, service in snapshot.services.items()
            for address in service.addresses
        }.get

    def host(self, host: str, port: int | str) -> str:
        return f"{self._hosts.get(host, host)}:{port}"

    def cluster(self, name: str, within: str = "") -> str:
        """Where the host and port `within` are understood, a subset of theirs needs only its own name."""
        host, subset, port, direction = ClusterName.parse(name)
        if not direction:
            return _FALLBACKS.get(name) or words.cluster(name)
        if direction == "inbound":
            return f"the application, as {self.host(host, port)}"
        subset = "the endpoint that was called" if subset == "*" else words.subset(subset)
        if (service := self.host(host, port)) == within:
            return subset or "all endpoints"
        return f"{service} {subset}".rstrip()
