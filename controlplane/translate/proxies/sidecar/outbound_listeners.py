"""The listeners that take a sidecar's outbound connections, from the addresses and ports that each Service claims."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.destination import OutboundPolicy
from controlplane.config.istio.sidecar import EgressListener
from controlplane.config.kubernetes.service import Protocol, Service, ServicePort
from controlplane.config.meta import Meta
from controlplane.config.routing.route_set import MESH, Destination
from controlplane.incremental import Database, query
from controlplane.model import names
from controlplane.model.cluster import Cluster, DiscoveryType, HttpVersion, MeshTls
from controlplane.model.listener import (
    DETECTION_TIMEOUT,
    DetectedProtocol,
    FilterChain,
    HttpProxy,
    Listener,
    ListenerRole,
    TcpProxy,
    any_address,
    sidecar_listener_name,
)
from controlplane.model.proxy import Scope
from controlplane.model.value import Value
from controlplane.ports import OUTBOUND_CAPTURE, PROXY_OWN
from controlplane.translate.proxies.routes import ConnectionRoute, connection_routes, tcp_proxy
from controlplane.translate.proxies.sidecar.egress_scope import (
    EgressScope,
    NamespaceImport,
    hosts_of,
    namespace_imports,
)
from controlplane.translate.proxies.sidecar.outbound_hosts import shared_ports
from controlplane.translate.proxies.sidecar.pod_addresses import listed_ports
from controlplane.translate.proxies.sidecar.protocol_detection import expects_http
from controlplane.translate.registry.endpoints import backends, pod_targets
from controlplane.translate.registry.services import address_owner, own_addresses, resolve, service_at
from controlplane.translate.routing.mesh import select_connection_rules
from controlplane.translate.routing.selection import RouteContext

_Routes = dict[tuple[str, str], TcpProxy]  # By subnet and SNI.
_PASSTHROUGH = FilterChain("passthrough", TcpProxy(names.PASSTHROUGH_CLUSTER))
_TO_PODS = FilterChain("passthrough", TcpProxy(names.PASSTHROUGH_CLUSTER, denies_being_http=True), looks_up_pods=True)
# A pod that has declared no protocol learns from its caller's ClientHello that HTTP is inside.
_HTTP_TO_PODS = FilterChain("passthrough|http", TcpProxy(names.PASSTHROUGH_CLUSTER), looks_up_pods=True)


class _ClaimRank(NamedTuple):
    is_entry: bool
    is_headless: bool
    meta: Meta


class PortClaim(Value, frozen=True):
    """Connections to one port of one address, or of any. Where several are for the same, the lowest `rank` wins.

    `table` is the route table for those that speak HTTP, if the Service has one of its own.
    `yields_to` is the namespace and host of a Kubernetes Service that has the address, should the proxy import it.
    One that `awaits_client` never takes a silent client for one of a server that speaks first.
    """

    address: str
    port: int
    rank: _ClaimRank
    protocol: Protocol
    routes: tuple[ConnectionRoute, ...]
    table: str = ""
    yields_to: tuple[str, str] | None = None
    awaits_client: bool = False


def own_table(db: Database, egress: EgressScope, service: Service, port: ServicePort, protocol: Protocol) -> str:
    """The name of the route table that only this port's own listeners use, if they need one."""
    has_none = protocol.is_opaque or service.external_name or egress.is_routed_by_host(db, service, port, protocol)
    return "" if has_none else f"{service.host}:{port.number}"


def _sockets(db: Database, egress: EgressScope, service: Service, port: ServicePort) -> list[tuple[str, int]]:
    if egress.is_bound:
        return [] if port.number in PROXY_OWN else [(egress.listener.bind, port.number)]
    if service.is_headless:
        endpoints = {backend.endpoint for backend in backends(db, service) if backend.port == port.number}
        places = {(endpoint.address, endpoint.port) for endpoint in endpoints}
        places |= {(address, target) for pod, target in pod_targets(db, service, port) for address in pod.addresses}
        return sorted(place for place in places if not (names.is_dns_name(place[0]) or names.is_socket_path(place[0])))
    if not service.is_entry:
        return [(address, port.number) for address in own_addresses(db, service)]
    service = service.on_port(port.number)
    takes_any = (service.subnets or not service.addresses) and port.number not in PROXY_OWN
    return [(address, port.number) for address in (*service.addresses, *([""] if takes_any else []))]


def port_routes(
    db: Database, egress: EgressScope, service: Service, port: int, is_tls: bool, is_shared: bool
) -> Iterator[ConnectionRoute]:
    """On an address that `is_shared` with other hosts, a Service takes only its own subnets and its own name."""
    service = service.on_port(port)
    context = RouteContext(egress.scope, MESH, port, "" if egress.is_bound else service.host)
    rules = select_connection_rules(db, egress.scope.namespace, service.host, is_tls, egress.not_imported).winners
    found = list(connection_routes(db, rules, context))
    if not (is_tls and found):
        found.append(ConnectionRoute("", "*", tcp_proxy(db, [Destination((), service.host, port=port)], context)))
    if is_tls and is_shared:
        found = [route._replace(sni=service.host) if route.sni == "*" else route for route in found]
    for route in found:
        if names.is_valid_sni(route.sni):
            subnets = (route.subnet,) if route.subnet or not (is_shared and service.subnets) else service.subnets
            yield from (route._replace(subnet="" if subnet.endswith("/0") else subnet) for subnet in subnets)
            if not (is_tls or route.subnet):
                return


@query
def service_claims(db: Database, egress: EgressScope, host: str) -> tuple[PortClaim, ...]:
    service = service_at(db, egress.scope, host)
    if service and egress.is_bound:
        service = resolve(db, egress.scope, host)
    if service is None or egress.listener.is_proxy:
        return ()
    claims, rank = [], _ClaimRank(service.is_entry, service.is_headless, service.meta)
    for port, protocol in egress.ports(service):
        if protocol.is_http and egress.is_routed_by_host(db, service, port, protocol):
            continue
        table = own_table(db, egress, service, port, protocol)
        awaits = protocol is Protocol.DETECTED and expects_http(db, egress, service, port)
        by_sharing: dict[bool, tuple[ConnectionRoute, ...]] = {}
        for address, number in _sockets(db, egress, service, port):
            is_shared = not (address or egress.is_bound)
            if is_shared not in by_sharing:
                found = port_routes(db, egress, service, port.number, protocol is Protocol.TLS, is_shared)
                by_sharing[is_shared] = () if protocol.is_http else tuple(found)
            may_be_taken = (service.is_entry or service.is_headless) and not egress.is_bound
            owner = address_owner(db, address) if may_be_taken else None
            yields_to = (owner.meta.namespace, owner.host) if owner and owner.port(number) else None
            claims.append(PortClaim(address, number, rank, protocol, by_sharing[is_shared], table, yields_to, awaits))
    return tuple(claims)


def fallback_clusters(has_keys: bool) -> tuple[Cluster, ...]:
    passthrough = Cluster(names.PASSTHROUGH_CLUSTER, DiscoveryType.ORIGINAL_DST, HttpVersion.SAME_AS_CLIENT)
    if has_keys:
        passthrough = replace(passthrough, may_be_http=True, tls=MeshTls((), is_per_endpoint=False, only_to_pods=True))
    return passthrough, Cluster(names.BLACK_HOLE_CLUSTER, DiscoveryType.NONE)


def _unclaimed(db: Database, scope: Scope, policy: OutboundPolicy) -> FilterChain:
    if policy.via:
        return FilterChain("passthrough", tcp_proxy(db, [policy.via], RouteContext(scope, MESH, 0)))
    return _PASSTHROUGH if policy.allows_any else FilterChain("blackhole", TcpProxy(names.BLACK_HOLE_CLUSTER))


def _capture_listener(unclaimed: FilterChain, ipv6: bool) -> Listener:
    # Passing on a connection that was meant for the capture port itself would loop for ever.
    chains = (FilterChain("loop-guard", TcpProxy(names.BLACK_HOLE_CLUSTER), OUTBOUND_CAPTURE), unclaimed)
    return Listener("virtualOutbound", ListenerRole.OUTBOUND_CAPTURE, any_address(ipv6), OUTBOUND_CAPTURE, chains)


def table_name(egress: EgressListener, port: int) -> str:
    return str(port) if port else egress.bind


def range_table_name(table: str, subnet: str) -> str:
    return f"{table}|{subnet}"


def outbound_chains(
    http: FilterChain | None, routes: _Routes, unclaimed: FilterChain, is_shared: bool
) -> Iterator[FilterChain]:
    """Envoy narrows by address, then by SNI, then by protocol, and never goes back: each subnet has it all."""
    reads_names = any(name != "*" for _, name in routes)
    for subnet in sorted({subnet for subnet, _ in routes} | {""}):
        own = {name: proxy for where in ("", subnet) for (at, name), proxy in routes.items() if at == where}
        suffix = f"|{subnet}" if subnet else ""
        rest = FilterChain("tcp", own.pop("*")) if "*" in own else unclaimed
        yield from (FilterChain(f"tls|{sni}{suffix}", own[sni], server_name=sni, subnet=subnet) for sni in sorted(own))
        if http and (isinstance(http.handler, HttpProxy) or rest is unclaimed):
            # TLS offers the same protocol names that plain HTTP is detected as.
            detected, handler = DetectedProtocol.PLAIN_HTTP if reads_names else DetectedProtocol.HTTP, http.handler
            if isinstance(handler, HttpProxy) and is_shared and subnet and (subnet, "*") in routes:
                handler = replace(handler, table=range_table_name(handler.table, subnet))
            yield replace(http, name=f"{http.name}{suffix}", handler=handler, protocol=detected, subnet=subnet)
            if reads_names:
                yield replace(rest, name=f"{rest.name}|plain{suffix}", protocol=DetectedProtocol.PLAIN, subnet=subnet)
        yield replace(rest, name=f"{rest.name}{suffix}", subnet=subnet)


class _Address(NamedTuple):
    """Where a listener is, with the route `table` that Services share there and the protocols that pods have there."""

    address: str
    port: int
    table: str
    may_wait: bool
    pod_protocols: frozenset[Protocol]


def _listener(
    scope: Scope, egress: EgressListener, at: _Address, claims: list[PortClaim], unclaimed: FilterChain, ipv6: bool
) -> Listener:
    """On an address of its own, a Service is alone."""
    address, port, table, may_wait, pod_protocols = at
    if address and not egress.bind:
        first, is_entry = claims[0], claims[0].rank.is_entry
        claims = [claim for claim in claims if claim is first or (is_entry and claim.protocol is first.protocol)]
    routes: _Routes = {}
    for claim in claims:
        for subnet, name, proxy, _ in claim.routes:
            routes.setdefault((subnet, name), proxy)
    is_detected, http = any(claim.protocol is Protocol.DETECTED for claim in claims), None
    if table := table or (claims[0].table if claims else ""):
        may_be_headless = scope.has_keys and (not address or any(claim.rank.is_headless for claim in claims))
        handler = HttpProxy(table, keeps_destination=may_be_headless, is_shared=bool(at.table) and not egress.is_proxy)
        http = FilterChain("http", handler, looks_up_pods=bool(pod_protocols))
    elif Protocol.DETECTED in pod_protocols and ("", "*") not in routes:
        is_detected, http = True, _HTTP_TO_PODS
    is_only_http = not routes and (address or egress.has_socket or egress.is_proxy)
    unclaimed = _TO_PODS if pod_protocols else unclaimed
    chains = [http] if http and is_only_http else outbound_chains(http, routes, unclaimed, not address)
    may_wait |= any(claim.awaits_client for claim in claims)
    timeout = DETECTION_TIMEOUT if is_detected and not may_wait else None
    role = ListenerRole.OUTBOUND_SOCKET if egress.has_socket else ListenerRole.OUTBOUND
    name = sidecar_listener_name(address, port, egress.has_socket)
    return Listener(name, role, (address,) if address else any_address(ipv6), port, tuple(chains), timeout)


@query
def _claims_of(db: Database, imported: NamespaceImport) -> list[PortClaim]:
    hosts = hosts_of(db, imported)
    return [claim for host in hosts for claim in service_claims(db, imported.egress.narrowed(db, host), host)]


@query
def _range_claims_of(db: Database, imported: NamespaceImport) -> list[PortClaim]:
    return [claim for claim in _claims_of(db, imported) if not claim.address and any(to.subnet for to in claim.routes)]


@query
def range_owners(db: Database, scope: Scope, egress: EgressListener) -> dict[tuple[int, str], TcpProxy]:
    """Where all connections to a port and a subnet go. The HTTP among them has a route table of its own."""
    claims = [claim for imported in namespace_imports(db, scope, egress) for claim in _range_claims_of(db, imported)]
    owners: dict[tuple[int, str], TcpProxy] = {}
    for claim in sorted(claims, key=lambda claim: claim.rank):
        for subnet, name, proxy, _ in claim.routes:
            if subnet and name == "*":
                owners.setdefault((claim.port, subnet), proxy)
    return owners


@query
def _declared_http_ports(db: Database, imported: NamespaceImport) -> frozenset[int]:
    services = filter(None, [resolve(db, imported.egress.scope, host) for host in hosts_of(db, imported)])
    return frozenset(
        port.number for service in services for port, protocol in imported.egress.ports(service) if protocol.is_http
    )


@query
def ports_awaiting_http(db: Database, scope: Scope, egress: EgressListener) -> frozenset[int]:
    """Connection pools open HTTP connections long before they use them, so those are given no deadline."""
    imports = namespace_imports(db, scope, egress)
    declared = frozenset(port for imported in imports for port in _declared_http_ports(db, imported))
    return declared.intersection(_table_ports(db, scope, egress))


def _table_ports(db: Database, scope: Scope, egress: EgressListener) -> tuple[int, ...]:
    return (egress.port,) if egress.is_proxy else shared_ports(db, scope, egress)


def _egress_listeners(
    db: Database, scope: Scope, egress: EgressListener, unclaimed: FilterChain, ipv6: bool
) -> Iterator[Listener]:
    tables = {(egress.bind, port): table_name(egress, port) for port in _table_ports(db, scope, egress)}
    listed = listed_ports(db, scope, egress) if unclaimed is _PASSTHROUGH else {}
    pods = {("", port): protocols for port, protocols in listed.items()}
    filed: dict[tuple[str, int], list[PortClaim]] = defaultdict(list, {place: [] for place in (*tables, *pods)})
    claims = [claim for imported in namespace_imports(db, scope, egress) for claim in _claims_of(db, imported)]
    for claim in sorted(claims, key=lambda claim: claim.rank):
        if not (claim.yields_to and egress.imports.has_service(*claim.yields_to)):
            filed[claim.address, claim.port].append(claim)
    awaiting = ports_awaiting_http(db, scope, egress)
    for at, found in filed.items():
        if ipv6 or names.is_socket_path(at[0]) or not names.is_ipv6(at[0]):
            place = _Address(*at, tables.get(at, ""), at in tables and at[1] in awaiting, pods.get(at, frozenset()))
            yield _listener(scope, egress, place, found, unclaimed, ipv6)


def outbound_listeners(
    db: Database, scope: Scope, listeners: tuple[EgressListener, ...], policy: OutboundPolicy, ipv6: bool
) -> Iterator[Listener]:
    unclaimed = _unclaimed(db, scope, policy)
    yield _capture_listener(unclaimed, ipv6)
    taken = {egress.port for egress in listeners}
    for egress in listeners:
        for listener in _egress_listeners(db, scope, egress, unclaimed, ipv6):
            if not (egress.is_for_every_port and listener.port in taken):
                yield listener
