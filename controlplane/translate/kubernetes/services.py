"""Finding Services, and the names and addresses that belong to each."""

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.meta import oldest_first
from controlplane.config.service import Service
from controlplane.incremental import Database, Index, query
from controlplane.model.names import CLUSTER_DOMAIN, is_ipv6
from controlplane.model.scope import Scope
from controlplane.translate.tables import SERVICES

_SUFFIX = f".svc.{CLUSTER_DOMAIN}"
_HOSTS_BY_NAMESPACE = Index(SERVICES, lambda service: [(service.meta.namespace, service.host)])
_NAMESPACES = Index(SERVICES, lambda service: [(None, service.meta.namespace)])
_BY_ADDRESS = Index(SERVICES, lambda service: [(address, service) for address in service.addresses])


def service_at(db: Database, host: str) -> Service | None:
    name, _, namespace = host.removesuffix(_SUFFIX).partition(".")
    return db.get(SERVICES, ObjectKey("Service", namespace, name)) if host.endswith(_SUFFIX) else None


def resolve(db: Database, scope: Scope, host: str) -> Service | None:
    """The Service that answers for a host, after following ExternalNames that stay inside the cluster."""
    first = service = service_at(db, host)
    seen = set()
    while service and service.external_name and service.host not in seen:
        seen.add(service.host)
        service = service_at(db, service.external_name)
    return service if service and not service.external_name else first


def hosts_in(db: Database, namespace: str) -> list[str]:
    return db.find(_HOSTS_BY_NAMESPACE, namespace)


@query
def service_namespaces(db: Database) -> tuple[str, ...]:
    return tuple(dict.fromkeys(db.find(_NAMESPACES, None)))


def address_owner(db: Database, address: str) -> Service | None:
    """An API server never gives one address to two Services, but files can."""
    return next(iter(oldest_first(db.find(_BY_ADDRESS, address))), None)


def own_addresses(db: Database, service: Service) -> list[str]:
    return [address for address in service.addresses if address_owner(db, address) == service]


def domains(db: Database, service: Service, from_own_namespace: bool) -> tuple[str, ...]:
    """Every Host header that means this Service."""
    in_namespace = service.host.removesuffix(_SUFFIX)
    names = [service.host, f"{service.host}.", f"{in_namespace}.svc", in_namespace]
    if from_own_namespace:
        names.append(service.meta.name)
    if service.is_headless:
        names += [f"*.{name}" for name in names]
    return (*names, *(f"[{address}]" if is_ipv6(address) else address for address in own_addresses(db, service)))


def service_spelt(db: Database, domain: str, namespace: str) -> Service | None:
    """The Service, if any, that has this among its `domains` as seen from the namespace."""
    name = domain.removeprefix("*.")
    for host in (name, f"{name}.{CLUSTER_DOMAIN}", f"{name}{_SUFFIX}", f"{name}.{namespace}{_SUFFIX}"):
        service = service_at(db, host)
        if service and domain in domains(db, service, service.meta.namespace == namespace):
            return service
    return address_owner(db, domain)


def clients_pick_endpoint(service: Service) -> bool:
    """DNS gives clients of these Services a real address, and the connection should go on to it."""
    return service.is_headless or bool(service.external_name)
