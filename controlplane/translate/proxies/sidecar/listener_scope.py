"""Which sidecars have the same listeners, and the same domains in their route tables."""

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EVERYTHING, EgressListener
from controlplane.incremental import Database, query
from controlplane.model.proxy import Scope
from controlplane.translate.proxies.narrowing import differing_hosts, for_routes, wider_scopes
from controlplane.translate.proxies.sidecar.egress_scope import EgressScope
from controlplane.translate.proxies.sidecar.outbound_hosts import shared_ports_of
from controlplane.translate.proxies.sidecar.outbound_listeners import service_claims
from controlplane.translate.registry.services import resolve, service_at
from controlplane.translate.routing.mesh import ranked_route_sets


@query
def _outside_routes(db: Database, scope: Scope, listeners: tuple[EgressListener, ...], host: str) -> object:
    """All that a host adds to a sidecar, but for its HTTP routes and its clusters."""
    service, route_sets = service_at(db, scope, host), set()
    # Rules give an ExternalName a virtual host of their own only on port 80, if it has none there.
    ports = (shared_ports_of(db, EgressScope(scope, egress), host) for egress in listeners)
    if service is None or (service.external_name and not all(80 in own for own in ports)):
        route_sets = {routes.meta.key for routes in ranked_route_sets(db, scope.namespace, host).winners}
    claims = [service_claims(db, EgressScope(scope, egress), host) for egress in listeners] if service else []
    return service, resolve(db, scope, host), claims, route_sets


@query
def listener_scope(db: Database, scope: Scope, listeners: tuple[EgressListener, ...], policy: OutboundPolicy) -> Scope:
    """The widest scope that has those of this one. A Sidecar that imports less than all leaves little to share."""

    def has_the_same(wider: Scope, host: str) -> bool:
        own, theirs = (_outside_routes(db, for_routes(db, seen, host), listeners, host) for seen in (scope, wider))
        return own == theirs

    if not policy.via and all(egress.imports == EVERYTHING for egress in listeners):
        for wider in wider_scopes(scope):
            if all(has_the_same(wider, host) for host in differing_hosts(db, scope, wider, True)):
                return wider
    return scope
