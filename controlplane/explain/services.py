"""Which Service a name means to whom: its ports, clusters and endpoints, and the backend policies in force for it."""

from typing import NamedTuple

from controlplane.config.diagnostics import FieldRef
from controlplane.config.istio.service_entry import WorkloadEntry
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service
from controlplane.config.meta import Meta
from controlplane.config.routing.backend_policy import Subset
from controlplane.incremental import Database
from controlplane.model.cluster import HOSTNAME_LABEL, LOCALITY_LABELS, Cluster, Endpoint
from controlplane.model.names import is_dns_name, is_socket_path, outbound_of, tls_subset
from controlplane.model.proxy import Proxy, Scope
from controlplane.model.value import Labels
from controlplane.translate.frontends.gatewayapi.backend_tls import policies_by_port
from controlplane.translate.proxies.cluster_endpoints import as_model
from controlplane.translate.proxies.clusters import host_clusters, host_endpoints, service_clusters
from controlplane.translate.proxies.node import NEEDS, has_endpoints
from controlplane.translate.proxies.scope import caller_labels, namespace_scope, scope_of
from controlplane.translate.registry import services as registry
from controlplane.translate.registry.endpoints import (
    backends,
    labels_in_place,
    usable_backends,
    without_readiness,
    workloads_behind,
)
from controlplane.translate.registry.locality import distribution_of
from controlplane.translate.registry.workloads import services_selecting
from controlplane.translate.routing import backend_policies as routing
from controlplane.translate.tables import naming

# The sections of a `PortPolicy`, and how a DestinationRule spells each.
SECTIONS = {
    "balancer": "loadBalancer",
    "pool": "connectionPool",
    "outliers": "outlierDetection",
    "tls": "tls",
    "retry_budget": "retryBudget",
    "proxy_protocol": "proxyProtocol",
    "tunnel": "tunnel",
}


class Reason(NamedTuple):
    """Why something is as it is, what would change it, and the field that is responsible."""

    text: str
    hint: str
    source: FieldRef | None = None


class EffectiveCluster(NamedTuple):
    """The cluster for a port and a subset of a host.

    `cluster` is what a proxy is sent, which has lost all settings if its TLS cannot be set up. `declared` keeps them.
    `tls_mode` is empty unless a rule sets one. `members` are the ready endpoints, each with its workload if it has one.
    """

    port: int
    subset: str
    labels: Labels
    cluster: Cluster
    declared: Cluster
    tls_mode: str
    members: list[tuple[Endpoint, Pod | WorkloadEntry | None]]


def known_services(db: Database) -> list[Service]:
    """Every definition of every host: by host, and then in order of precedence."""
    hosts = {host for namespace in registry.service_namespaces(db) for host in registry.hosts_in(db, namespace)}
    return [service for host in sorted(hosts) for service in registry.definitions(db, host)]


def answers_to(db: Database, service: Service, name: str) -> bool:
    """Whether this name or address means the Service from any namespace."""
    return name.rstrip(".") == service.host if service.is_entry else name in registry.domains(db, service, False)


def service_for(db: Database, proxy: Proxy, host: str) -> Service | None:
    """The definition of a host that this proxy uses."""
    return registry.service_at(db, scope_of(db, proxy), host)


def labels_as_caller(db: Database, pod: Pod) -> Labels:
    return caller_labels(db, pod)


def service_and_target(db: Database, scope: Scope, host: str) -> tuple[Service, Service] | None:
    """The definition of a host that these proxies use, and the Service that answers, which for an alias is another."""
    named, target = registry.service_at(db, scope, host), registry.resolve(db, scope, host)
    return (named, target) if named and target else None


def resolve_name(db: Database, name: str, namespace: str) -> tuple[Service | None, str]:
    """The Kubernetes Service that a name or cluster IP means to a pod, and the hostname if it is of one pod in it."""
    if service := registry.service_spelt(db, name, namespace):
        return service, ""
    first, _, rest = name.partition(".")
    of_pod = registry.service_spelt(db, f"*.{rest}", namespace) if first and rest else None
    return (of_pod, first) if of_pod and of_pod.is_headless else (None, "")


def entry_covering(db: Database, name: str) -> Service | None:
    """The definition of the most specific host that covers a name."""
    patterns = (name, *(f"*{name[start:]}" for start in range(1, len(name))))
    return next((service for pattern in patterns for service in registry.definitions(db, pattern)), None)


def is_cluster_name(db: Database, name: str) -> bool:
    """Whether only the cluster's own DNS can answer for the name."""
    return "." not in name or name.endswith((".svc", f".svc.{naming(db).cluster_domain}"))


def is_outside_mesh(db: Database, host: str) -> bool:
    return any(service.is_outside_mesh for service in registry.definitions(db, host))


def qualified_host(db: Database, key: ObjectKey, name: str) -> str:
    """The host that a name means where it is written in this object."""
    return Meta("", key, naming(db)).qualify(name)


def port_source(db: Database, service: Service, number: int) -> FieldRef:
    """Where a port is written. Of ServiceEntries that are merged, that is in the oldest that has it."""
    written = {definition.meta.key: definition for definition in registry.definitions(db, service.host)}
    for key in (service.meta.key, *service.merged):
        if port := written.get(key, service).port(number):
            return FieldRef(key, ("spec", "ports", port.position))
    return FieldRef(service.meta.key, ("spec", "ports"))


def port_list(service: Service) -> str:
    return ", ".join(str(port.number) for port in service.ports) or "none"


def headless_addresses(db: Database, service: Service) -> list[str]:
    """The addresses that DNS gives for a Service that has no cluster IP."""
    addresses = {backend.endpoint.address for backend in backends(db, service) if not backend.is_spare}
    return sorted(address for address in addresses if not (is_dns_name(address) or is_socket_path(address)))


def kube_proxy_endpoints(db: Database, service: Service, port: int, caller: Pod | None) -> list[Endpoint]:
    """Where a connection to the cluster IP can go without a proxy.

    Kubernetes knows nothing of WorkloadEntries, nor of Istio's annotation for a traffic distribution.
    """
    found = [backend for backend in backends(db, service) if not isinstance(backend.workload, WorkloadEntry)]
    if caller and service.is_node_local:
        found = [backend for backend in found if backend.node == caller.node]
    found = usable_backends(found, port, frozenset())
    if caller and (distribution := service.distribution) and distribution.source.path[0] == "spec":
        own = labels_in_place(db, caller)
        for name in (name for name in (LOCALITY_LABELS[1], HOSTNAME_LABEL) if name in distribution.labels):
            found = usable_backends(found, port, frozenset(label for label in own if label[0] == name)) or found
    return [backend.endpoint for backend in found]


def traffic_distribution(db: Database, service: Service) -> tuple[str, FieldRef] | None:
    """Its name, and where it is written."""
    return (found.name, found.source) if (found := distribution_of(db, service)) else None


def outbound_clusters(db: Database, scope: Scope, service: Service) -> list[EffectiveCluster]:
    """Port by port, the whole host's cluster and then its subsets'."""
    candidates, declared = backends(db, service), service_clusters(db, scope, service.host)
    found = []
    for cluster in host_clusters(db, scope, service.host):
        own = declared[cluster.name]
        members = [(ready.endpoint, ready.workload) for ready in usable_backends(candidates, own.port, own.labels)]
        mode = own.tls.mode if own.tls else ""
        found.append(EffectiveCluster(own.port, own.subset, own.labels, cluster, own.cluster, mode, members))
    return found


def sent_endpoints(db: Database, scope: Scope, host: str) -> list[tuple[Cluster, list[Endpoint]]]:
    """A host's clusters, each with the endpoints that these proxies are sent for it, by EDS or in the cluster."""
    by_eds = host_endpoints(db, scope, host, as_model)
    return [
        (cluster, [endpoint for group in by_eds.get(cluster.name, cluster.names) for endpoint in group.endpoints])
        for cluster in host_clusters(db, scope, host)
    ]


def hosts_of_pod(db: Database, pod: Pod) -> list[str]:
    """The hosts that select a pod: the oldest first, and those with a cluster IP before those without."""
    services = services_selecting(db, pod.key.namespace, pod.labels)
    return [service.host for service in sorted(services, key=lambda service: service.is_headless)]


def clusters_of_pod(db: Database, scope: Scope, pod: Pod, host: str) -> list[str]:
    """The host's clusters in which the pod is a ready endpoint."""
    candidates = backends(db, service) if (service := registry.service_at(db, scope, host)) else []
    pod = without_readiness(pod)
    return [
        name
        for name, cluster in service_clusters(db, scope, host).items()
        if any(backend.workload == pod for backend in usable_backends(candidates, cluster.port, cluster.labels))
    ]


def narrowest_subset(db: Database, pod: Pod, host: str) -> str:
    """Of the host's subsets that hold the pod, as its own namespace sees them, the one with most labels."""
    clusters = service_clusters(db, namespace_scope(db, pod.key.namespace), host).values()
    labels = labels_in_place(db, pod)
    holding = [cluster for cluster in clusters if cluster.labels and cluster.labels <= labels]
    return max(holding, key=lambda cluster: len(cluster.labels)).subset if holding else ""


def workload_labels(db: Database, service: Service) -> list[Labels]:
    """The labels of each workload behind a host, whether it is ready or not."""
    return [labels_in_place(db, workload) for workload in workloads_behind(db, service)]


def why_endpoints_withheld(db: Database, proxy: Proxy, service: Service, cluster: str, has_eds: bool) -> Reason | None:
    """Why a proxy's cluster is empty, if the cause is not in the host's workloads. It `has_eds` if it is sent any."""
    host, source = service.host, FieldRef(service.meta.key)
    if proxy.node is not None and not has_eds:
        return Reason(f"a node's proxy cannot send to {host}", NEEDS)
    if cluster != outbound_of(cluster) and has_endpoints(db, outbound_of(cluster), None):
        return Reason(f"{host} has no ready pod on {proxy.node}", "run one there, or make the policy Cluster", source)
    if service.is_node_local and proxy.node is None:
        everywhere = host_endpoints(db, scope_of(db, proxy).anywhere, host, as_model)
        if everywhere.get(cluster):
            text = f"the internalTrafficPolicy is Local, and no such pod of {host} is ready on the caller's node"
            return Reason(text, "run one there, or make the policy Cluster", source.at("spec", "internalTrafficPolicy"))
    if (listed := backends(db, service)) and all(backend.awaits_pod for backend in listed):
        hint = "add those Pods, or remove the targetRef of an endpoint that is no pod of this cluster"
        return Reason(f"the EndpointSlices of {host} name Pods that are not known, which are left out", hint, source)
    return None


def policies_in_force(db: Database, scope: Scope, service: Service) -> list[ObjectKey]:
    return [policy.meta.key for policy in routing.select_policies(db, scope, service).winners]


def subset_named(db: Database, scope: Scope, service: Service, name: str) -> Subset | None:
    return routing.subsets_of(routing.backend_policies(db, scope, service)).get(name)


def backend_tls_source(db: Database, host: str, port: int) -> FieldRef | None:
    """Where the TLS is written that Gateways of the Gateway API originate to a port."""
    by_port = policies_by_port(db, host)
    return FieldRef(key, ("spec", "validation")) if (key := by_port.get(port, by_port.get(0))) else None


def policy_source(
    db: Database, scope: Scope, service: Service, port: int, subset: str, section: str
) -> FieldRef | None:
    """Where the value in force of one of the `SECTIONS` is written. None is the default."""
    if section == "tls" and tls_subset() in subset:
        return backend_tls_source(db, service.host, port)
    own = subset_named(db, scope, service, subset)
    levels = (routing.shared_policy(routing.backend_policies(db, scope, service)), own.policy if own else None)
    in_force = getattr(routing.port_policy(port, *levels), section)
    for level in filter(None, reversed(levels)):
        of_ports = zip(level.port_sources, level.by_port, strict=True)
        written = [(source, policy) for source, (number, policy) in of_ports if number == port]
        for source, policy in (*written, (level.source, level.default)):
            if in_force and getattr(policy, section) is in_force:
                return source.at(SECTIONS[section])
    return None
