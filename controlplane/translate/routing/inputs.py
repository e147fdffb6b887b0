"""Joins the front ends. Everything above reads route sets, listeners and backend policies through this."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from controlplane.config.diagnostics import FieldPath, FieldRef
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.config.meta import HasMeta, Meta, Visibility, oldest_first
from controlplane.config.routing.backend_policy import BackendPolicy, ClientTls, TlsClient
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import MESH, HttpRule, ParentRef, RouteSet
from controlplane.incremental import Database, Index, NestedIndex, query
from controlplane.model.names import host_index_keys, overlap_keys
from controlplane.model.value import Labels, Value
from controlplane.translate.frontends import BalancedKind, FrontEnd
from controlplane.translate.frontends.gatewayapi.frontend import GatewayApiFrontEnd
from controlplane.translate.frontends.ingress.frontend import IngressFrontEnd
from controlplane.translate.frontends.istio import IstioFrontEnd
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.tables import BY_KIND

FRONT_ENDS: tuple[FrontEnd, ...] = (IstioFrontEnd(), IngressFrontEnd(), GatewayApiFrontEnd())
ROUTE_KINDS = {kind.kind: kind for front_end in FRONT_ENDS for kind in front_end.route_kinds}
BALANCED_KINDS = {name: kind for name, kind in ROUTE_KINDS.items() if isinstance(kind, BalancedKind)}

K = TypeVar("K", bound=Hashable)
M = TypeVar("M", bound=Hashable)
R = TypeVar("R")
A = TypeVar("A", RouteSet, "Attachment")


class JoinedIndex(Generic[K, R]):
    """One index over the tables of several kinds."""

    def __init__(self, indexes: Iterable[Index[K, R]]) -> None:
        self._indexes = tuple(indexes)

    def find(self, db: Database, key: K) -> list[R]:
        return [found for index in self._indexes for found in db.find(index, key)]


def _route_set_of(row: HasMeta) -> RouteSet:
    return row if isinstance(row, RouteSet) else ROUTE_KINDS[row.meta.key.group_kind].route_set(row)


def route_index(
    entries: Callable[[RouteSet], Iterable[tuple[K, R]]], for_mesh: bool = False, using: type[Index[Any, Any]] = Index
) -> JoinedIndex[K, R]:
    """Files every route set, or `for_mesh` those that sidecars obey."""

    def filed(row: Any) -> Iterable[tuple[K, R]]:
        route_set = _route_set_of(row)
        return entries(route_set) if not for_mesh or MESH in route_set.parents else ()

    return JoinedIndex(
        [using([kind.table for kind in ROUTE_KINDS.values() if kind.serves_mesh or not for_mesh], filed)]
    )


def precedence_index(entries: Callable[[RouteSet], Iterable[tuple[tuple[K, M], R]]]) -> NestedIndex[K, M, R]:
    """Files the route sets that have `parent_refs`."""
    tables = [kind.table for kind in ROUTE_KINDS.values() if kind.has_parent_refs]
    return NestedIndex(tables, lambda row: entries(_route_set_of(row)))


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
    parent_refs: tuple[ParentRef, ...] = ()

    @classmethod
    def of(cls, routes: RouteSet) -> "Attachment":
        hosts, fields = routes.hosts, routes.host_fields
        return cls(routes.meta, routes.visibility, hosts, fields, bool(routes.http), routes.parent_refs)

    def host_source(self, host: str) -> FieldRef:
        """Where it names the host, or else the first of its hosts."""
        return FieldRef(self.meta.key, self.host_fields[self.hosts.index(host) if host in self.hosts else 0])


def _attachments(routes: RouteSet) -> list[tuple[ObjectKey, Attachment]]:
    if routes.parents == (MESH,):
        return []
    attachment = Attachment.of(routes)
    return [(parent, attachment) for parent in routes.parents if parent != MESH]


def _attachments_by_host(routes: RouteSet) -> list[tuple[tuple[ObjectKey, str], Attachment]]:
    filed = _attachments(routes)
    return [((parent, key), own) for parent, own in filed for host in own.hosts for key in host_index_keys(host)]


_BY_PARENT = route_index(_attachments)
_BY_PARENT_AND_HOST = route_index(_attachments_by_host)
_BY_DESTINATION = route_index(lambda routes: [(to.host, routes.meta.key) for to in routes.destinations()])
_BY_SUBSET = route_index(
    lambda routes: [((to.host, to.subset), routes.meta.key) for to in routes.destinations() if to.weight]
)
_BY_BACKEND_REF = route_index(lambda routes: [(ref.service, routes.meta.key) for ref in routes.backend_refs])
_GRPC_BACKENDS = precedence_index(
    lambda routes: [((to.host, True), None) for rule in routes.http if rule.is_grpc for to in routes.destinations()]
)


def route_set_at(db: Database, key: ObjectKey) -> RouteSet | None:
    kind = ROUTE_KINDS.get(key.group_kind)
    row = db.get(kind.table, key) if kind else None
    return kind.route_set(row) if kind and row else None


@query
def gateway_route_set(db: Database, key: ObjectKey) -> RouteSet | None:
    return ROUTE_KINDS[key.group_kind].on_gateway(db, key)


def is_for_namespace(route_set: RouteSet, host: str, namespace: str) -> bool:
    return ROUTE_KINDS[route_set.meta.key.group_kind].visibility_for(route_set, host).includes(namespace)


def route_set_for(db: Database, route_set: RouteSet, host: str) -> RouteSet:
    """As sidecars have it for one host."""
    return ROUTE_KINDS[route_set.meta.key.group_kind].for_host(db, route_set, host)


def http_rules(db: Database, route_set: RouteSet) -> Sequence[HttpRule]:
    return ROUTE_KINDS[route_set.meta.key.group_kind].http_rules(db, route_set)


class JoinedHost(NamedTuple):
    """A host on implicit listeners. `key` is that of any route set that names it."""

    key: ObjectKey
    host: str


# HTTP rules that are compiled together: a part of a route set, or all that are joined for a host.
RuleGroup = RouteSet | JoinedHost


def parts_of(route_set: RouteSet) -> Sequence[RouteSet]:
    return ROUTE_KINDS[route_set.meta.key.group_kind].parts(route_set)


@query
def rule_groups(db: Database, key: ObjectKey, joined_host: str) -> Sequence[RuleGroup]:
    """For a joined host the object is not read, so that an edit to one of its hosts recompiles no other."""
    if joined_host:
        return (JoinedHost(key, joined_host),)
    route_set = route_set_at(db, key)
    return parts_of(route_set) if route_set else ()


def rules_in(db: Database, group: RuleGroup) -> Sequence[HttpRule]:
    if isinstance(group, JoinedHost):
        return ROUTE_KINDS[group.key.group_kind].joined_rules(db, group.host)
    return http_rules(db, group)


def is_ours(db: Database, key: ObjectKey) -> bool:
    return ROUTE_KINDS[key.group_kind].is_ours(db, key)


def exported_to(namespace: str, route_sets: Iterable[A]) -> list[A]:
    """In order of precedence: private ones, those exported by name, then public ones. The oldest first within each."""

    def rank(routes: A) -> tuple[int, Meta]:
        return 2 if routes.visibility.namespaces is None else routes.meta.namespace != namespace, routes.meta

    return sorted((routes for routes in route_sets if routes.visibility.includes(namespace)), key=rank)


def _served(db: Database, namespace: str, attachments: Iterable[Attachment]) -> list[Attachment]:
    return [found for found in exported_to(namespace, attachments) if is_ours(db, found.meta.key)]


def attached_to(db: Database, parent: ObjectKey) -> list[Attachment]:
    """The route sets that every gateway serves for a parent, in order of precedence."""
    return _served(db, "", _BY_PARENT.find(db, parent))


def attached_near(db: Database, listener: GatewayListener, namespace: str) -> list[Attachment]:
    """Those that a gateway in the namespace serves, and whose hosts may overlap the listener's."""
    keys = dict.fromkeys(key for host in listener.hosts for key in overlap_keys(host.pattern))
    filed = (found for key in keys for found in _BY_PARENT_AND_HOST.find(db, (listener.parent, key)))
    return _served(db, namespace, {found.meta.key: found for found in filed}.values())


def route_sets_to(db: Database, host: str) -> list[RouteSet]:
    """Those that have the host as a destination."""
    return [route_set for key in _BY_DESTINATION.find(db, host) if (route_set := route_set_at(db, key))]


def senders_to(db: Database, host: str, subset: str) -> list[ObjectKey]:
    """The route sets that give the subset a share of some traffic."""
    return _BY_SUBSET.find(db, (host, subset))


def is_routed_to(db: Database, service: Service, on_gateway: bool) -> bool:
    referring = _BY_BACKEND_REF.find(db, service.meta.key) if on_gateway else []
    return bool(_BY_DESTINATION.find(db, service.host)) or any(is_ours(db, key) for key in referring)


def is_grpc_backend(db: Database, host: str) -> bool:
    return bool(db.members(_GRPC_BACKENDS, host))


def backend_tls(db: Database, host: str) -> dict[int, ClientTls]:
    return {port: tls for front_end in FRONT_ENDS for port, tls in front_end.backend_tls(db, host).items()}


def tls_client(db: Database, parent: ObjectKey) -> TlsClient | None:
    return next(filter(None, (front_end.tls_client(db, parent) for front_end in FRONT_ENDS)), None)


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
