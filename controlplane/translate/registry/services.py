"""The hosts that proxies know, from Kubernetes Services and ServiceEntries, with their names and addresses."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from controlplane.config.keys import SERVICE
from controlplane.config.kubernetes.service import Service, ServicePort
from controlplane.config.meta import oldest_first
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import ProviderName
from controlplane.model.names import host_covers, url_host, wildcard_key, wildcard_keys
from controlplane.model.proxy import Scope
from controlplane.translate.tables import SERVICE_ENTRIES, SERVICES

_BY_ADDRESS = Index(SERVICES, lambda service: [(address, service) for address in service.addresses])
_SERVICE_HOSTS = Index(SERVICES, lambda service: [(service.meta.namespace, service.host)])
_SERVICE_NAMESPACES = Index(SERVICES, lambda service: [(None, service.meta.namespace)])
_ALIASES = Index(SERVICES, lambda service: [(service.meta.namespace, service.host)] if service.external_name else [])
_ENTRY_HOSTS = Index(SERVICE_ENTRIES, lambda entry: [(entry.meta.namespace, [own.host for own in entry.services])])
_ENTRY_NAMESPACES = Index(SERVICE_ENTRIES, lambda entry: [(None, entry.meta.namespace)])
_ENTRIES_BY_HOST = Index(SERVICE_ENTRIES, lambda entry: [(service.host, service) for service in entry.services])


def _filed_by_suffix(services: Sequence[Service]) -> list[tuple[str, Sequence[Service]]]:
    return [(key, services) for key in {key for own in services for key in (own.host, *wildcard_keys(own.host))}]


_BY_SUFFIX = (
    Index(SERVICES, lambda service: _filed_by_suffix([service])),
    Index(SERVICE_ENTRIES, lambda entry: _filed_by_suffix(entry.services)),
)


def _named_by(db: Database, name: str, own_namespace: str = "") -> Service | None:
    service, namespace, *_ = *name.split("."), own_namespace
    return db.get(SERVICES, SERVICE.key(namespace, service))


def kubernetes_service(db: Database, host: str) -> Service | None:
    service = _named_by(db, host)
    return service if service and service.host == host else None


def address_owner(db: Database, address: str) -> Service | None:
    """An API server never gives one address to two Services, but files can."""
    return next(iter(oldest_first(db.find(_BY_ADDRESS, address))), None)


def own_addresses(db: Database, service: Service) -> list[str]:
    return [address for address in service.addresses if address_owner(db, address) == service]


def domains(db: Database, service: Service, from_own_namespace: bool) -> tuple[str, ...]:
    """Every Host header that means this Service."""
    in_namespace = f"{service.meta.name}.{service.meta.namespace}"
    names = [service.host, f"{service.host}.", f"{in_namespace}.svc", in_namespace]
    if from_own_namespace:
        names.append(service.meta.name)
    if service.is_headless:
        names += [f"*.{name}" for name in names]
    return (*names, *map(url_host, own_addresses(db, service)))


def service_spelt(db: Database, domain: str, namespace: str) -> Service | None:
    """The Service, if any, that has this among its `domains` as seen from the namespace."""
    service = _named_by(db, domain.removeprefix("*."), namespace)
    if service and domain in domains(db, service, service.meta.namespace == namespace):
        return service
    return address_owner(db, domain.strip("[]"))


def clients_pick_endpoint(service: Service) -> bool:
    """DNS gives clients of these Services a real address, and the connection should go on to it."""
    return service.is_headless or bool(service.external_name)


def definitions(db: Database, host: str) -> list[Service]:
    """All that define a host, in order of precedence. A ServiceEntry cannot take over a Kubernetes Service."""
    service = kubernetes_service(db, host)
    return [*([service] if service else []), *oldest_first(db.find(_ENTRIES_BY_HOST, host))]


def preferred(candidates: list[Service], own_namespace: str) -> Service | None:
    """Among ServiceEntries, a proxy's own namespace comes first."""
    leading = (service for service in candidates if not service.is_entry or service.meta.namespace == own_namespace)
    return next(leading, candidates[0] if candidates else None)


def can_merge(first: Service, other: Service) -> bool:
    return first.is_entry and first.meta.namespace == other.meta.namespace


def _merged(first: Service, others: Iterable[Service]) -> Service:
    for other in others:
        first = replace(
            first,
            ports=(*first.ports, *(port for port in other.ports if not first.port(port.number))),
            addresses=tuple(dict.fromkeys(first.addresses + other.addresses)),
            subnets=tuple(dict.fromkeys(first.subnets + other.subnets)),
            servers=tuple(dict.fromkeys(first.servers + other.servers)),
            is_outside_mesh=first.is_outside_mesh and other.is_outside_mesh,
            merged=(*first.merged, other.meta.key),
        )
    return first


def _merged_by_port(entries: Sequence[Service]) -> Service:
    """A port is as the oldest entry with it says. Those with the same port and resolution add their endpoints."""
    whole, by_port = _merged(entries[0], entries[1:]), []
    for port in whole.ports:
        first, *others = (entry for entry in entries if entry.port(port.number))
        merged = _merged(first, (other for other in others if other.resolution is first.resolution))
        by_port.append((port.number, replace(merged, is_outside_mesh=first.is_outside_mesh)))
    return replace(whole, by_port=tuple(by_port))


def _is_visible(service: Service, scope: Scope) -> bool:
    """A node's proxy stands in for kube-proxy, from which exportTo hides nothing."""
    is_handed_over = scope.is_node and service.exposure and service.exposure.provider is ProviderName.NODE
    return bool(is_handed_over) or service.visibility.includes(scope.namespace)


def service_at(db: Database, scope: Scope, host: str) -> Service | None:
    visible = [service for service in definitions(db, host) if _is_visible(service, scope)]
    if len(visible) < 2:
        return visible[0] if visible else None
    picked = [service for service in visible if (host, service.meta.namespace) in scope.picks]
    first = preferred(picked or visible, scope.namespace)
    others = [other for other in visible if first and other is not first and can_merge(first, other)]
    return _merged_by_port([first, *others]) if first and others else first


def resolve(db: Database, scope: Scope, host: str) -> Service | None:
    """The Service that answers for a host, after following ExternalNames to hosts that the proxy knows."""
    first = service = service_at(db, scope, host)
    seen = set()
    while service and service.external_name and service.host not in seen:
        seen.add(service.host)
        service = service_at(db, scope, service.external_name)
    return service if service and not service.external_name else first


def _entry_hosts(db: Database, namespace: str) -> list[str]:
    return [host for hosts in db.find(_ENTRY_HOSTS, namespace) for host in hosts]


def hosts_in(db: Database, namespace: str) -> list[str]:
    return list(dict.fromkeys(db.find(_SERVICE_HOSTS, namespace) + _entry_hosts(db, namespace)))


def aliases_in(db: Database, namespace: str) -> set[str]:
    """The hosts of its ExternalName Services."""
    return set(db.find(_ALIASES, namespace))


def hosts_among(db: Database, namespace: str, names: Iterable[str]) -> list[str]:
    """As `hosts_in`, without a look at the Kubernetes Services that have other names."""
    services = filter(None, (kubernetes_service(db, name) for name in names))
    hosts = sorted((service.meta.name, service.host) for service in services if service.meta.namespace == namespace)
    return list(dict.fromkeys([host for _, host in hosts] + _entry_hosts(db, namespace)))


@query
def namespaces_defining(db: Database, pattern: str) -> frozenset[str]:
    """Those that define a host which the pattern covers."""
    filed = (own for index in _BY_SUFFIX for services in db.find(index, wildcard_key(pattern)) for own in services)
    return frozenset(service.meta.namespace for service in filed if host_covers(pattern, service.host))


@query
def service_namespaces(db: Database) -> tuple[str, ...]:
    return tuple(sorted({*db.find(_SERVICE_NAMESPACES, None), *db.find(_ENTRY_NAMESPACES, None)}))


@query
def _contested_in(db: Database, namespace: str) -> frozenset[str]:
    defined = (service for host in _entry_hosts(db, namespace) for service in definitions(db, host))
    return frozenset(service.host for service in defined if service.meta.namespace != namespace)


@query
def contested_hosts(db: Database) -> frozenset[str]:
    """Those that more than one namespace defines."""
    namespaces = set(db.find(_ENTRY_NAMESPACES, None))
    return frozenset(host for namespace in namespaces for host in _contested_in(db, namespace))


def port_named(service: Service, reference: int | str) -> ServicePort | None:
    """The port that has this number or this name."""
    return next((port for port in service.ports if reference in (port.number, port.name)), None)
