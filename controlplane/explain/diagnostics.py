"""What is written and not in force: what the checks find in one object, and what selection has left out, in words."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import Diagnostic, FieldRef
from controlplane.config.keys import GATEWAY_API, ObjectKey
from controlplane.config.kubernetes.service import Service
from controlplane.explain.candidates import refused_routes
from controlplane.explain.routes import Caller, EffectiveRoute
from controlplane.incremental import Database
from controlplane.model.proxy import Proxy
from controlplane.translate.checks import findings, has_checks
from controlplane.translate.checks.no_proxy import is_about_whole_policy, only_on_istios_gateways
from controlplane.translate.proxies.gateway import gateway_key_of
from controlplane.translate.registry.services import definitions
from controlplane.translate.routing.backend_policies import select_policies
from controlplane.translate.routing.listeners import merged_listeners
from controlplane.translate.routing.mesh import ranked_route_sets, select
from controlplane.translate.routing.selection import Loser, LossReason

_WHY = {
    LossReason.NOT_EXPORTED: "it is not exported to the caller",
    LossReason.NOT_IMPORTED: "the caller's Sidecar does not import it",
    LossReason.NOT_SELECTED: "it does not select the caller",
    LossReason.OTHER_NAMESPACE: "it is for callers in its own namespace",
    LossReason.NO_RULE_APPLIES: "none of its rules is for this caller and these ports",
    LossReason.OUTRANKED: "{} comes first",
    LossReason.TRAFFIC_POLICY_TAKEN: "{} comes first",
    LossReason.SUBSET_TAKEN: "another rule has this name",
    LossReason.PORT_TAKEN: "{} has it",
    LossReason.SNI_TAKEN: "{} has it",
    LossReason.CONNECTIONS_TAKEN: "{} comes first",
}
# For one request: for each reason, the field to look at and the words.
_LOSSES = {
    LossReason.NOT_EXPORTED: ("exportTo", "it is not exported to {namespace}"),
    LossReason.NOT_ON_PORT: ("hosts", "its host is an ExternalName that does not list this port"),
    LossReason.NOT_IMPORTED: ("hosts", "the caller's Sidecar does not import it"),
    LossReason.NOT_ATTACHED: ("gateways", "it is for gateways only; add mesh to them"),
    LossReason.NO_RULE_APPLIES: ("http", "{loser.name}"),
    LossReason.OUTRANKED: ("hosts", "sidecars obey one for each host, and {loser.winner.name} comes first"),
}
_LOSSES_ON_GATEWAY = _LOSSES | {
    LossReason.NOT_ATTACHED: ("gateways", "it is bound to no server here that admits its host"),
    LossReason.OUTRANKED: ("http", "{loser.winner} comes first, and also has a rule for every request"),
    LossReason.LESS_SPECIFIC: ("hosts", "{loser.name} is more specific, and has a virtual host of its own"),
    LossReason.HOST_TAKEN: ("hosts", "{loser.winner} has the host"),
}
_LOSSES_OF_GATEWAY_API = {
    LossReason.NOT_EXPORTED: (
        "parentRefs",
        "it is only for callers in {loser.source.key.namespace}",
    ),
    LossReason.NOT_ON_PORT: ("parentRefs", "its Service is an ExternalName that does not list this port"),
    LossReason.NOT_IMPORTED: ("parentRefs", "the caller's Sidecar does not import it"),
    LossReason.NOT_ATTACHED: ("parentRefs", "sidecars obey it only for a Service that is among its parents"),
    LossReason.NO_RULE_APPLIES: ("parentRefs", "{loser.name}"),
    LossReason.OUTRANKED: (
        "parentRefs",
        "{loser.winner} comes first, as the caller's own or as the older",
    ),
}


def diagnostics_of(db: Database, key: ObjectKey) -> tuple[Diagnostic, ...]:
    """Those that depend on other objects too. The parser's own are not among them."""
    return findings(db, key) if has_checks(key) else ()


def voids_policy(db: Database, diagnostic: Diagnostic) -> bool:
    """Whether a `NoProxy` diagnostic means that nothing enforces its policy, or that a gateway is left open."""
    opens_gateway = (diagnostic.message, diagnostic.hint) in only_on_istios_gateways(db).get(diagnostic.subject, ())
    return opens_gateway or is_about_whole_policy(diagnostic)


class Overruled(NamedTuple):
    """Something that is written and not in force. `name` is its kind, or the part of it that has lost."""

    name: str
    why: str
    source: FieldRef


def _overruled(loser: Loser, why: str = "") -> Overruled:
    source, port = loser.source, loser.listener and loser.listener.port
    names = {
        LossReason.TRAFFIC_POLICY_TAKEN: "trafficPolicy",
        LossReason.SUBSET_TAKEN: f"subset {loser.name}",
        LossReason.PORT_TAKEN: f"port {port}",
        LossReason.SNI_TAKEN: f"{loser.name}:{port}",
    }
    if loser.reason is LossReason.NOT_EXPORTED and source.key.group == GATEWAY_API:
        why = _WHY[LossReason.OTHER_NAMESPACE]
    if loser.reason is LossReason.NOT_SELECTED:
        source = source.at("spec", "workloadSelector")
    return Overruled(names.get(loser.reason, source.key.kind), (why or _WHY[loser.reason]).format(loser.winner), source)


def _unused_route_sets(db: Database, caller: Caller, host: str, routes: Iterable[EffectiveRoute]) -> list[Loser]:
    """Those for a host that give a sidecar none of these routes, on any port."""
    sources = ((route.rule and route.rule.delegated_by) or route.source for route in routes)
    used = {source.key for source in sources if source}
    ranked = ranked_route_sets(db, caller.scope.namespace, host, or_within=True)
    not_imported = {
        found.meta.key
        for found in ranked.winners
        if not any(egress.imports.has_rules(found.meta.namespace, found.mesh_hosts) for egress in caller.listeners)
    }
    selection = select(
        ranked, not_imported - used, lambda found: [found] if found.meta.key in used else [], lambda *_: True
    )
    return sorted(selection.losers, key=lambda loser: loser.source)


def overruled_for_host(
    db: Database, caller: Caller, named: Service, service: Service, routes: list[EffectiveRoute]
) -> Iterator[Overruled]:
    """The definitions, route sets and backend policies that a caller does not obey. `named` resolves to `service`."""
    for other in definitions(db, named.host):
        if (key := other.meta.key) not in (named.meta.key, *named.merged):
            yield Overruled(key.kind, f"{named.meta.key} is used instead", FieldRef(key))
    if not caller.gateway:
        yield from map(_overruled, _unused_route_sets(db, caller, named.host, routes))
    for loser in select_policies(db, caller.scope, service).losers:
        yield _overruled(loser, "{} is used instead" if loser.reason is LossReason.OUTRANKED else "")


def overruled_listeners(db: Database, proxy: Proxy) -> list[Overruled]:
    """A gateway's listeners and rules that have lost a port or an SNI, and the routes that it does not accept."""
    losers = merged_listeners(db, gateway_key_of(db, proxy).workload).losers
    refused = (Overruled(source.key.kind, why, source) for why, source in refused_routes(db, proxy))
    return [*(_overruled(loser) for loser in losers if loser.reason in _WHY), *refused]


def why_not_applied(loser: Loser, proxy: Proxy, namespace: str) -> tuple[str, FieldRef]:
    """Why a route set has no say in a request from this namespace, and the field to look at, written or not."""
    losses = _LOSSES_ON_GATEWAY if proxy.is_gateway else _LOSSES
    field, words = (_LOSSES_OF_GATEWAY_API if loser.source.key.group == GATEWAY_API else losses)[loser.reason]
    if loser.reason is LossReason.OUTRANKED and loser.winner and loser.winner.group == GATEWAY_API:
        words = _LOSSES_OF_GATEWAY_API[loser.reason][1]
    text = words.format(loser=loser, namespace=namespace or "every namespace")
    return text, FieldRef(loser.source.key, ("spec", field))
