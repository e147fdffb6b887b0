"""Which server gets each port of a gateway, and each TLS name on it. The oldest does."""

from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import FieldPath
from controlplane.config.istio.gateway import Gateway, Server
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import INGRESS, VIRTUAL_SERVICE, ObjectKey
from controlplane.config.meta import Meta, oldest_first
from controlplane.config.routing.listener import Traffic
from controlplane.config.routing.route_set import Destination
from controlplane.incremental import Database, Index, query
from controlplane.model.names import is_valid_sni, most_specific_host
from controlplane.model.scope import Scope
from controlplane.model.value import Value
from controlplane.ports import PROXY_OWN
from controlplane.translate.frontends.ingress.servers import ingress_servers, serves_ingresses
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.routing.mesh import visible_in
from controlplane.translate.tables import BY_KIND, GATEWAYS, VIRTUAL_SERVICES

_BY_SELECTOR = Index(GATEWAYS, lambda gateway: [(min(gateway.selector, default=None), gateway)])
_BOUND_RULES = Index(VIRTUAL_SERVICES, lambda vs: [(gateway, vs) for gateway in vs.gateways if gateway.namespace])


class AttachedListener(NamedTuple):
    """`gateway` is a Gateway or an Ingress."""

    gateway: ObjectKey
    server: Server

    @property
    def is_ingress(self) -> bool:
        return self.gateway.is_a(INGRESS)

    def field(self, *within: str) -> FieldPath:
        if not self.is_ingress:
            return "spec", "servers", self.server.position, *within
        return ("spec", "tls", self.server.position) if self.server.has_tls else ("spec",)


class Rule(NamedTuple):
    """A `tcp` or `tls` rule, and where it is written."""

    source: ObjectKey
    path: FieldPath
    destinations: tuple[Destination, ...]


class SniClaim(NamedTuple):
    """A server's claim to the connections that ask for a TLS name. Without TLS, the name is `*`."""

    name: str
    member: AttachedListener
    rule: Rule | None = None

    @property
    def source(self) -> ObjectKey:
        is_by_rule = self.member.server.traffic is Traffic.PASSTHROUGH
        return self.rule.source if self.rule and is_by_rule else self.member.gateway


class LostHost(NamedTuple):
    """A host that both an Ingress and Istio's rules ask for. With no `field`, it is wherever an Ingress names it."""

    name: str
    port: int
    loser: ObjectKey
    field: FieldPath
    winner: ObjectKey


class GatewayPort(Value, frozen=True):
    """`withheld` are hosts that are left out, and that no other server may serve in their place."""

    port: int
    bind: str
    members: tuple[AttachedListener, ...]
    claims: tuple[SniClaim, ...]
    withheld: tuple[str, ...]

    @property
    def has_tls(self) -> bool:
        return self.members[0].server.has_tls


class MergedListeners(Value, frozen=True):
    """The sockets, and each server or claim that lost, with the one that it lost to."""

    sockets: tuple[GatewayPort, ...]
    lost_ports: tuple[tuple[AttachedListener, AttachedListener], ...]
    lost_names: tuple[tuple[SniClaim, SniClaim], ...]
    lost_hosts: tuple[LostHost, ...]


def bound_rules(db: Database, namespace: str, gateway: ObjectKey) -> list[VirtualService]:
    """For a gateway in this namespace, in order of precedence."""
    return visible_in(Scope(namespace), db.find(_BOUND_RULES, gateway))


@query
def admitted_hosts(db: Database, namespace: str, member: AttachedListener) -> tuple[tuple[str, ObjectKey], ...]:
    return tuple(
        (host, rules.meta.key)
        for rules in bound_rules(db, namespace, member.gateway)
        for host in member.server.admitted(rules.meta.namespace, rules.hosts)
    )


@query
def age_of(db: Database, key: ObjectKey) -> Meta | None:
    """A VirtualService with no `http` rules competes for no host."""
    found = db.get(BY_KIND[key.group_kind], key)
    return found.meta if found and (not key.is_a(VIRTUAL_SERVICE) or found.rules) else None


@query
def connection_claims(db: Database, namespace: str, member: AttachedListener) -> tuple[SniClaim, ...]:
    """What the `tcp` or `tls` rules on a server ask for, in order. As in Istio, sources and subnets do not count."""
    gateway, server = member
    section = "tls" if server.traffic is Traffic.PASSTHROUGH else "tcp"
    claims = []
    for rules in bound_rules(db, namespace, gateway):
        if not server.admitted(rules.meta.namespace, rules.hosts):
            continue
        for rule in rules.tls if section == "tls" else rules.tcp:
            names = tuple(
                name
                for match in rule.matches
                if match.context.port in (0, server.port) and gateway in (match.context.gateways or (gateway,))
                for name in match.server_names
            )
            if section == "tls":
                names = server.admitted(rules.meta.namespace, names)
            written = Rule(rules.meta.key, ("spec", section, rule.position), rule.destinations)
            claims += [SniClaim(name, member, written) for name in dict.fromkeys(names) if is_valid_sni(name)]
    return tuple(claims)


def _claims(db: Database, namespace: str, member: AttachedListener) -> Iterator[SniClaim]:
    server = member.server
    by_rules = () if server.traffic is Traffic.HTTP else connection_claims(db, namespace, member)
    if server.traffic is Traffic.PASSTHROUGH:
        yield from by_rules
    else:
        names = dict.fromkeys(host.pattern for host in server.hosts) if server.has_tls else ("*",)
        yield from (SniClaim(name, member, by_rules[0].rule if by_rules else None) for name in names)


def _share_a_port(one: Server, other: Server) -> bool:
    if one.has_tls or other.has_tls:
        return one.has_tls and other.has_tls
    return one.traffic is other.traffic is Traffic.HTTP


def _share_a_name(one: AttachedListener, other: AttachedListener) -> bool:
    """One Gateway may spread a host over servers that are alike, say for several namespaces. Two Gateways may not."""
    are_alike = one.server.traffic is other.server.traffic is Traffic.HTTP
    are_alike = are_alike and one.server.credential == other.server.credential
    return are_alike and (one.gateway == other.gateway or one.is_ingress or not one.server.has_tls)


def _settle_routed_hosts(db: Database, namespace: str, claims: list[SniClaim]) -> tuple[list[SniClaim], list[LostHost]]:
    """An Ingress's TLS name within a wildcard server's would draw connections away from the VirtualServices there."""
    owners = {claim.name: claim.member for claim in reversed(claims)}
    theirs = {name for name, member in owners.items() if not member.is_ingress}
    routed = {
        (age, host)
        for name, member, _ in (claims if len(theirs) < len(owners) else ())
        if name.startswith("*") and name in theirs and member.server.traffic is Traffic.HTTP
        for host, key in admitted_hosts(db, namespace, member)
        if most_specific_host(host, theirs) == name and (age := age_of(db, key))
    }
    losses = []
    for age, host in sorted(routed):
        while (name := most_specific_host(host, owners)) and (taker := owners[name]).is_ingress:
            if (age_of(db, taker.gateway) or age) < age:
                losses.append(LostHost(host, taker.server.port, age.key, ("spec", "hosts"), taker.gateway))
                break
            losers = (claim.member for claim in claims if claim.name == name)
            losses += (LostHost(host, each.server.port, each.gateway, each.field(), age.key) for each in losers)
            del owners[name]
    return [claim for claim in claims if claim.name in owners], losses


@query
def merged_listeners(db: Database, site: GatewayWorkload) -> MergedListeners:
    candidates: list[Gateway] = [each for label in (None, *site.labels) for each in db.find(_BY_SELECTOR, label)]
    gateways = oldest_first(each for each in candidates if each.selector <= site.labels)
    targets = dict(site.target_ports)
    members: dict[tuple[int, str], list[AttachedListener]] = {}
    lost_ports, lost_names, lost_hosts, sockets = [], [], [], []
    servers = [(gateway.meta, server) for gateway in gateways for server in gateway.servers]
    servers += ingress_servers(db) if serves_ingresses(db, site.namespace, site.labels) else ()
    for member in (AttachedListener(meta.key, server) for meta, server in sorted(servers, key=lambda each: each[0])):
        port = targets.get(member.server.port, member.server.port)
        older = [] if port in PROXY_OWN else members.setdefault((port, member.server.bind), [])
        if older and not _share_a_port(older[0].server, member.server):
            lost_ports.append((member, older[0]))
        else:
            older.append(member)
    for (port, bind), group in sorted(members.items()):
        owners: dict[str, SniClaim] = {}
        claims = []
        # A plain port's first server shapes its one filter chain, which an Ingress must leave as it is.
        group.sort(key=lambda member: member.is_ingress and not member.server.has_tls)
        for claim in (claim for member in group for claim in _claims(db, site.namespace, member)):
            owner = owners.setdefault(claim.name, claim)
            if owner is claim or _share_a_name(owner.member, claim.member):
                claims.append(claim)
            else:
                lost_names.append((claim, owner))
        claims, losses = _settle_routed_hosts(db, site.namespace, claims)
        lost_hosts += losses
        withheld = {host for each in gateways for number, host in each.withheld if targets.get(number, number) == port}
        sockets.append(GatewayPort(port, bind, tuple(group), tuple(claims), tuple(sorted(withheld - owners.keys()))))
    return MergedListeners(tuple(sockets), tuple(lost_ports), tuple(lost_names), tuple(lost_hosts))
