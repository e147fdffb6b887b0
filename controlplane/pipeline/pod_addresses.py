"""For each port, the addresses of the pods that take mutual TLS on it, joined from a list for each namespace."""

import itertools

from controlplane.config.istio.sidecar import EgressListener
from controlplane.incremental import Database, query
from controlplane.model.scope import Scope
from controlplane.render.filters.pod_addresses import pod_addresses_resource
from controlplane.translate.proxies.sidecar.outbound_hosts import shared_ports
from controlplane.translate.proxies.sidecar.outbound_listeners import ports_awaiting_http
from controlplane.translate.proxies.sidecar.pod_addresses import imports_by_pod_port, listed_ports, meshed_addresses
from controlplane.xds.resources import Layer, Resource


@query
def _on_port(db: Database, scope: Scope, egress: EgressListener, port: int, is_http: bool, with_http: bool) -> Resource:
    lists = [
        meshed_addresses(db, part, port, with_http) for part in imports_by_pod_port(db, scope, egress).get(port, ())
    ]
    return pod_addresses_resource(port, is_http, list(itertools.chain(*lists)))


@query
def _lists_of(db: Database, scope: Scope, egress: EgressListener) -> list[tuple[int, bool, bool]]:
    """Where a listener always finds out that a client speaks HTTP, its list for TCP needs no HTTP servers."""
    routed, found = shared_ports(db, scope, egress), []
    for port in sorted(listed_ports(db, scope, egress)):
        found += [(port, True, True)] if port in routed else []
        found.append((port, False, port not in ports_awaiting_http(db, scope, egress)))
    return found


@query
def pod_addresses(db: Database, scope: Scope, listeners: tuple[EgressListener, ...]) -> Layer:
    """As with route tables, a port's own listener comes later than the one for every port, and wins."""
    return Layer(_on_port(db, scope, egress, *each) for egress in listeners for each in _lists_of(db, scope, egress))
