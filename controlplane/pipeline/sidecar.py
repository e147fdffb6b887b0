"""A sidecar's snapshot. Aggregates go by namespace first, so that a change re-reads few values."""

from controlplane.incremental import Database, query
from controlplane.model.listener import Listener
from controlplane.model.names import is_ipv6
from controlplane.model.proxy import Proxy
from controlplane.model.route import VirtualHost
from controlplane.model.scope import Scope
from controlplane.pipeline.shared import PerService, clusters_of, encoded_listener, endpoints_of
from controlplane.render.clusters import cluster_resource
from controlplane.render.guard import guard_cluster_resources
from controlplane.render.routes import route_table_resource, virtual_host_bytes
from controlplane.translate.istio import outbound_hosts, outbound_listeners
from controlplane.translate.istio.inbound import inbound
from controlplane.translate.istio.outbound_listeners import Claim
from controlplane.translate.istio.scope import scope_of
from controlplane.translate.kubernetes.services import hosts_in, service_at, service_namespaces
from controlplane.xds.resources import CDS, EDS, LDS, RDS, SDS, Fragment, Layer, Resource, Snapshot, View

_ALLOW_ANY = Fragment.of(virtual_host_bytes(outbound_hosts.ALLOW_ANY))
_FALLBACK_CLUSTERS = Layer(map(cluster_resource, outbound_listeners.FALLBACK_CLUSTERS))


@query
def _own_tables_of(db: Database, scope: Scope, host: str) -> tuple[Resource, ...]:
    service = service_at(db, host)
    if service is None:
        return ()
    tables = []
    for port in service.ports:
        if name := outbound_listeners.own_table(service, port):
            everything = VirtualHost(name, ("*",), outbound_hosts.service_routes(db, scope, host, port.number))
            tables.append(route_table_resource(name, [Fragment.of(virtual_host_bytes(everything))]))
    return tuple(tables)


@query
def _of_namespace(db: Database, per_service: PerService, scope: Scope, namespace: str) -> list[Resource]:
    return [resource for host in hosts_in(db, namespace) for resource in per_service(db, scope, host)]


@query
def _of_all_services(db: Database, per_service: PerService, scope: Scope) -> Layer:
    resources: list[Resource] = []
    for namespace in service_namespaces(db):
        resources += _of_namespace(db, per_service, scope, namespace)
    return Layer(resources)


@query
def _service_host(db: Database, scope: Scope, host: str, port: int, is_local: bool) -> bytes:
    return virtual_host_bytes(outbound_hosts.service_virtual_host(db, scope, host, port, is_local))


@query
def _namespace_hosts(db: Database, scope: Scope, namespace: str, port: int, is_local: bool) -> Fragment:
    hosts = outbound_hosts.service_hosts_by_port(db, namespace).get(port, ())
    return Fragment.of(b"".join([_service_host(db, scope, host, port, is_local) for host in hosts]))


@query
def _other_host(db: Database, scope: Scope, host: str, port: int) -> Fragment:
    return Fragment.of(virtual_host_bytes(outbound_hosts.other_virtual_host(db, scope, host, port)))


@query
def _shared_table(db: Database, scope: Scope, local_namespace: str, port: int) -> Resource:
    namespaces = outbound_hosts.namespaces_by_port(db).get(port, ())
    services = [_namespace_hosts(db, scope, namespace, port, namespace == local_namespace) for namespace in namespaces]
    others = [_other_host(db, scope, host, port) for host in outbound_hosts.other_hosts(db, local_namespace, port)]
    return route_table_resource(str(port), [*services, *others, _ALLOW_ANY])


@query
def _shared_tables(db: Database, scope: Scope, namespace: str) -> Layer:
    """A namespace needs a table of its own only for ports where it can call a Service by its bare name."""
    local_ports = outbound_hosts.service_hosts_by_port(db, namespace)
    ports = outbound_hosts.shared_ports(db)
    return Layer([_shared_table(db, scope, namespace if port in local_ports else "", port) for port in ports])


@query
def _namespace_claims(db: Database, scope: Scope, namespace: str) -> list[Claim]:
    return [
        claim for host in hosts_in(db, namespace) for claim in outbound_listeners.service_listeners(db, scope, host)
    ]


@query
def _outbound_listeners(db: Database, scope: Scope, ipv6: bool) -> Layer:
    claims = [claim for namespace in service_namespaces(db) for claim in _namespace_claims(db, scope, namespace)]
    by_address: dict[str, Listener] = {}
    for claim in sorted(claims, key=lambda claim: claim.rank):
        if ipv6 or not is_ipv6(claim.listener.addresses[0]):
            by_address.setdefault(claim.listener.name, claim.listener)
    shared = [outbound_listeners.shared_listener(port, ipv6) for port in outbound_hosts.shared_ports(db)]
    listeners = (outbound_listeners.capture_listener(ipv6), *shared, *by_address.values())
    return Layer([encoded_listener(db, listener) for listener in listeners])


@query
def _inbound_layers(db: Database, proxy: Proxy) -> tuple[Layer, Layer]:
    own = inbound(db, proxy)
    clusters = [*map(cluster_resource, own.clusters), *guard_cluster_resources(own.listener.guard)]
    return Layer(clusters), Layer([encoded_listener(db, own.listener)])


@query
def sidecar_snapshot(db: Database, proxy: Proxy) -> Snapshot:
    scope = scope_of(db, proxy)
    inbound_clusters, inbound_listeners = _inbound_layers(db, proxy)
    return {
        CDS: View((_of_all_services(db, clusters_of, scope), inbound_clusters, _FALLBACK_CLUSTERS)),
        EDS: View((_of_all_services(db, endpoints_of, scope),)),
        LDS: View((_outbound_listeners(db, scope, proxy.has_ipv6), inbound_listeners)),
        RDS: View((_shared_tables(db, scope, proxy.namespace), _of_all_services(db, _own_tables_of, scope))),
        SDS: View(),
    }
