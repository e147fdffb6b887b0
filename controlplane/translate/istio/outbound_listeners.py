"""The listeners that take a sidecar's outbound connections."""

from collections import defaultdict
from collections.abc import Iterator

from controlplane.config.outbound_policy import OutboundPolicy
from controlplane.config.protocol import Protocol
from controlplane.config.rule_context import MESH
from controlplane.config.sidecar import Egress
from controlplane.incremental import Database, query
from controlplane.model.cluster import Cluster, Discovery, HttpVersion
from controlplane.model.listener import (
    DETECTION_TIMEOUT,
    Chain,
    HttpProxy,
    Listener,
    Opening,
    Role,
    TcpProxy,
    any_address,
    sidecar_listener_name,
)
from controlplane.model.names import BLACK_HOLE_CLUSTER, PASSTHROUGH_CLUSTER, is_ipv6, is_socket_path
from controlplane.model.scope import Scope
from controlplane.ports import OUTBOUND_CAPTURE
from controlplane.translate.istio.arrival import Arrival
from controlplane.translate.istio.claims import Claim, service_claims
from controlplane.translate.istio.connection_routes import tcp_proxy
from controlplane.translate.istio.outbound_hosts import shared_ports
from controlplane.translate.istio.reach import Part, hosts_of, parts
from controlplane.translate.istio.registry import resolve

FALLBACK_CLUSTERS = (
    Cluster(PASSTHROUGH_CLUSTER, Discovery.ORIGINAL_DESTINATION, HttpVersion.SAME_AS_CLIENT),
    Cluster(BLACK_HOLE_CLUSTER, Discovery.NONE),
)

_Branches = dict[tuple[str, str], TcpProxy]  # By subnet and server name.


def _unclaimed(db: Database, scope: Scope, policy: OutboundPolicy) -> Chain:
    if policy.via:
        return Chain("passthrough", tcp_proxy(db, [policy.via], Arrival(scope, MESH, 0)))
    if policy.allows_any:
        return Chain("passthrough", TcpProxy(PASSTHROUGH_CLUSTER))
    return Chain("blackhole", TcpProxy(BLACK_HOLE_CLUSTER))


def _capture_listener(unclaimed: Chain, ipv6: bool) -> Listener:
    # Passing on a connection that was meant for the capture port itself would loop for ever.
    chains = (Chain("loop-guard", TcpProxy(BLACK_HOLE_CLUSTER), OUTBOUND_CAPTURE), unclaimed)
    return Listener("virtualOutbound", Role.OUTBOUND_CAPTURE, any_address(ipv6), OUTBOUND_CAPTURE, chains)


def table_name(egress: Egress, port: int) -> str:
    return str(port) if port else egress.bind


def range_table_name(table: str, subnet: str) -> str:
    return f"{table}|{subnet}"


def outbound_chains(table: str, branches: _Branches, unclaimed: Chain, is_shared: bool) -> Iterator[Chain]:
    """Envoy narrows by address, then by server name, then by protocol, and never goes back: each subnet has it all."""
    reads_names = any(name != "*" for _, name in branches)
    for subnet in sorted({subnet for subnet, _ in branches} | {""}):
        own = {name: proxy for where in ("", subnet) for (each, name), proxy in branches.items() if each == where}
        suffix = f"|{subnet}" if subnet else ""
        rest = own.pop("*", None)
        name, handler = ("tcp", rest) if rest else (unclaimed.name, unclaimed.handler)
        yield from (Chain(f"tls|{each}{suffix}", own[each], server_name=each, subnet=subnet) for each in sorted(own))
        if table:
            # TLS offers the same protocol names that plain HTTP is detected as.
            opening = Opening.PLAIN_HTTP if reads_names else Opening.HTTP
            is_owned = is_shared and subnet and (subnet, "*") in branches
            http = HttpProxy(range_table_name(table, subnet) if is_owned else table)
            yield Chain(f"http{suffix}", http, opening=opening, subnet=subnet)
            if reads_names:
                yield Chain(f"{name}|plain{suffix}", handler, opening=Opening.PLAIN, subnet=subnet)
        yield Chain(f"{name}{suffix}", handler, subnet=subnet)


def _listener(
    egress: Egress,
    address: str,
    port: int,
    claims: list[Claim],
    table: str,
    unclaimed: Chain,
    ipv6: bool,
    may_wait: bool,
) -> Listener:
    """`table` is the one that Services share there. On an address of its own, a Service is alone."""
    if address and not egress.bind:
        first = claims[0]
        claims = [each for each in claims if each is first or (first.rank[0] and each.protocol is first.protocol)]
    table = table or claims[0].table
    branches: _Branches = {}
    for claim in claims:
        for subnet, name, proxy in claim.branches:
            branches.setdefault((subnet, name), proxy)
    is_only_http = table and not branches and (address or egress.has_socket or egress.is_proxy)
    chains = (
        [Chain("http", HttpProxy(table))] if is_only_http else outbound_chains(table, branches, unclaimed, not address)
    )
    timeout = DETECTION_TIMEOUT if not may_wait and any(each.protocol is Protocol.DETECTED for each in claims) else None
    role = Role.OUTBOUND_SOCKET if egress.has_socket else Role.OUTBOUND
    name = sidecar_listener_name(address, port, egress.has_socket)
    return Listener(name, role, (address,) if address else any_address(ipv6), port, tuple(chains), timeout)


@query
def _claims_of(db: Database, part: Part) -> list[Claim]:
    return [claim for host in hosts_of(db, part) for claim in service_claims(db, part.reach, host)]


@query
def _range_claims_of(db: Database, part: Part) -> list[Claim]:
    return [each for each in _claims_of(db, part) if not each.address and any(one.subnet for one in each.branches)]


@query
def range_owners(db: Database, scope: Scope, egress: Egress) -> dict[tuple[int, str], TcpProxy]:
    """Where all connections to a port and a subnet go. The HTTP among them has a route table of its own."""
    claims = [claim for part in parts(db, scope, egress) for claim in _range_claims_of(db, part)]
    owners: dict[tuple[int, str], TcpProxy] = {}
    for claim in sorted(claims, key=lambda claim: claim.rank):
        for subnet, name, proxy in claim.branches:
            if subnet and name == "*":
                owners.setdefault((claim.port, subnet), proxy)
    return owners


@query
def _declared_http_ports(db: Database, part: Part) -> frozenset[int]:
    services = filter(None, [resolve(db, part.reach.scope, host) for host in hosts_of(db, part)])
    return frozenset(port.number for each in services for port, protocol in part.reach.ports(each) if protocol.is_http)


def _egress_listeners(db: Database, scope: Scope, egress: Egress, unclaimed: Chain, ipv6: bool) -> Iterator[Listener]:
    ports = (egress.port,) if egress.is_proxy else shared_ports(db, scope, egress)
    tables = {(egress.bind, port): table_name(egress, port) for port in ports}
    filed: dict[tuple[str, int], list[Claim]] = defaultdict(list, {place: [] for place in tables})
    claims = [claim for part in parts(db, scope, egress) for claim in _claims_of(db, part)]
    for claim in sorted(claims, key=lambda claim: claim.rank):
        if not (claim.yields_to and egress.imports.has_service(*claim.yields_to)):
            filed[claim.address, claim.port].append(claim)
    declared = frozenset[int]().union(*(_declared_http_ports(db, part) for part in parts(db, scope, egress)))
    for place, found in filed.items():
        if ipv6 or is_socket_path(place[0]) or not is_ipv6(place[0]):
            # Connection pools open HTTP connections long before they use them, so those are given no deadline.
            may_wait = place in tables and place[1] in declared
            yield _listener(egress, *place, found, tables.get(place, ""), unclaimed, ipv6, may_wait)


def outbound_listeners(
    db: Database, scope: Scope, listeners: tuple[Egress, ...], policy: OutboundPolicy, ipv6: bool
) -> Iterator[Listener]:
    unclaimed = _unclaimed(db, scope, policy)
    yield _capture_listener(unclaimed, ipv6)
    taken = {egress.port for egress in listeners}
    for egress in listeners:
        for listener in _egress_listeners(db, scope, egress, unclaimed, ipv6):
            if not (egress.is_for_every_port and listener.port in taken):
                yield listener
