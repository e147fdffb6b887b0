"""Finding Kubernetes Services, and the names and addresses that belong to each."""

from controlplane.config.keys import SERVICE
from controlplane.config.kubernetes.service import Service
from controlplane.config.meta import oldest_first
from controlplane.incremental import Database, Index
from controlplane.model.names import url_host
from controlplane.translate.tables import SERVICES

_BY_ADDRESS = Index(SERVICES, lambda service: [(address, service) for address in service.addresses])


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
