"""Whose an Ingress is, and how the paths of the Ingresses that name one host are joined.

The longest path wins, but takes nothing from an older Ingress of another namespace.
"""

from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import FieldPath
from controlplane.config.keys import INGRESS, INGRESS_CLASS, SERVICE, ObjectKey
from controlplane.config.kubernetes.ingress import Ingress, IngressBackend, IngressClass, IngressPath
from controlplane.config.meta import Meta, oldest_first
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import BalancerRoute, PathMatch, Pool, ProviderName
from controlplane.model.value import Value
from controlplane.translate.registry.pools import foreign_namespace
from controlplane.translate.registry.services import port_named
from controlplane.translate.tables import INGRESS_CLASSES, INGRESSES, SERVICES

_DEFAULT_CLASSES = Index(INGRESS_CLASSES, lambda found: [(None, found)] if found.is_default else [])
_INGRESSES = Index[None, tuple[Meta, str | None]](INGRESSES, lambda row: [(None, (row.meta, row.class_name))])
_BY_HOST = Index[str, Ingress](INGRESSES, lambda ingress: [(host, ingress) for host in ingress.hosts])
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
        """A name leads to one address only, which must know all its paths. Paths with no host need no joining."""
        if provider is ProviderName.GATEWAY:
            return cls(provider, host)
        return cls(provider, host, key.namespace, "" if host else key.name)


def class_named(db: Database, name: str | None) -> IngressClass | None:
    """Of several defaults, Kubernetes takes the newest."""
    if name is None:
        return max(db.find(_DEFAULT_CLASSES, None), key=lambda found: found.meta.created, default=None)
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


def members(db: Database, group: HostGroup) -> list[Ingress]:
    """The oldest first."""
    return oldest_first(
        ingress
        for ingress in db.find(_BY_HOST, group.host)
        if group.namespace in ("", ingress.meta.namespace) and group.name in ("", ingress.meta.name)
        if provider_of_class(db, ingress.class_name) is group.provider
    )


def ingress_of(route: BalancerRoute) -> ObjectKey:
    return INGRESS.key(route.namespace, route.owner)


def _route(
    db: Database, key: ObjectKey, host: str, path: PathMatch, backend: IngressBackend, refusal: str
) -> BalancerRoute:
    """Its pool has no servers. One that is refused keeps its place, so that its requests reach no other route."""
    service = db.get(SERVICES, SERVICE.key(key.namespace, backend.service))
    port = service and port_named(service, backend.port)
    if service and not refusal and (other := foreign_namespace(db, service.meta.key)):
        refusal = f"{service.meta.key} has an endpoint that belongs to the namespace {other}"
    pool = Pool(service.meta.name, service.host, port.number) if service and port and not refusal else None
    field = backend.path[:-1] if backend.path[-1] == "backend" else backend.path
    return BalancerRoute(host, path, pool, field, key.namespace, key.name, refusal)


def default_route(db: Database, ingress: Ingress) -> BalancerRoute | None:
    backend = ingress.default_backend
    return _route(db, ingress.meta.key, "", EVERY_PATH, backend, ingress.refusal) if backend else None


def _restricted_by(restricting: list[Ingress], ingress: Ingress) -> Ingress | None:
    """The Ingress whose restriction of the whole host covers this one. As ever, an older namespace loses nothing."""
    covering = (other for other in restricting if other.meta < ingress.meta or ingress.admits(other.meta.namespace))
    return next(covering, None)


class LostPath(NamedTuple):
    """What is written at `field` of `loser` is left out. If `could_share`, it lacks only the winner's consent."""

    loser: ObjectKey
    field: FieldPath
    winner: ObjectKey
    could_share: bool = False


def _displaced(match: PathMatch, owners: dict[PathMatch, Ingress], lengths: set[int]) -> Iterator[Ingress]:
    """The owners of the paths that would lose requests to this one."""
    for length in sorted(lengths, reverse=True):
        for other in (PathMatch("segments", match.text[:length]), PathMatch("prefix", match.text[:length])):
            if other in owners and other.matches(match.text) and match.precedence < other.precedence:
                yield owners[other]


def _settle_paths(ingresses: list[Ingress], host: str) -> tuple[list[tuple[ObjectKey, IngressPath]], list[LostPath]]:
    """The paths that stand, in their order of precedence, and those that do not. `ingresses` has the oldest first."""
    owners: dict[PathMatch, Ingress] = {}
    lengths: set[int] = set()
    kept, losses = [], []
    fallback: Ingress | None = None  # Its default backend has what no path of this host takes.
    for ingress in ingresses:
        key = ingress.meta.key
        for path in (path for path in ingress.paths if path.host == host):
            match = path.match.escaped  # Or another spelling would get round the owner.
            if owner := owners.get(match):
                losses.append(LostPath(key, path.field, owner.meta.key))
            elif (owner := next(_displaced(match, owners, lengths), fallback)) and not owner.admits(key.namespace):
                losses.append(LostPath(key, path.field, owner.meta.key, could_share=True))
            else:
                owners[match] = ingress
                lengths.add(len(match.text))
                kept.append((key, path))
        fallback = fallback or (ingress if host and ingress.default_backend else None)
    return sorted(kept, key=lambda pair: pair[1].match.escaped.precedence), losses


class JoinedPaths(Value, frozen=True):
    """The routes are in their order of precedence. Their pools have no servers, so pod churn stops before this."""

    routes: tuple[BalancerRoute, ...]
    losses: tuple[LostPath, ...]


@query
def joined_paths(db: Database, group: HostGroup) -> JoinedPaths:
    host, ingresses = group.host, members(db, group)
    restricting = [ingress for ingress in ingresses if host in ingress.closed_hosts]
    refusals = {
        ingress.meta.key: ingress.refusal or (_restricted_by(restricting, ingress) or ingress).refusal
        for ingress in ingresses
    }
    kept, losses = _settle_paths(ingresses, host)
    routes = [_route(db, key, host, path.match, path.backend, refusals[key]) for key, path in kept]
    is_covered = bool(routes) and routes[-1].path == EVERY_PATH
    has_open_default = any(ingress.default_backend and not refusals[ingress.meta.key] for ingress in ingresses)
    if restricting and not is_covered and not has_open_default:
        key, field = restricting[0].meta.key, restricting[0].host_field(host)
        routes.append(BalancerRoute(host, EVERY_PATH, None, field, key.namespace, key.name, restricting[0].refusal))
    return JoinedPaths(tuple(routes), tuple(losses))
