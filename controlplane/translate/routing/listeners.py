"""Which listener gets each port of a gateway and each SNI on it, and which hosts a connection may ask for.

The oldest listener wins. A client may ask for any host on any connection, and a browser does so for every host that the
certificate is valid for. It is served if the connection meets that host's own terms. If not, 421 makes it redial.
"""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from controlplane.config.diagnostics import FieldRef
from controlplane.config.routing.listener import Credential, GatewayListener, Traffic
from controlplane.config.routing.route_set import ConnectionRule
from controlplane.incremental import Database, query
from controlplane.model.names import host_covers, host_index_keys, is_valid_sni, most_specific_host, overlap_keys
from controlplane.model.proxy import Scope
from controlplane.model.value import Value
from controlplane.ports import PROXY_OWN
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.routing.attachment import attaches
from controlplane.translate.routing.inputs import Attachment, attached_near, gateway_route_set, listeners_for
from controlplane.translate.routing.selection import Loser, LossReason
from controlplane.translate.security.certificates import Termination

_MOST_LISTED = 64  # A Gateway's own listeners.


class SniClaim(NamedTuple):
    """A listener's claim to the connections that ask for an SNI, which is `*` without TLS. A `rule` routes them."""

    name: str
    listener: GatewayListener
    rule: ConnectionRule | None = None

    @property
    def source(self) -> FieldRef:
        return self.rule.source if self.rule and self.listener.routes_by_sni else self.listener.source()


class GatewayPort(Value, frozen=True):
    """The listeners that share one socket. No listener may serve the `withheld` hosts in the place of their own."""

    port: int
    bind: str
    listeners: tuple[GatewayListener, ...]
    claims: tuple[SniClaim, ...]
    withheld: tuple[str, ...]

    @property
    def has_tls(self) -> bool:
        return self.listeners[0].has_tls


class MergedListeners(Value, frozen=True):
    """A gateway's TCP ports, the claims to its UDP ports, and the listeners and rules that lost their place on one."""

    ports: tuple[GatewayPort, ...]
    losers: tuple[Loser, ...]
    udp: tuple[SniClaim, ...] = ()


@query
def admitted_hosts(db: Database, namespace: str, listener: GatewayListener) -> tuple[tuple[str, Attachment], ...]:
    """For a gateway in the namespace, each host that a route set has on the listener, in order of precedence."""
    return tuple(
        (host, attachment)
        for attachment in attached_near(db, listener, namespace)
        if not listener.is_isolated or attaches(db, listener, attachment)
        for host in listener.admitted(attachment.meta.namespace, attachment.hosts)
    )


@query
def _claims_by_rules(db: Database, namespace: str, listener: GatewayListener) -> tuple[SniClaim, ...]:
    """What the `tcp` or `tls` rules on a listener ask for, in order. As in Istio, sources and subnets do not count."""
    is_by_sni, claims = listener.routes_by_sni, []
    keys = dict.fromkeys(attachment.meta.key for _, attachment in admitted_hosts(db, namespace, listener))
    for route_set in filter(None, [gateway_route_set(db, key) for key in keys]):
        for rule in route_set.tls if is_by_sni else route_set.tcp:
            names = tuple(
                name
                for match in rule.matches
                if match.context.port in (0, listener.port)
                if not match.context.gateways or listener.parent in match.context.gateways
                for name in match.server_names
            )
            if is_by_sni:
                names = listener.admitted(route_set.meta.namespace, names)
            claims += [SniClaim(name, listener, rule) for name in dict.fromkeys(names) if is_valid_sni(name)]
    return tuple(claims)


def _claims(db: Database, namespace: str, listener: GatewayListener, losers: list[Loser]) -> Iterable[SniClaim]:
    by_rules = () if listener.traffic is Traffic.HTTP else _claims_by_rules(db, namespace, listener)
    if listener.is_isolated and listener.traffic is not Traffic.HTTP:
        # What no rule takes is closed, and does not go on to a wider listener.
        rest = SniClaim(listener.hosts[0].pattern, listener, ConnectionRule(listener.source(), (), ()))
        by_rules += () if any(claim.name == rest.name for claim in by_rules) else (rest,)
    if listener.routes_by_sni:
        return by_rules
    first, *others = [claim.rule for claim in by_rules] or [None]
    for rule in others:
        if first and rule and rule.source.key != first.source.key:
            losers.append(Loser(rule.source, LossReason.CONNECTIONS_TAKEN, first.source.key, listener=listener))
    names = dict.fromkeys(host.pattern for host in listener.hosts) if listener.has_tls else ("*",)
    return [SniClaim(name, listener, first) for name in names]


def _share_a_port(one: GatewayListener, other: GatewayListener) -> bool:
    if one.has_tls or other.has_tls:
        return one.has_tls and other.has_tls
    return one.traffic is other.traffic is Traffic.HTTP


def _share_an_sni(one: GatewayListener, other: GatewayListener) -> bool:
    """One parent may spread a host over listeners that are alike, say for several namespaces. Two parents may not."""
    are_alike = one.traffic is other.traffic is Traffic.HTTP and one.credential == other.credential
    return are_alike and (one.parent == other.parent or not one.has_tls)


def _is_own(claim: SniClaim, isolated: Container[str]) -> bool:
    """Whether no isolated listener on the port has a pattern that is more specific than the claimant's."""
    return most_specific_host(claim.name, isolated) == claim.listener.hosts[0].pattern


def _settle_routed_hosts(db: Database, namespace: str, claims: list[SniClaim], losers: list[Loser]) -> list[SniClaim]:
    """An implicit listener's SNI within a declared wildcard would draw connections away from the route sets there."""
    owners = {claim.name: claim.listener for claim in reversed(claims)}
    declared = {name for name, listener in owners.items() if not listener.is_implicit}
    if len(declared) == len(owners):
        return claims
    routed = {
        (attachment.meta, host): attachment
        for name, listener, _ in claims
        if name.startswith("*") and name in declared and listener.traffic is Traffic.HTTP
        for host, attachment in admitted_hosts(db, namespace, listener)
        if attachment.has_http_rules and most_specific_host(host, declared) == name
    }
    for meta, host in sorted(routed):
        while (name := most_specific_host(host, owners)) and (rival := owners[name]).is_implicit:
            if rival.meta < meta:
                source = routed[meta, host].host_source(host)
                losers.append(Loser(source, LossReason.HOST_TAKEN, rival.meta.key, host, rival))
                break
            for younger in (claim.listener for claim in claims if claim.name == name):
                losers.append(Loser(younger.source(), LossReason.HOST_TAKEN, meta.key, host, younger))
            del owners[name]
    return [claim for claim in claims if claim.name in owners]


@query
def merged_listeners(db: Database, workload: GatewayWorkload) -> MergedListeners:
    targets, losers, ports = dict(workload.target_ports), list[Loser](), []
    sockets: dict[tuple[int, str], list[GatewayListener]] = {}
    withheld, udp = defaultdict[int, set[str]](set), dict[int, SniClaim]()
    for listener in listeners_for(db, workload.namespace, workload.labels):
        port = targets.get(listener.port, listener.port)
        if listener.traffic is Traffic.UDP:
            [claim] = _claims(db, workload.namespace, listener, losers)
            if (owner := udp.setdefault(listener.port, claim)) is not claim:
                losers.append(Loser(listener.source(), LossReason.PORT_TAKEN, owner.source.key, "UDP", listener))
        elif listener.traffic is Traffic.WITHHELD:
            withheld[port].update(host.pattern for host in listener.hosts)
        elif port not in PROXY_OWN:
            older = sockets.setdefault((port, listener.bind), [])
            if older and not _share_a_port(older[0], listener):
                use = "TLS" if older[0].has_tls else older[0].traffic.name
                losers.append(Loser(listener.source(), LossReason.PORT_TAKEN, older[0].meta.key, use, listener))
            else:
                older.append(listener)
    for (port, bind), listeners in sorted(sockets.items()):
        owners: dict[str, SniClaim] = {}
        claims = []
        # A plain port's first listener shapes its one filter chain, which an implicit one must leave as it is.
        listeners.sort(key=lambda listener: listener.is_implicit and not listener.has_tls)
        isolated = {listener.hosts[0].pattern for listener in listeners if listener.is_isolated}
        for listener in listeners:
            holder = owners.get(listener.hosts[0].pattern) if listener.is_isolated and listener.routes_by_sni else None
            if holder:  # A listener that loses its host name has no name within it either.
                losers.append(Loser(listener.source(), LossReason.SNI_TAKEN, holder.source.key, holder.name, listener))
                continue
            for claim in _claims(db, workload.namespace, listener, losers):
                if listener.is_isolated and listener.routes_by_sni and not _is_own(claim, isolated):
                    continue
                owner = owners.setdefault(claim.name, claim)
                if owner is claim or _share_an_sni(owner.listener, listener):
                    claims.append(claim)
                else:
                    losers.append(Loser(claim.source, LossReason.SNI_TAKEN, owner.source.key, claim.name, listener))
        claims = _settle_routed_hosts(db, workload.namespace, claims, losers)
        unserved = tuple(sorted(withheld[port] - owners.keys()))
        ports.append(GatewayPort(port, bind, tuple(listeners), tuple(claims), unserved))
    return MergedListeners(tuple(ports), tuple(losers), tuple(udp.values()))


class RouteTablePlan(Value, frozen=True, cache_hash=True):
    """A route table: the listeners that a connection reaches, and the hosts that need a connection of their own."""

    scope: Scope
    name: str
    claims: tuple[SniClaim, ...]
    misdirected: tuple[str, ...] = ()


@query
def _digest(_: Database, credential: Credential) -> str:
    return hashlib.sha256(repr(credential).encode()).hexdigest()[:16]


def gateway_table_name(db: Database, port: GatewayPort, listener: GatewayListener) -> str:
    """It is part of a filter chain, so it depends on nothing that an edit to another listener could change."""
    where = f"{port.port}.{port.bind}" if port.bind else str(port.port)
    if listener.credential is None:
        return f"http.{where}"
    if listener.is_isolated:
        return f"https.{where}.sni.{listener.hosts[0].pattern}"
    suffix = listener.shared_table or _digest(db, listener.credential)
    return f"https.{where}.{suffix}"


class _Names:
    """The SNIs of a port."""

    def __init__(self, names: Collection[str]) -> None:
        self.all = names

    @functools.cached_property
    def _filed(self) -> dict[str, list[str]]:
        filed = defaultdict(list)
        for name in self.all:
            for key in host_index_keys(name):
                filed[key].append(name)
        return filed

    def within(self, patterns: Iterable[str]) -> set[str]:
        """Those that the wildcards among the patterns cover."""
        return {
            name
            for pattern in patterns
            if pattern.startswith("*")
            for name in self._filed[overlap_keys(pattern)[0]]
            if host_covers(pattern, name)
        }


def _misdirected_from(own: str, names: _Names) -> tuple[str, ...]:
    """The names of other listeners. With many it is all other names, since to list each would be quadratic."""
    others = names.all if len(names.all) <= _MOST_LISTED else {"*", *names.within([own])}
    return tuple(sorted(name for name in others if name != own))


def port_tables(
    db: Database, scope: Scope, port: GatewayPort, usable: Mapping[Credential, Termination]
) -> Iterator[RouteTablePlan]:
    """One for each of the `usable` credentials of declared listeners, one for all the implicit listeners, and one for
    each isolated listener.
    """
    if not port.has_tls:
        if port.listeners[0].traffic is Traffic.HTTP:
            yield RouteTablePlan(scope, gateway_table_name(db, port, port.listeners[0]), port.claims)
        return
    claims: dict[str, list[SniClaim]] = {name: [] for name in port.withheld}
    credentials: dict[str, Credential] = {}
    listeners: dict[Credential, GatewayListener] = {}
    by_certificate: dict[object, set[str]] = {}
    implicit, isolated = [], []
    for claim in port.claims:
        claims.setdefault(claim.name, []).append(claim)
        if claim.listener.is_implicit:
            implicit.append(claim)
        elif claim.listener.is_isolated:
            isolated.append(claim)
        elif (credential := claim.listener.credential) and claim.listener.traffic is Traffic.HTTP:
            credentials[claim.name], listeners[credential] = credential, claim.listener
            by_certificate.setdefault(credential.certificates, set()).add(claim.name)
    names = _Names(claims)
    for claim in isolated:
        if claim.listener.traffic is Traffic.HTTP and claim.listener.credential in usable:
            table = gateway_table_name(db, port, claim.listener)
            yield RouteTablePlan(scope, table, (claim,), _misdirected_from(claim.name, names))
    for own in filter(usable.__contains__, listeners):
        valid_for = usable[own].hosts
        expected = by_certificate[own.certificates] | names.within(valid_for)
        expected.update(name for host in valid_for if (name := most_specific_host(host, claims)))
        served = {name for name in expected if credentials.get(name) in usable and own.meets(credentials[name])}
        # A wildcard also stands for the hosts within it, as for a load balancer that sends no SNI.
        covered = names.within(served)
        within = {name for name in covered if not (name in credentials and own.meets(credentials[name]))}
        reached = tuple(claim for name in sorted(served) for claim in claims[name])
        misdirected = tuple(sorted((expected | within) - served))
        yield RouteTablePlan(scope, gateway_table_name(db, port, listeners[own]), reached, misdirected)
    if any(claim.listener.credential in usable for claim in implicit):
        others = tuple(sorted(claims.keys() - {claim.name for claim in implicit}))
        yield RouteTablePlan(scope, gateway_table_name(db, port, implicit[0].listener), tuple(implicit), others)
