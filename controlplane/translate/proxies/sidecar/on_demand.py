"""Which sidecars are on demand, what they know of every host, and what they hold of a host that they have called."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from controlplane.config.istio.sidecar import EgressListener
from controlplane.config.keys import NAMESPACE
from controlplane.config.kubernetes.service import Service
from controlplane.incremental import Database, query
from controlplane.model.demand import KnownService, Workload
from controlplane.model.listener import FilterChain, HttpProxy, Listener
from controlplane.model.names import is_outbound_cluster, url_host
from controlplane.model.proxy import Proxy, Scope
from controlplane.translate.proxies.sidecar.egress_scope import NamespaceImport, hosts_led_to, is_imported
from controlplane.translate.proxies.sidecar.outbound_hosts import RoutedHost, routes_for, service_hosts_by_port
from controlplane.translate.registry.services import definitions, kubernetes_service, own_addresses, service_at
from controlplane.translate.registry.workloads import egress_of, pod_of
from controlplane.translate.routing.backend_policies import has_backend_policy
from controlplane.translate.routing.mesh import route_set_hosts
from controlplane.translate.security.policies import is_wholly_meshed, is_wholly_unmeshed, server_identities
from controlplane.translate.tables import NAMESPACES, mesh_config

# Controllers and Helm give these labels another value for each pod, each job or each release.
_OF_ONE_REVISION = re.compile(
    r".*(-hash|-generation|controller-uid|job-name|pod-name|-index)|(helm\.sh/)?chart|app\.kubernetes\.io/version"
)


@query
def _is_on_demand_in(db: Database, namespace: str) -> bool:
    found = db.get(NAMESPACES, NAMESPACE.key("", namespace))
    return ((found and found.outbound_discovery) or mesh_config(db).outbound_discovery) == "ON_DEMAND"


@query
def on_demand_workload(db: Database, proxy: Proxy) -> Workload | None:
    """None if the sidecar is to hold all. So it is with a listener for HTTP_PROXY, whose table is for every port."""
    pod = pod_of(db, proxy)
    is_wanted = (
        pod.outbound_discovery == "ON_DEMAND" if pod.outbound_discovery else _is_on_demand_in(db, proxy.namespace)
    )
    if not is_wanted or any(egress.is_proxy for egress in egress_of(db, proxy)[0]):
        return None
    labels = frozenset(label for label in pod.labels if not _OF_ONE_REVISION.fullmatch(label[0]))
    return Workload(proxy.namespace, pod.service_account, labels, proxy.is_authenticated)


def is_known(db: Database, host: str) -> bool:
    return bool(definitions(db, host)) or any(host in hosts for _, hosts in route_set_hosts(db, host))


def may_hold(db: Database, scope: Scope, listeners: tuple[EgressListener, ...], host: str) -> bool:
    """Whether the sidecar would have the host's clusters if it were not on demand."""
    service = service_at(db, scope, host)
    return any(is_imported(own.imports, service) or host in hosts_led_to(db, scope, own.imports) for own in listeners)


@query
def _home(db: Database, host: str) -> str:
    service = kubernetes_service(db, host)
    return service.meta.namespace if service and not service.is_headless else ""


def may_meet_bare_names(db: Database, host: str, namespace: str) -> bool:
    """Whether the host's virtual hosts can depend on the caller's namespace. Another namespace's Service's do not."""
    return _home(db, host) in ("", namespace)


def _asking(chain: FilterChain) -> FilterChain:
    handler = chain.handler
    may_lack = isinstance(handler, HttpProxy) or any(map(is_outbound_cluster, handler.clusters()))
    return replace(chain, handler=replace(handler, is_on_demand=True)) if may_lack else chain


def asking_listener(listener: Listener) -> Listener:
    return replace(listener, chains=tuple(map(_asking, listener.chains)))


def _fallback_identities(db: Database, scope: Scope, service: Service, port: int) -> tuple[str, ...] | None:
    """Going by the cluster IP skips every rule, and cannot tell which pod it will reach."""
    if service.external_name or route_set_hosts(db, service.host) or has_backend_policy(db, service.host):
        return None
    if not scope.has_keys:
        return ()
    if identities := server_identities(db, service):
        return identities if is_wholly_meshed(db, service, port) else None
    return () if is_wholly_unmeshed(db, service, port) else None  # A first pod may come, and take mutual TLS.


@query
def _known_service(db: Database, scope: Scope, host: str, port: int) -> KnownService | None:
    if (service := service_at(db, scope, host)) is None:
        return None
    addresses = tuple(map(url_host, own_addresses(db, service)))
    identities = _fallback_identities(db, scope, service, port) if addresses else None
    return KnownService(f"{service.meta.name}.{service.meta.namespace}", addresses, service.is_headless, identities)


def known_services(db: Database, imported: NamespaceImport, port: int) -> Iterator[KnownService]:
    hosts = service_hosts_by_port(db, imported).get(port, ())
    return filter(None, (_known_service(db, imported.egress.narrowed(db, host).scope, host, port) for host in hosts))


@query
def has_routes(db: Database, other: RoutedHost, port: int) -> bool:
    """A host that only rules name has no virtual host for callers to whom none of the rules apply."""
    return not other.egress.only_rules or bool(routes_for(db, other.egress, other.host, port))
