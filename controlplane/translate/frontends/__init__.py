"""A front end for each API. It turns that API's objects into the routing input, and imports no other front end."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.keys import GroupKind, ObjectKey
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import HttpRule, RouteSet
from controlplane.incremental import Database
from controlplane.model.balancer import Balancer, ProviderName
from controlplane.model.value import Labels
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.tables import BY_KIND

Check = Callable[[Database, Any, Report], None]


class RouteKind:
    """A kind whose objects are route sets. As it stands, it is for one whose parser gives whole route sets."""

    # If not, no sidecar's compile reads the kind's table.
    serves_mesh = True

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

    def joined_rules(self, db: Database, host: str) -> Sequence[HttpRule]:
        """On implicit listeners: the rules of all the route sets that name a host, in order."""
        return ()


class FrontEnd:
    """All that the compiler asks of an API. A front end overrides the parts that its API has."""

    route_kinds: tuple[RouteKind, ...] = ()
    # The kinds whose objects are parsed to backend policies.
    policy_kinds: tuple[GroupKind, ...] = ()
    # The parents of its implicit listeners.
    implicit_parents: tuple[ObjectKey, ...] = ()
    checks: Mapping[GroupKind, tuple[Check, ...]] = {}

    def listeners(self, db: Database, namespace: str, labels: Labels) -> Iterable[GatewayListener]:
        """Those that a gateway pod is asked to open."""
        return ()

    def gateways(self, db: Database, parent: ObjectKey) -> Iterable[GatewayWorkload]:
        """The gateways that open a parent's listeners. With no such pod yet, one like those that will come."""
        return ()

    def balanced_by(self, db: Database, provider: ProviderName) -> Iterable[ObjectKey]:
        """The objects that a load balancer provider serves, the oldest first."""
        return ()

    def balancer(self, db: Database, key: ObjectKey) -> Balancer | None:
        """The load balancer of such an object, with no servers in its pools."""
        return None
