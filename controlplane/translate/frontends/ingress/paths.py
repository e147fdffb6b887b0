"""Whose an Ingress is, and its rules with their Services and Secrets looked up."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.diagnostics import FieldPath
from controlplane.config.keys import INGRESS, INGRESS_CLASS, SECRET, SERVICE, ObjectKey
from controlplane.config.kubernetes.ingress import Ingress, IngressBackend, IngressClass, IngressPath
from controlplane.config.kubernetes.service import Service, ServicePort
from controlplane.config.meta import Meta, oldest_first
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import Balancer, BalancerRoute, Certificate, PathMatch, Pool, ProviderName
from controlplane.model.value import Value
from controlplane.translate.registry.pools import foreign_namespace, policy_against, whole_pool
from controlplane.translate.tables import INGRESS_CLASSES, INGRESSES, SECRETS, SERVICES

_DEFAULT_CLASSES = Index(INGRESS_CLASSES, lambda each: [(None, each)] if each.is_default else [])
_INGRESSES = Index[None, tuple[Meta, str | None]](INGRESSES, lambda each: [(None, (each.meta, each.class_name))])
_BY_HOST = Index[str, Ingress](INGRESSES, lambda each: [(host, each) for host in each.hosts])
# Istio takes this class whether or not an IngressClass has the name.
_ISTIO_CLASS = IngressClass(Meta("", INGRESS_CLASS.key("", "istio")), ProviderName.GATEWAY, False, True)
EVERY_PATH = PathMatch("segments", "")


class HostGroup(NamedTuple):
    """The Ingresses whose paths for one host are joined: a provider's, or only one namespace's, or only one."""

    provider: ProviderName
    host: str
    namespace: str = ""
    name: str = ""

    @classmethod
    def of(cls, key: ObjectKey, provider: ProviderName, host: str) -> "HostGroup":
        """A name leads to one address only, so each address must know all its paths. No host needs no such thing."""
        if provider is ProviderName.GATEWAY:
            return cls(provider, host)
        return cls(provider, host, key.namespace, "" if host else key.name)


def class_named(db: Database, name: str | None) -> IngressClass | None:
    """Of several defaults, Kubernetes takes the newest."""
    if name is None:
        return max(db.find(_DEFAULT_CLASSES, None), key=lambda each: each.meta.created, default=None)
    key = INGRESS_CLASS.key("", name)
    return db.get(INGRESS_CLASSES, key) or (_ISTIO_CLASS if key == _ISTIO_CLASS.meta.key else None)


@query
def provider_of_class(db: Database, name: str | None) -> ProviderName | None:
    return found.provider if (found := class_named(db, name)) else None


@query
def ingresses_of(db: Database, provider: ProviderName) -> tuple[ObjectKey, ...]:
    """The oldest first."""
    ours = (meta for meta, name in db.find(_INGRESSES, None) if provider_of_class(db, name) is provider)
    return tuple(meta.key for meta in sorted(ours))


def members(db: Database, circle: HostGroup) -> list[Ingress]:
    """The oldest first."""
    return oldest_first(
        each
        for each in db.find(_BY_HOST, circle.host)
        if circle.namespace in ("", each.meta.namespace) and circle.name in ("", each.meta.name)
        if provider_of_class(db, each.class_name) is circle.provider
    )


def ingress_of(route: BalancerRoute) -> ObjectKey:
    return INGRESS.key(route.namespace, route.ingress)


def backend_service(db: Database, namespace: str, backend: IngressBackend) -> Service | None:
    return db.get(SERVICES, SERVICE.key(namespace, backend.service))


def backend_port(service: Service, backend: IngressBackend) -> ServicePort | None:
    return next((port for port in service.ports if backend.port in (port.number, port.name)), None)


def _route(
    db: Database, key: ObjectKey, host: str, path: PathMatch, backend: IngressBackend, refusal: str
) -> BalancerRoute:
    """Its pool has no servers. One that is refused keeps its place, so that its requests reach no other route."""
    service = backend_service(db, key.namespace, backend)
    port = service and backend_port(service, backend)
    if service and not refusal and (other := foreign_namespace(db, service.meta.key)):
        refusal = f"{service.meta.key} has an endpoint that belongs to the namespace {other}"
    pool = Pool(service.meta.name, service.host, port.number) if service and port and not refusal else None
    field = backend.path[:-1] if backend.path[-1] == "backend" else backend.path
    return BalancerRoute(host, path, pool, field, key.namespace, key.name, refusal)


def default_route(db: Database, ingress: Ingress) -> BalancerRoute | None:
    backend = ingress.default_backend
    return _route(db, ingress.meta.key, "", EVERY_PATH, backend, ingress.refusal) if backend else None


def _closer(closers: list[Ingress], ingress: Ingress) -> Ingress | None:
    """The Ingress whose restriction of the whole host covers this one. As ever, an older namespace loses nothing."""
    return next((each for each in closers if each.meta < ingress.meta or ingress.admits(each.meta.namespace)), None)


class LostPath(NamedTuple):
    """What is written at `field` of `loser` is left out. If `could_share`, it lacks only the winner's consent."""

    loser: ObjectKey
    field: FieldPath
    winner: ObjectKey
    could_share: bool = False


def _robbed(match: PathMatch, owners: dict[PathMatch, Ingress], lengths: set[int]) -> Iterator[Ingress]:
    """The owners of the paths that would lose requests to this one."""
    for length in sorted(lengths, reverse=True):
        for other in (PathMatch("segments", match.text[:length]), PathMatch("prefix", match.text[:length])):
            if other in owners and other.matches(match.text) and match.precedence < other.precedence:
                yield owners[other]


def settle_paths(ingresses: Iterable[Ingress], host: str) -> tuple[list[tuple[ObjectKey, IngressPath]], list[LostPath]]:
    """The paths that stand, in their order of precedence, and those that do not. `ingresses` has the oldest first."""
    owners: dict[PathMatch, Ingress] = {}
    lengths: set[int] = set()
    kept, losses = [], []
    fallback: Ingress | None = None  # Its default backend has what no path of this host takes.
    for ingress in ingresses:
        key = ingress.meta.key
        for path in (each for each in ingress.paths if each.host == host):
            match = path.match.escaped  # Or another spelling would get round the owner.
            if owner := owners.get(match):
                losses.append(LostPath(key, path.field, owner.meta.key))
            elif (owner := next(_robbed(match, owners, lengths), fallback)) and not owner.admits(key.namespace):
                losses.append(LostPath(key, path.field, owner.meta.key, could_share=True))
            else:
                owners[match] = ingress
                lengths.add(len(match.text))
                kept.append((key, path))
        fallback = fallback or (ingress if host and ingress.default_backend else None)
    return sorted(kept, key=lambda each: each[1].match.escaped.precedence), losses


class JoinedPaths(Value, frozen=True):
    """The routes are in their order of precedence. Their pools have no servers, so pod churn stops before this."""

    routes: tuple[BalancerRoute, ...]
    losses: tuple[LostPath, ...]


@query
def joined_paths(db: Database, circle: HostGroup) -> JoinedPaths:
    host, ingresses = circle.host, members(db, circle)
    closers = [each for each in ingresses if host in each.closed_hosts]
    refusals = {each.meta.key: each.refusal or (_closer(closers, each) or each).refusal for each in ingresses}
    kept, losses = settle_paths(ingresses, host)
    routes = [_route(db, key, host, path.match, path.backend, refusals[key]) for key, path in kept]
    is_covered = bool(routes) and routes[-1].path == EVERY_PATH
    if closers and not is_covered and all(refusals[each.meta.key] for each in ingresses if each.default_backend):
        key, field = closers[0].meta.key, closers[0].host_field(host)
        routes.append(BalancerRoute(host, EVERY_PATH, None, field, key.namespace, key.name, closers[0].refusal))
    return JoinedPaths(tuple(routes), tuple(losses))


def _with_servers(db: Database, provider: ProviderName, route: BalancerRoute) -> BalancerRoute:
    if (pool := whole_pool(db, route)) is None:
        return route
    servers = tuple(each for each in pool.servers if not policy_against(db, provider, each))
    return replace(route, pool=replace(pool, servers=servers))


def certificates(db: Database, ingress: Ingress) -> Iterator[Certificate]:
    for tls in ingress.tls:
        secret = db.get(SECRETS, SECRET.key(ingress.meta.namespace, tls.secret))
        if secret and not isinstance(secret.key_pair, str):
            yield Certificate(tls.hosts, tls.secret, secret.key_pair, tls.position)


@query
def ingress_balancer(db: Database, key: ObjectKey) -> Balancer | None:
    ingress = db.get(INGRESSES, key)
    if ingress is None or (provider := provider_of_class(db, ingress.class_name)) is None:
        return None
    routes = [
        _with_servers(db, provider, route)
        for host in ingress.hosts
        for route in joined_paths(db, HostGroup.of(key, provider, host)).routes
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
        fallback=default and _with_servers(db, provider, default),
        certificates=tuple(certificates(db, ingress)),
        refusal=ingress.refusal,
    )
