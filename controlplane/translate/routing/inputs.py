"""Joins the front ends. Everything above reads route sets, listeners and backend policies through this."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from controlplane.config.diagnostics import FieldPath, FieldRef
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.config.meta import Meta, Visibility, oldest_first
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import MESH, HttpRule, RouteSet
from controlplane.incremental import Database, Index, query
from controlplane.model.value import Labels, Value
from controlplane.translate.frontends import BalancedKind, FrontEnd, RouteKind
from controlplane.translate.frontends.ingress.frontend import IngressFrontEnd
from controlplane.translate.frontends.istio import IstioFrontEnd
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.tables import BY_KIND

FRONT_ENDS: tuple[FrontEnd, ...] = (IstioFrontEnd(), IngressFrontEnd())
ROUTE_KINDS = {kind.kind: kind for front_end in FRONT_ENDS for kind in front_end.route_kinds}
BALANCED_KINDS = {name: kind for name, kind in ROUTE_KINDS.items() if isinstance(kind, BalancedKind)}

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")
A = TypeVar("A", RouteSet, "Attachment")


class JoinedIndex(Generic[K, R]):
    """One index over the tables of several kinds."""

    def __init__(self, indexes: Iterable[Index[K, R]]) -> None:
        self._indexes = tuple(indexes)

    def find(self, db: Database, key: K) -> list[R]:
        return [found for index in self._indexes for found in db.find(index, key)]


def route_index(
    entries: Callable[[RouteSet], Iterable[tuple[K, R]]], for_mesh: bool = False, using: type[Index[Any, Any]] = Index
) -> JoinedIndex[K, R]:
    """Files every route set, or `for_mesh` those that sidecars obey."""

    def index(kind: RouteKind) -> Index[K, R]:
        def filed(row: object) -> Iterable[tuple[K, R]]:
            route_set = kind.route_set(row)
            return entries(route_set) if not for_mesh or MESH in route_set.parents else ()

        return using(kind.table, filed)

    return JoinedIndex(index(kind) for kind in ROUTE_KINDS.values() if kind.serves_mesh or not for_mesh)


def policy_index(
    entries: Callable[[BackendPolicy], Iterable[tuple[K, R]]], using: type[Index[Any, Any]] = Index
) -> JoinedIndex[K, R]:
    filed: Callable[[Any], Iterable[tuple[K, R]]] = entries
    return JoinedIndex(using(BY_KIND[kind], filed) for front_end in FRONT_ENDS for kind in front_end.policy_kinds)


class Attachment(Value, frozen=True):
    """A route set without its rules, so that editing those does not make the hosts of a gateway compete again."""

    meta: Meta
    visibility: Visibility
    hosts: tuple[str, ...]
    host_fields: tuple[FieldPath, ...]
    has_http_rules: bool

    def host_source(self, host: str) -> FieldRef:
        """Where it names the host, or else the first of its hosts."""
        return FieldRef(self.meta.key, self.host_fields[self.hosts.index(host) if host in self.hosts else 0])


def _attachments(routes: RouteSet) -> list[tuple[ObjectKey, Attachment]]:
    attachment = Attachment(routes.meta, routes.visibility, routes.hosts, routes.host_fields, bool(routes.http))
    return [(parent, attachment) for parent in routes.parents if parent != MESH]


_BY_PARENT = route_index(_attachments)
_BY_DESTINATION = route_index(lambda routes: [(to.host, routes) for to in routes.destinations()])
_DESTINATIONS = route_index(lambda routes: [(to.host, True) for to in routes.destinations()])
_BY_BACKEND_REF = route_index(lambda routes: [(ref.service, routes.meta.key) for ref in routes.backend_refs])


def route_set_at(db: Database, key: ObjectKey) -> RouteSet | None:
    kind = ROUTE_KINDS.get(key.group_kind)
    row = db.get(kind.table, key) if kind else None
    return kind.route_set(row) if kind and row else None


def http_rules(db: Database, route_set: RouteSet) -> Sequence[HttpRule]:
    return ROUTE_KINDS[route_set.meta.key.group_kind].http_rules(db, route_set)


def http_rules_at(db: Database, key: ObjectKey, joined_host: str) -> Sequence[HttpRule]:
    """For a joined host the object is not read, so that an edit to one of its hosts recompiles no other."""
    if joined_host:
        return ROUTE_KINDS[key.group_kind].joined_rules(db, joined_host)
    route_set = route_set_at(db, key)
    return http_rules(db, route_set) if route_set else ()


def is_ours(db: Database, key: ObjectKey) -> bool:
    return ROUTE_KINDS[key.group_kind].is_ours(db, key)


def exported_to(namespace: str, route_sets: Iterable[A]) -> list[A]:
    """In order of precedence: private ones, those exported by name, then public ones. The oldest first within each."""

    def rank(routes: A) -> tuple[int, Meta]:
        return 2 if routes.visibility.namespaces is None else routes.meta.namespace != namespace, routes.meta

    return sorted((routes for routes in route_sets if routes.visibility.includes(namespace)), key=rank)


def attached_to(db: Database, parent: ObjectKey, namespace: str = "") -> list[Attachment]:
    """The route sets that a gateway in the namespace serves for a parent, in order of precedence."""
    return [found for found in exported_to(namespace, _BY_PARENT.find(db, parent)) if is_ours(db, found.meta.key)]


def route_sets_to(db: Database, host: str) -> list[RouteSet]:
    """Those that have the host as a destination."""
    return _BY_DESTINATION.find(db, host)


def is_routed_to(db: Database, service: Service, on_gateway: bool) -> bool:
    referring = _BY_BACKEND_REF.find(db, service.meta.key) if on_gateway else []
    return bool(_DESTINATIONS.find(db, service.host)) or any(is_ours(db, key) for key in referring)


def listeners_for(db: Database, namespace: str, labels: Labels) -> list[GatewayListener]:
    """All that a gateway pod is asked to open, the oldest first."""
    return oldest_first(listener for front_end in FRONT_ENDS for listener in front_end.listeners(db, namespace, labels))


@query
def gateways_of(db: Database, parent: ObjectKey) -> frozenset[GatewayWorkload]:
    return frozenset(workload for front_end in FRONT_ENDS for workload in front_end.gateways(db, parent))


@query
def implicit_gateways(db: Database) -> frozenset[GatewayWorkload]:
    """The gateways that open implicit listeners for some route set."""
    parents = (kind.parent for kind in BALANCED_KINDS.values() if attached_to(db, kind.parent))
    return frozenset(workload for parent in parents for workload in gateways_of(db, parent))
