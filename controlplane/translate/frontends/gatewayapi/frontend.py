"""The Gateway API's objects as the routing input."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from controlplane.config.gatewayapi.route import ROUTE_KINDS, Route
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Visibility
from controlplane.config.routing.backend_policy import ClientTls, TlsClient
from controlplane.config.routing.listener import GatewayListener
from controlplane.config.routing.route_set import MatchContext, ParentRef, RouteSet
from controlplane.incremental import Database
from controlplane.model.value import Labels
from controlplane.translate.frontends import FrontEnd, RouteKind
from controlplane.translate.frontends.gatewayapi import backend_tls, proxies
from controlplane.translate.frontends.gatewayapi.backends import resolved
from controlplane.translate.frontends.gatewayapi.classes import gateway_behind, our_gateway
from controlplane.translate.frontends.gatewayapi.listeners import gateway_listeners
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.tables import SERVICES


def service_ports(db: Database, ref: ParentRef) -> list[int]:
    """Those that a reference to a Service is for. 0 is all."""
    if (service := db.get(SERVICES, ref.parent)) is None:
        return []
    return (
        [port.number for port in service.ports if ref.names(port.name, port.number)] if ref.section or ref.port else [0]
    )


class _Routes(RouteKind):
    has_parent_refs = True

    def route_set(self, row: Route) -> RouteSet:
        return row.route_set

    def on_gateway(self, db: Database, key: ObjectKey) -> RouteSet | None:
        return resolved(db, route, True) if (route := db.get(self.table, key)) else None

    def visibility_for(self, route_set: RouteSet, host: str) -> Visibility:
        """A route in another namespace than its Service is a consumer's, and is for that namespace's callers alone."""
        namespace = route_set.meta.namespace
        is_consumers = any(ref.host == host and ref.parent.namespace != namespace for ref in route_set.parent_refs)
        return Visibility(frozenset({namespace}) if is_consumers else None)

    def for_host(self, db: Database, route_set: RouteSet, host: str) -> RouteSet:
        route = db.get(self.table, route_set.meta.key)
        refs = tuple(ref for ref in route_set.parent_refs if ref.host == host)
        ports = {port for ref in refs for port in service_ports(db, ref)}
        if route is None or not ports:
            return replace(route_set, http=(), tcp=(), tls=())
        routes, contexts = resolved(db, route, False), [MatchContext(port) for port in ({0} & ports or sorted(ports))]
        http, tcp, tls = (
            [
                replace(rule, matches=tuple(replace(own, context=at) for own in rule.matches for at in contexts))
                for rule in rules
            ]
            for rules in (routes.http, routes.tcp, routes.tls)
        )
        return replace(
            routes,
            hosts=(host,),
            host_fields=(refs[0].path,),
            visibility=self.visibility_for(route_set, host),
            http=tuple(http),
            tcp=tuple(tcp),
            tls=tuple(tls),
            parent_refs=refs,
        )


class GatewayApiFrontEnd(FrontEnd):
    route_kinds = tuple(map(_Routes, ROUTE_KINDS))

    def listeners(self, db: Database, namespace: str, labels: Labels) -> Iterator[GatewayListener]:
        for key in proxies.gateways_served_by(db, namespace, labels):
            yield from gateway_listeners(db, key)

    def gateways(self, db: Database, parent: ObjectKey) -> Iterable[GatewayWorkload]:
        key = gateway_behind(db, parent)
        return proxies.workloads_of(db, gateway) if key and (gateway := our_gateway(db, key)) else ()

    def backend_tls(self, db: Database, host: str) -> dict[int, ClientTls]:
        return backend_tls.backend_tls(db, host)

    def tls_client(self, db: Database, parent: ObjectKey) -> TlsClient | None:
        return backend_tls.tls_client(db, parent)
