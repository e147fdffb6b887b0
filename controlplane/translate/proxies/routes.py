"""A VirtualService's HTTP rules to routes."""

from collections.abc import Sequence

from msgspec.structs import replace

from controlplane.config.istio.http_actions import REQUEST_PORT
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.routing.route_set import Destination, Fault, HttpRule, RuleOptions
from controlplane.incremental import Database
from controlplane.model.route import Forward, Headers, Mirror, Redirect, Respond, Retries, Route, WeightedCluster
from controlplane.translate.frontends.istio.delegation import http_rules
from controlplane.translate.proxies.route_context import RouteContext, upstream

_BROKEN_RULE = Respond(500, "the routing rule for this request is invalid\n")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def _forward(db: Database, destinations: Sequence[Destination], options: RuleOptions, arrival: RouteContext) -> Forward:
    targets, hash_keys = [], []
    for destination in destinations:
        if destination.weight:
            name, cluster = upstream(db, destination, arrival)
            targets.append(
                WeightedCluster(
                    name, int(destination.weight), destination.headers, cluster.lookup_port if cluster else 0
                )
            )
            if cluster and cluster.balancer.hash_key:
                hash_keys.append(cluster.balancer.hash_key)
    retries = options.retries or Retries()
    return Forward(
        targets=tuple(targets),
        timeout=options.timeout,
        retries=retries if retries.attempts else None,
        hash_keys=tuple(dict.fromkeys(hash_keys)),
        rewrite=options.rewrite,
        mirrors=tuple(Mirror(upstream(db, to, arrival)[0], to.weight) for to in options.mirrors or () if to.weight),
    )


def _action(db: Database, rule: HttpRule, arrival: RouteContext) -> Forward | Respond | Redirect:
    if isinstance(rule.answer, Redirect):
        port = arrival.port if rule.answer.port == REQUEST_PORT else rule.answer.port
        scheme = rule.answer.scheme or ("https" if arrival.is_tls else "http")
        return replace(rule.answer, port=0 if port == _DEFAULT_PORTS.get(scheme) else port)
    if rule.destinations:
        return _forward(db, rule.destinations, rule.options, arrival)
    return rule.answer or _BROKEN_RULE


def rule_routes(db: Database, virtual_service: VirtualService, arrival: RouteContext) -> list[Route]:
    routes = []
    for meta, rule in http_rules(db, virtual_service):
        matches = [match for match in rule.matches if arrival.is_in(match.context)]
        if not matches:
            continue
        origin = f"/apis/networking.istio.io/v1/namespaces/{meta.namespace}/virtual-service/{meta.name}"
        action, options = _action(db, rule, arrival), rule.options
        headers, fault = options.headers or Headers(), options.fault or Fault()
        for match in matches:
            name = ".".join(filter(None, (rule.name, match.name)))
            routes.append(
                Route(
                    name,
                    action,
                    match.request,
                    headers,
                    fault.delay,
                    fault.abort,
                    origin,
                    options.cors,
                    match.stat_prefix,
                    rule.position,
                )
            )
    return routes


def plain_route(db: Database, name: str, destination: Destination, arrival: RouteContext) -> Route:
    return Route(name, _forward(db, [destination], RuleOptions(), arrival))
