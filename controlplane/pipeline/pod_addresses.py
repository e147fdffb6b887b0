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
    imports = imports_by_pod_port(db, scope, egress).get(port, ())
    lists = [meshed_addresses(db, imported, port, with_http) for imported in imports]
    return pod_addresses_resource(port, is_http, list(itertools.chain(*lists)))


@query
def _lists_of(db: Database, scope: Scope, egress: EgressListener) -> list[tuple[int, bool, bool]]:
    """The `port`, `is_http` and `with_http` of each list that an egress listener needs.

    Where a listener always finds out that a client speaks HTTP, its list for TCP needs no HTTP servers.
    """
    routed, found = shared_ports(db, scope, egress), []
    for port in sorted(listed_ports(db, scope, egress)):
        if port in routed:
            found.append((port, True, True))
        found.append((port, False, port not in ports_awaiting_http(db, scope, egress)))
    return found


@query
def pod_addresses(db: Database, scope: Scope, listeners: tuple[EgressListener, ...]) -> Layer:
    """The ECDS resources that list pods. A port's own egress listener comes after the catch-all, and wins."""
    return Layer(
        _on_port(db, scope, egress, port, is_http, with_http)
        for egress in listeners
        for port, is_http, with_http in _lists_of(db, scope, egress)
    )
