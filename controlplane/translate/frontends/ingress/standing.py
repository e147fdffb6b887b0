"""How Ingresses fare on the gateways that serve them, with or without a proxy connected."""

from collections.abc import Iterator

from controlplane.config.keys import ObjectKey
from controlplane.incremental import Database, query
from controlplane.model.names import most_specific_host
from controlplane.model.scope import Scope
from controlplane.translate.frontends.ingress.hosts import hosts_of, ingress_hosts, written_routes
from controlplane.translate.frontends.ingress.paths import ingress_of
from controlplane.translate.frontends.ingress.servers import SELECTOR, gateway_pods
from controlplane.translate.proxies.gateway.tables import Table, table_of
from controlplane.translate.registry.workloads import GatewayWorkload, gateway_workload
from controlplane.translate.routing.listeners import merged_listeners
from controlplane.translate.routing.route_tables import port_tables
from controlplane.translate.tables import INGRESSES, settings


@query
def ingress_sites(db: Database) -> frozenset[GatewayWorkload]:
    """With no pod in sight, the selector says what any that comes will be like."""
    return frozenset(
        [gateway_workload(db, pod) for pod in gateway_pods(db)] or [GatewayWorkload(settings(db).namespace, SELECTOR)]
    )


def plain_tables(db: Database, site: GatewayWorkload) -> Iterator[Table]:
    for socket in merged_listeners(db, site).sockets:
        if not socket.has_tls and socket.members[-1].is_ingress:
            yield from (table_of(db, each) for each in port_tables(Scope(site.namespace, is_gateway=True), socket, {}))


@query
def _served_hosts(db: Database) -> frozenset[str]:
    served: set[str] = set()
    for site in ingress_sites(db):
        plans = (plan for table in plain_tables(db, site) for plan in table.plans)
        served.update(plan.of_ingresses[1] for plan in plans if plan.of_ingresses)
        for socket in (each for each in merged_listeners(db, site).sockets if each.has_tls):
            is_ours = {claim.name: claim.member.is_ingress for claim in socket.claims}
            served.update(
                host for host in ingress_hosts(db) if is_ours.get(most_specific_host(host or "*", is_ours) or "")
            )
    return frozenset(served)


@query
def _routed_hosts(db: Database, key: ObjectKey) -> tuple[str, ...] | None:
    """Those on which it has a route. None if it asks for none."""
    ingress = db.get(INGRESSES, key)
    if ingress is None or not ingress.backends:
        return None
    return tuple(host for host in hosts_of(ingress) if key in map(ingress_of, written_routes(db, host)))


def is_shut_out(db: Database, key: ObjectKey) -> bool:
    """Whether others have all that it asks for."""
    hosts = _routed_hosts(db, key)
    return hosts is not None and _served_hosts(db).isdisjoint(hosts)
