"""A front end for each API. It turns that API's objects into the routing input, and imports no other front end."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from controlplane.config.diagnostics import Diagnostic, FieldPath, Report
from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.config.kubernetes.reported import Reported
from controlplane.config.meta import Visibility
from controlplane.config.routing.backend_policy import ClientTls, TlsClient
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import HttpRule, RouteSet
from controlplane.incremental import Database
from controlplane.model.balancer import Balancer, BalancerRoute, ProviderName
from controlplane.model.value import Labels
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.tables import BY_KIND

Check = Callable[[Database, Any, Report], None]


class RouteKind:
    """A kind whose objects are route sets. As it stands, it is for one whose parser gives whole route sets."""

    # If not, no sidecar's compile reads the kind's table.
    serves_mesh = True
    has_parent_refs = False

    def __init__(self, kind: GroupKind) -> None:
        self.kind = kind
        self.table = BY_KIND[kind]

    def route_set(self, row: Any) -> RouteSet:
        """What the object says by itself. Indexes are built from this."""
        route_set: RouteSet = row
        return route_set

    def is_ours(self, db: Database, key: ObjectKey) -> bool:
        """False for an object that is meant for another controller. It is asked only of those for gateways."""
        return True

    def http_rules(self, db: Database, route_set: RouteSet) -> Sequence[HttpRule]:
        """The rules in force, in order, with references followed."""
        return route_set.http

    def visibility_for(self, route_set: RouteSet, host: str) -> Visibility:
        """That of `for_host`, which need not then be asked for the route sets of every other namespace."""
        return route_set.visibility

    def for_host(self, db: Database, route_set: RouteSet, host: str) -> RouteSet:
        """The route set as sidecars have it for one host."""
        return route_set

    def on_gateway(self, db: Database, key: ObjectKey) -> RouteSet | None:
        """The route set as gateways have it."""
        row = db.get(self.table, key)
        return self.route_set(row) if row else None

    def parts(self, route_set: RouteSet) -> Sequence[RouteSet]:
        """The route set in pieces, such that an edit to an object that it refers to changes the rules of few."""
        return (route_set,)

    def joined_rules(self, db: Database, host: str) -> Sequence[HttpRule]:
        """On implicit listeners: the rules of all the route sets that name a host, in order."""
        return ()


class BalancedObject(NamedTuple):
    """An object with a load balancer. One with no `provider` has been ours, and its status has yet to be cleared."""

    provider: ProviderName | None
    reported: Reported


class BalancedKind(RouteKind, abc.ABC):
    """A kind whose objects each choose a provider. The ingress gateway serves them on `parent`'s implicit listeners."""

    serves_mesh = False
    parent: ObjectKey

    @abc.abstractmethod
    def objects(self, db: Database) -> dict[ObjectKey, BalancedObject]: ...

    @abc.abstractmethod
    def balanced_by(self, db: Database, provider: ProviderName) -> Iterable[ObjectKey]:
        """The objects that a provider serves, the oldest first."""

    @abc.abstractmethod
    def balancer(self, db: Database, key: ObjectKey) -> Balancer | None:
        """An object's load balancer, with no servers in its pools."""

    @abc.abstractmethod
    def rule_of(self, route: BalancerRoute) -> HttpRule: ...

    @abc.abstractmethod
    def joined_with(self, db: Database, key: ObjectKey, provider: ProviderName, host: str) -> list[ObjectKey]:
        """The objects whose paths for a host are joined with this one's, the oldest first."""

    @abc.abstractmethod
    def fields_for(self, row: Any, host: str, path: str) -> set[FieldPath]:
        """Where an object asks for a request, whether or not it gets it."""

    @abc.abstractmethod
    def is_istios_too(self, db: Database, key: ObjectKey) -> bool:
        """Whether istiod takes the object for its own."""

    @abc.abstractmethod
    def problems(self, db: Database, row: Any) -> tuple[Diagnostic, ...]:
        """What the parser found. It counts only if the object is ours."""

    @abc.abstractmethod
    def missing_class(self, db: Database, row: Any) -> str:
        """Names the class that would say whose the object is, if that does not exist."""


class FrontEnd:
    """All that the compiler asks of an API. A front end overrides the parts that its API has."""

    route_kinds: tuple[RouteKind, ...] = ()
    # The kinds whose objects are parsed to backend policies.
    policy_kinds: tuple[GroupKind, ...] = ()
    checks: Mapping[GroupKind, tuple[Check, ...]] = {}

    def listeners(self, db: Database, namespace: str, labels: Labels) -> Iterable[GatewayListener]:
        """Those that a gateway pod is asked to open."""
        return ()

    def gateways(self, db: Database, parent: ObjectKey) -> Iterable[GatewayWorkload]:
        """The gateways that open a parent's listeners. With no such pod yet, one like those that will come."""
        return ()

    def backend_tls(self, db: Database, host: str) -> Mapping[int, ClientTls]:
        """The TLS that a Service asks gateways to originate, by port. Under 0 is that for every other port."""
        return {}

    def tls_client(self, db: Database, parent: ObjectKey) -> TlsClient | None:
        """None unless the parent's rules originate such TLS."""
        return None
