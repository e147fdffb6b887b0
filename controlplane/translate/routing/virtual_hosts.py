"""Which route sets make up each host of a gateway's route table, and the order of their rules.

On declared listeners, the rules of all the route sets for a host are merged. On implicit ones the front end has joined
them, and a star stands for one label. Where both name a host, the oldest object decides which of the two has it whole.
The same goes for a host that isolated listeners have too.
"""

import itertools
from collections.abc import Container, Iterator, Mapping, Sequence

from msgspec.structs import replace

from controlplane.config.diagnostics import FieldRef
from controlplane.config.keys import ObjectKey
from controlplane.config.meta import Meta, oldest_first
from controlplane.config.routing.listener import GatewayListener
from controlplane.incremental import Database, query
from controlplane.model.balancer import one_label_match
from controlplane.model.names import host_covers, most_specific_host
from controlplane.model.proxy import Scope
from controlplane.model.value import Value
from controlplane.translate.registry.workloads import GatewayWorkload
from controlplane.translate.routing.inputs import (
    Attachment,
    JoinedHost,
    RuleGroup,
    attached_to,
    gateways_of,
    route_set_at,
    rule_groups,
    rules_in,
)
from controlplane.translate.routing.isolated_hosts import (
    HostShard,
    IsolatedListeners,
    host_shards,
    isolated_matches,
    own_matches,
    routed_hosts,
)
from controlplane.translate.routing.listeners import RouteTablePlan, admitted_hosts, merged_listeners, port_tables
from controlplane.translate.routing.selection import (
    Loser,
    LossReason,
    MatchGroup,
    RouteContext,
    Selection,
    match_groups,
    matches_for,
)


class HostPlan(Value, frozen=True, cache_hash=True):
    """Which route sets make up a host, without their rules, so that editing one recompiles its hosts alone."""

    host: str
    port: int
    route_sets: tuple[tuple[ObjectKey, RouteContext], ...] = ()
    redirects_to_https: bool = False
    is_misdirected: bool = False
    # It has a virtual host even with no routes, so that no wildcard's rules answer for it.
    is_reserved: bool = False
    # On implicit listeners: the host as route sets name it, and for a wildcard what serves names of several labels.
    joined_host: str = ""
    beyond: "HostPlan | None" = None
    # In the place of `route_sets`, so that a host with thousands keeps its plan when one is added.
    isolated: IsolatedListeners | None = None


class TableHosts(Value, frozen=True):
    plans: tuple[HostPlan, ...]
    losers: tuple[Loser, ...] = ()


@query
def _match_groups(db: Database, rules: RuleGroup, context: RouteContext) -> tuple[MatchGroup, ...]:
    return match_groups(matches_for(rules_in(db, rules), context))


def _groups_of(db: Database, key: ObjectKey, joined_host: str, context: RouteContext) -> list[MatchGroup]:
    groups: list[MatchGroup] = []
    for rules in rule_groups(db, key, joined_host):
        groups += _match_groups(db, rules, context)
        if groups and groups[-1].is_catch_all:
            break
    return groups


def merged_matches(db: Database, plan: HostPlan) -> Selection[MatchGroup]:
    """The route sets' rules, in order. Each one's catch-all goes last, or it would hide every younger route set.

    Only the first catch-all can take a request: see `in_force`.
    """
    if plan.isolated:
        return Selection(isolated_matches(db, plan.isolated, plan.host), ())
    specific, catch_all, losers = list[MatchGroup](), list[MatchGroup](), []
    for key, context in plan.route_sets:
        groups = _groups_of(db, key, plan.joined_host, context)
        if not groups:
            losers.append(Loser(FieldRef(key), LossReason.NO_RULE_APPLIES))
        elif catch_all and groups[0].is_catch_all:
            losers.append(Loser(FieldRef(key), LossReason.OUTRANKED, catch_all[0].matches[0].owner))
        for group in groups:
            (catch_all if group.is_catch_all else specific).append(group)
    return Selection(specific + catch_all, losers)


def in_force(db: Database, plan: HostPlan) -> Iterator[MatchGroup]:
    """A host's matches, up to the first that takes every request."""
    for group in merged_matches(db, plan).winners:
        yield group
        if group.is_catch_all:
            return


def has_virtual_host(db: Database, plan: HostPlan) -> bool:
    return plan.is_misdirected or plan.is_reserved or plan.redirects_to_https or bool(merged_matches(db, plan).winners)


@query
def joined_hosts(db: Database, parent: ObjectKey) -> dict[str, tuple[Attachment, ...]]:
    """The hosts on a parent's implicit listeners, each with the route sets that name it, the oldest first."""
    found: dict[str, list[Attachment]] = {}
    for attachment in attached_to(db, parent):
        for host in attachment.hosts:
            found.setdefault(host, []).append(attachment)
    return {host: tuple(attachments) for host, attachments in found.items()}


def joined_host_for(name: str, hosts: Container[str]) -> str:
    """The one of those hosts that takes a request for this name."""
    return one_label_match(name, hosts) or "*"


@query
def _declared_hosts(db: Database, table: RouteTablePlan) -> tuple[HostPlan, ...]:
    names: dict[GatewayListener, set[str]] = {}
    for claim in table.claims:
        names.setdefault(claim.listener, set()).add(claim.name)
    every_name = set(table.misdirected).union(*names.values())
    route_sets: dict[str, dict[tuple[ObjectKey, RouteContext], None]] = {}
    ports: dict[str, int] = {}
    redirected: set[str] = set()
    for listener, own in names.items():
        context = RouteContext(table.scope, listener.parent, listener.port, is_tls=listener.has_tls)
        hosts = [host.pattern for host in listener.hosts] if listener.redirects_to_https else []
        for host, attachment in admitted_hosts(db, table.scope.namespace, listener):
            # A host belongs to the listener that a connection for it would reach.
            if most_specific_host(host, every_name) in own:
                hosts.append(host)
                route_sets.setdefault(host, {})[attachment.meta.key, context] = None
        for host in (*hosts, *(own if listener.has_tls else ())):
            ports.setdefault(host, listener.port)
        if listener.redirects_to_https:
            redirected.update(hosts)
    reserved = every_name - {"*"}
    served = (
        HostPlan(host, port, tuple(route_sets.get(host, ())), host in redirected, is_reserved=host in reserved)
        for host, port in sorted(ports.items())
    )
    port = table.claims[0].listener.port
    return (*served, *(HostPlan(host, port, is_misdirected=True) for host in table.misdirected))


def _joined(db: Database, scope: Scope, listener: GatewayListener, name: str, host: str) -> HostPlan:
    """The virtual host `name`, with the rules of `host`. The oldest route set there stands for all."""
    context = RouteContext(scope, listener.parent, listener.port)
    oldest = tuple((found.meta.key, context) for found in joined_hosts(db, listener.parent).get(host, ())[:1])
    return HostPlan(name, listener.port, oldest, is_reserved=True, joined_host=host)


def _holders(table: RouteTablePlan, plan: HostPlan, routed: Mapping[ObjectKey, Attachment]) -> dict[FieldRef, Meta]:
    """The route sets that route a host on declared listeners, and the listeners that redirect it."""
    holders = {routed[key].host_source(plan.host): routed[key].meta for key, _ in plan.route_sets if key in routed}
    if plan.redirects_to_https:
        for listener in (claim.listener for claim in table.claims if claim.listener.redirects_to_https):
            if any(host_covers(own.pattern, plan.host) for own in listener.hosts):
                holders[listener.source("hosts")] = listener.meta
    return holders


def _plain_hosts(db: Database, table: RouteTablePlan, implicit: GatewayListener) -> TableHosts:
    declared = replace(table, claims=tuple(claim for claim in table.claims if not claim.listener.is_implicit))
    plans = {plan.host: plan for plan in _declared_hosts(db, declared)} if declared.claims else {}
    admitted = (admitted_hosts(db, table.scope.namespace, claim.listener) for claim in declared.claims)
    routed = {found.meta.key: found for _, found in itertools.chain(*admitted) if found.has_http_rules}
    losers: list[Loser] = []
    for host, attachments in joined_hosts(db, implicit.parent).items():
        is_contested = host in plans and has_virtual_host(db, plans[host])
        holders = _holders(declared, plans[host], routed) if is_contested else {}
        if holders and (oldest := min(holders.values())) < attachments[0].meta:
            winner, lost = oldest.key, [attachment.host_source(host) for attachment in attachments]
        else:
            winner, lost = attachments[0].meta.key, list(holders)
            plans[host] = _joined(db, table.scope, implicit, host, host)
        losers += (Loser(source, LossReason.HOST_TAKEN, winner, host, implicit) for source in lost)
    wider = {
        host: plan
        for host, plan in plans.items()
        if host.startswith("*") and (host == "*" if plan.joined_host else has_virtual_host(db, plan))
    }
    for host, plan in plans.items():
        if plan.joined_host.startswith("*."):
            plans[host] = replace(plan, beyond=wider.get(most_specific_host(host[1:], wider) or ""))
    return TableHosts(tuple(plans[host] for host in sorted(plans)), tuple(losers))


def _secure_hosts(db: Database, table: RouteTablePlan, implicit: GatewayListener) -> Iterator[HostPlan]:
    """Those of the table that implicit listeners share. A name that leads to a declared listener gets 421."""
    hosts, declared = joined_hosts(db, implicit.parent), set(table.misdirected)
    names = declared.union(claim.name for claim in table.claims)
    within_declared = (name for name in names if declared and most_specific_host(name, declared))
    for name in sorted({*hosts, *within_declared}):
        if declared and most_specific_host(name, names) in declared:
            yield HostPlan(name, implicit.port, is_misdirected=True)
        else:
            plan = _joined(db, table.scope, implicit, name, joined_host_for(name, hosts))
            is_wildcard = plan.joined_host.startswith("*.")
            yield replace(plan, beyond=_joined(db, table.scope, implicit, "*", "*")) if is_wildcard else plan


@query
def _shard_hosts(db: Database, shard: HostShard) -> tuple[HostPlan, ...]:
    listeners = shard.listeners
    if shard.number is not None:
        return tuple(HostPlan(host, listeners.port, isolated=listeners) for host in routed_hosts(db, shard))
    own = HostPlan(listeners.pattern, listeners.port, is_reserved=listeners.pattern != "*", isolated=listeners)
    return own, *(HostPlan(host, listeners.port, is_misdirected=True) for host in shard.misdirected)


def _shared_hosts(db: Database, table: RouteTablePlan) -> TableHosts:
    """Those of listeners that are not isolated."""
    implicit = next((claim.listener for claim in table.claims if claim.listener.is_implicit), None)
    if implicit is None:
        return TableHosts(_declared_hosts(db, table))
    if implicit.has_tls:
        return TableHosts(tuple(_secure_hosts(db, table, implicit)))
    return _plain_hosts(db, table, implicit)


def _oldest_first(db: Database, plan: HostPlan) -> list[Attachment]:
    """The route sets that have rules for the host. An old one for a wider name lends its age to no other."""
    groups = own_matches(db, plan.isolated, plan.host) if plan.isolated else merged_matches(db, plan).winners
    keys = {found.owner for group in groups for found in group.matches}
    return oldest_first(Attachment.of(route_set) for key in keys if (route_set := route_set_at(db, key)))


@query
def table_hosts(db: Database, table: RouteTablePlan) -> TableHosts:
    shared = replace(table, claims=tuple(claim for claim in table.claims if not claim.listener.is_isolated))
    if shared.claims == table.claims:
        return _shared_hosts(db, table)
    others = _shared_hosts(db, shared) if shared.claims else TableHosts(())
    plans, losers = {plan.host: plan for plan in others.plans}, list(others.losers)
    for plan in (plan for shard in host_shards(db, table) for plan in _shard_hosts(db, shard)):
        rival = plans.setdefault(plan.host, plan)
        if rival is plan or not (plan.isolated and (own := _oldest_first(db, plan))):
            continue
        theirs, listener = _oldest_first(db, rival), plan.isolated.listeners[0]
        redirecting = (claim.listener.meta for claim in shared.claims if claim.listener.redirects_to_https)
        oldest = min([*(found.meta for found in own + theirs), *(redirecting if rival.redirects_to_https else ())])
        plans[plan.host], lost = (plan, theirs) if oldest == own[0].meta else (rival, own)
        losers += (
            Loser(found.host_source(plan.host), LossReason.HOST_TAKEN, oldest.key, plan.host, listener)
            for found in lost
        )
    return TableHosts(tuple(plans.values()), tuple(losers))


# Hosts of a route table that are compiled together, so that a new one does not cost as much as there are.
TablePart = HostShard | RouteTablePlan


def table_parts(db: Database, table: RouteTablePlan) -> Sequence[TablePart]:
    return host_shards(db, table) if all(claim.listener.is_isolated for claim in table.claims) else (table,)


def part_hosts(db: Database, part: TablePart) -> tuple[HostPlan, ...]:
    return _shard_hosts(db, part) if isinstance(part, HostShard) else table_hosts(db, part).plans


def mixed_tables(db: Database, workload: GatewayWorkload) -> Iterator[TableHosts]:
    """The tables for plain HTTP that have both isolated listeners and others."""
    for port in merged_listeners(db, workload).ports:
        if not port.has_tls and len({listener.is_isolated for listener in port.listeners}) > 1:
            for table in port_tables(db, Scope(workload.namespace, is_gateway=True), port, {}):
                yield table_hosts(db, table)


def contested_tables(db: Database, workload: GatewayWorkload) -> Iterator[TableHosts]:
    """The tables for plain HTTP that an implicit listener is on, whether or not a proxy is connected."""
    for port in merged_listeners(db, workload).ports:
        if not port.has_tls and port.listeners[-1].is_implicit:
            for table in port_tables(db, Scope(workload.namespace, is_gateway=True), port, {}):
                yield table_hosts(db, table)


@query
def _served_joined_hosts(db: Database, parent: ObjectKey) -> frozenset[str]:
    served: set[str] = set()
    for workload in gateways_of(db, parent):
        served.update(plan.joined_host for table in contested_tables(db, workload) for plan in table.plans)
        for port in merged_listeners(db, workload).ports:
            if port.has_tls:
                owners = {claim.name: claim.listener.parent for claim in port.claims}
                hosts = joined_hosts(db, parent)
                served.update(host for host in hosts if owners.get(most_specific_host(host, owners) or "") == parent)
    return frozenset(served)


@query
def _routed_hosts(db: Database, key: ObjectKey) -> list[str] | None:
    """Those on which it has a rule. None if it asks for none."""
    route_set = route_set_at(db, key)
    if route_set is None or not route_set.backend_refs:
        return None
    return [
        host for host in route_set.hosts if key in (rule.source.key for rule in rules_in(db, JoinedHost(key, host)))
    ]


def is_shut_out(db: Database, parent: ObjectKey, key: ObjectKey) -> bool:
    """Whether older objects have every request that a route set on a parent's implicit listeners asks for."""
    hosts = _routed_hosts(db, key)
    return hosts is not None and _served_joined_hosts(db, parent).isdisjoint(hosts)
