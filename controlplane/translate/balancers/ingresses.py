"""Whose an Ingress is, and its rules with their Services and Secrets looked up."""

from collections.abc import Iterator

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.ingress import Backend, Ingress
from controlplane.config.meta import Meta
from controlplane.config.service import Service, ServicePort
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import Balancer, Certificate, HttpRoute, PathMatch, Pool, ProviderName
from controlplane.translate.balancers.pools import pool_of
from controlplane.translate.tables import INGRESS_CLASSES, INGRESSES, SECRETS, SERVICES

_DEFAULT_CLASSES = Index(INGRESS_CLASSES, lambda each: [(None, each)] if each.is_default else [])
_INGRESSES = Index[None, tuple[Meta, str | None]](INGRESSES, lambda each: [(None, (each.meta, each.class_name))])
_WITHOUT_CLASS_OBJECT = "istio"  # Istio takes this class whether or not an IngressClass has the name.


@query
def provider_of_class(db: Database, name: str | None) -> ProviderName | None:
    """Of several defaults, Kubernetes takes the newest."""
    if name is None:
        defaults = db.find(_DEFAULT_CLASSES, None)
        return max(defaults, key=lambda each: each.meta.created).provider if defaults else None
    if found := db.get(INGRESS_CLASSES, ObjectKey("IngressClass", "", name)):
        return found.provider
    return ProviderName.GATEWAY if name == _WITHOUT_CLASS_OBJECT else None


@query
def ingresses_of(db: Database, provider: ProviderName) -> tuple[ObjectKey, ...]:
    """The oldest first."""
    ours = (meta for meta, name in db.find(_INGRESSES, None) if provider_of_class(db, name) is provider)
    return tuple(meta.key for meta in sorted(ours))


def backend_service(db: Database, namespace: str, backend: Backend) -> Service | None:
    return db.get(SERVICES, ObjectKey("Service", namespace, backend.service))


def backend_port(service: Service, backend: Backend) -> ServicePort | None:
    return next((port for port in service.ports if backend.port in (port.number, port.name)), None)


def _pool(db: Database, namespace: str, backend: Backend) -> Pool | None:
    service = backend_service(db, namespace, backend)
    port = service and backend_port(service, backend)
    return pool_of(db, service, port.number, port.name) if service and port else None


def _certificates(db: Database, ingress: Ingress) -> Iterator[Certificate]:
    for tls in ingress.tls:
        secret = db.get(SECRETS, ObjectKey("Secret", ingress.meta.namespace, tls.secret))
        if secret and not isinstance(secret.key_pair, str):
            yield Certificate(tls.hosts, tls.secret, secret.key_pair, tls.position)


@query
def ingress_balancer(db: Database, key: ObjectKey) -> Balancer | None:
    ingress = db.get(INGRESSES, key)
    if ingress is None or (provider := provider_of_class(db, ingress.class_name)) is None:
        return None
    routes: dict[tuple[str, PathMatch], HttpRoute] = {}
    for path in sorted(ingress.paths, key=lambda each: each.match.precedence):
        route = HttpRoute(path.host, path.match, _pool(db, key.namespace, path.backend), path.backend.path[:-1])
        routes.setdefault((path.host, path.match), route)
    default, everything = ingress.default_backend, PathMatch("segments", "")
    return Balancer(
        kind="Ingress",
        namespace=key.namespace,
        name=key.name,
        provider=provider,
        hosts=ingress.hosts,
        routes=tuple(routes.values()),
        fallback=HttpRoute("", everything, _pool(db, key.namespace, default), default.path) if default else None,
        certificates=tuple(_certificates(db, ingress)),
    )
