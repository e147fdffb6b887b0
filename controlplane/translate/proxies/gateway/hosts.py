"""The virtual hosts of a gateway's route tables."""

from msgspec.structs import replace

from controlplane.incremental import Database
from controlplane.model.route import Redirect, RequestMatch, Respond, Route, TextMatch, VirtualHost
from controlplane.translate.proxies.routes import http_routes
from controlplane.translate.routing.selection import RuleMatch
from controlplane.translate.routing.virtual_hosts import HostPlan, in_force, merged_matches

# Ends the routes of a wildcard that stands for one label, so that its requests do not go on to those beyond it.
NO_PATH = Route("no-path", Respond(404, ""))
_MISDIRECTED = Route("misdirected", Respond(421, "this host needs a connection of its own\n"))
_NOT_HTTPS = RequestMatch(without_headers=(("x-forwarded-proto", TextMatch("exact", "https")),))
_TO_HTTPS = Route("to-https", Redirect(scheme="https"), _NOT_HTTPS)

# A route, and the rule that it comes from if there is one.
SourcedRoute = tuple[Route, RuleMatch | None]


def _for_one_label(db: Database, plan: HostPlan, own: list[SourcedRoute]) -> list[SourcedRoute]:
    """A star in Envoy stands for any number of labels. The names that have more than one get the routes `beyond`."""
    beyond = host_routes(db, plan.beyond) if plan.beyond else []
    if plan.beyond and plan.beyond.redirects_to_https:
        beyond.insert(0, (_TO_HTTPS, None))
    if beyond and not (own and own[-1][0].match.matches_everything):
        own.append((NO_PATH, None))
    regex = "(?i)[^.]+" + plan.joined_host[1:].replace(".", r"\.") + "(:.*)?"
    headers = ((":authority", TextMatch("regex", regex)),)
    return [(replace(route, match=replace(route.match, headers=headers)), rule) for route, rule in own] + beyond


def host_routes(db: Database, plan: HostPlan) -> list[SourcedRoute]:
    if plan.is_misdirected:
        return [(_MISDIRECTED, None)]
    matches = list(in_force(merged_matches(db, plan).winners))
    routes: list[SourcedRoute] = list(zip(http_routes(db, matches), matches, strict=True))
    return _for_one_label(db, plan, routes) if plan.joined_host.startswith("*.") else routes


def gateway_virtual_host(db: Database, plan: HostPlan) -> VirtualHost | None:
    routes = tuple(route for route, _ in host_routes(db, plan))
    if not (routes or plan.redirects_to_https or plan.is_reserved):
        return None
    return VirtualHost(f"{plan.host}:{plan.port}", (plan.host,), routes, plan.redirects_to_https)
