"""Whose an Ingress is, and its rules with their Services and Secrets looked up."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.ingress import Backend, Ingress, IngressClass
from controlplane.config.meta import Meta, oldest_first
from controlplane.config.service import Service, ServicePort
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import Balancer, Certificate, HttpRoute, PathMatch, Pool, ProviderName
from controlplane.model.value import Value
from controlplane.translate.balancers.neighbours import Loss, settle_paths
from controlplane.translate.balancers.pools import pool_of
from controlplane.translate.tables import INGRESS_CLASSES, INGRESSES, SECRETS, SERVICES

_DEFAULT_CLASSES = Index(INGRESS_CLASSES, lambda each: [(None, each)] if each.is_default else [])
_INGRESSES = Index[None, tuple[Meta, str | None]](INGRESSES, lambda each: [(None, (each.meta, each.class_name))])
_BY_HOST = Index[str, Ingress](INGRESSES, lambda each: [(host, each) for host in each.hosts])
# Istio takes this class whether or not an IngressClass has the name.
_ISTIO_CLASS = IngressClass(Meta("", ObjectKey("IngressClass", "", "istio")), ProviderName.GATEWAY, False, True)
EVERY_PATH = PathMatch("segments", "")


class Circle(NamedTuple):
    """The Ingresses whose paths for one host are joined: a provider's, or only one namespace's, or only one."""

    provider: ProviderName
    host: str
    namespace: str = ""
    name: str = ""

    @classmethod
    def of(cls, key: ObjectKey, provider: ProviderName, host: str) -> "Circle":
        """A name leads to one address only, so each address must know all its paths. No host needs no such thing."""
        if provider is ProviderName.GATEWAY:
            return cls(provider, host)
        return cls(provider, host, key.namespace, "" if host else key.name)


class Joined(Value, frozen=True):
    """The routes are in their order of precedence. Their pools have no servers, so pod churn stops before this."""

    routes: tuple[HttpRoute, ...]
    losses: tuple[Loss, ...]


def class_named(db: Database, name: str | None) -> IngressClass | None:
    """Of several defaults, Kubernetes takes the newest."""
    if name is None:
        return max(db.find(_DEFAULT_CLASSES, None), key=lambda each: each.meta.created, default=None)
    key = ObjectKey("IngressClass", "", name)
    return db.get(INGRESS_CLASSES, key) or (_ISTIO_CLASS if key == _ISTIO_CLASS.meta.key else None)


@query
def provider_of_class(db: Database, name: str | None) -> ProviderName | None:
    return found.provider if (found := class_named(db, name)) else None


@query
def ingresses_of(db: Database, provider: ProviderName) -> tuple[ObjectKey, ...]:
    """The oldest first."""
    ours = (meta for meta, name in db.find(_INGRESSES, None) if provider_of_class(db, name) is provider)
    return tuple(meta.key for meta in sorted(ours))


def members(db: Database, circle: Circle) -> list[Ingress]:
    """The oldest first."""
    return oldest_first(
        each
        for each in db.find(_BY_HOST, circle.host)
        if circle.namespace in ("", each.meta.namespace) and circle.name in ("", each.meta.name)
        if provider_of_class(db, each.class_name) is circle.provider
    )


def ingress_of(route: HttpRoute) -> ObjectKey:
    return ObjectKey("Ingress", route.namespace, route.ingress)


def backend_service(db: Database, namespace: str, backend: Backend) -> Service | None:
    return db.get(SERVICES, ObjectKey("Service", namespace, backend.service))


def backend_port(service: Service, backend: Backend) -> ServicePort | None:
    return next((port for port in service.ports if backend.port in (port.number, port.name)), None)


def _empty_pool(db: Database, namespace: str, backend: Backend) -> Pool | None:
    service = backend_service(db, namespace, backend)
    port = service and backend_port(service, backend)
    return Pool(service.meta.name, service.host, port.number) if service and port else None


def default_route(db: Database, ingress: Ingress) -> HttpRoute | None:
    if (backend := ingress.default_backend) is None:
        return None
    key = ingress.meta.key
    return HttpRoute("", EVERY_PATH, _empty_pool(db, key.namespace, backend), backend.path, key.namespace, key.name)


@query
def joined(db: Database, circle: Circle) -> Joined:
    kept, losses = settle_paths(members(db, circle), circle.host)
    routes = (
        HttpRoute(
            circle.host,
            path.match,
            _empty_pool(db, key.namespace, path.backend),
            path.field,
            key.namespace,
            key.name,
        )
        for key, path in kept
    )
    return Joined(tuple(routes), tuple(losses))


def _with_servers(db: Database, route: HttpRoute) -> HttpRoute:
    service = route.pool and db.get(SERVICES, ObjectKey("Service", route.namespace, route.pool.service))
    port = service.port(route.pool.port) if service and route.pool else None
    return replace(route, pool=pool_of(db, service, port.number, port.name)) if service and port else route


def certificates(db: Database, ingress: Ingress) -> Iterator[Certificate]:
    for tls in ingress.tls:
        secret = db.get(SECRETS, ObjectKey("Secret", ingress.meta.namespace, tls.secret))
        if secret and not isinstance(secret.key_pair, str):
            yield Certificate(tls.hosts, tls.secret, secret.key_pair, tls.position)


@query
def ingress_balancer(db: Database, key: ObjectKey) -> Balancer | None:
    ingress = db.get(INGRESSES, key)
    if ingress is None or (provider := provider_of_class(db, ingress.class_name)) is None:
        return None
    routes = [
        _with_servers(db, route)
        for host in ingress.hosts
        for route in joined(db, Circle.of(key, provider, host)).routes
        if provider is not ProviderName.GATEWAY or ingress_of(route) == key
    ]
    default = default_route(db, ingress)
    return Balancer(
        kind="Ingress",
        namespace=key.namespace,
        name=key.name,
        provider=provider,
        hosts=ingress.hosts,
        routes=tuple(sorted(routes, key=lambda each: each.path.precedence)),
        fallback=default and _with_servers(db, default),
        certificates=tuple(certificates(db, ingress)),
    )
