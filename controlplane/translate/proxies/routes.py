"""A VirtualService's HTTP rules to routes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.istio.http_options import REQUEST_PORT
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing.route_set import (
    ConnectionRule,
    Destination,
    Fault,
    HttpRule,
    RuleOptions,
)
from controlplane.incremental import Database
from controlplane.model.cluster import Cluster, DiscoveryType, HashKey
from controlplane.model.listener import TcpProxy
from controlplane.model.names import ANY_ENDPOINT, BLACK_HOLE_CLUSTER, outbound_cluster
from controlplane.model.route import Forward, Headers, Mirror, Redirect, Respond, Retries, Route, WeightedCluster
from controlplane.translate.frontends.istio.delegation import http_rules
from controlplane.translate.proxies.clusters import cluster_for
from controlplane.translate.registry.services import clients_pick_endpoint, resolve
from controlplane.translate.routing.selection import RouteContext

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


class ConnectionRoute(NamedTuple):
    """Connections to an address in `subnet`, or to any if it is empty, whose TLS asks for `server_name`."""

    subnet: str
    server_name: str
    proxy: TcpProxy


def tcp_proxy(db: Database, destinations: Sequence[Destination], arrival: RouteContext) -> TcpProxy:
    """As in Istio, the settings that belong to the connection and not to a cluster are the first destination's."""
    shares = [(*upstream(db, to, arrival), int(to.weight)) for to in destinations if to.weight]
    if not shares:
        return TcpProxy(BLACK_HOLE_CLUSTER)
    name, cluster, _ = shares[0]
    weights = tuple((name, weight) for name, _, weight in shares) if len(shares) > 1 else ()
    if cluster is None:
        return TcpProxy(name, weights=weights)
    return TcpProxy(
        cluster=name,
        hash_source_ip=cluster.balancer.hash_key in (HashKey("peer"), HashKey("source-ip")),
        idle_timeout=cluster.pool.tcp_idle_timeout,
        max_duration=cluster.pool.max_connection_duration,
        weights=weights,
        tunnel=cluster.tunnel,
        lookup_port=cluster.lookup_port,
        denies_being_http=any(each and each.may_be_http for _, each, _ in shares),
        keeps_destination=arrival.scope.has_keys
        and any(each and each.discovery is DiscoveryType.ORIGINAL_DST for _, each, _ in shares),
    )


def connection_routes(
    db: Database, rules: Iterable[ConnectionRule], arrival: RouteContext
) -> Iterator[ConnectionRoute]:
    """In the rules' order. Of two branches for the same connections, the first is to be used."""
    for rule in rules:
        for match in rule.matches:
            if arrival.is_in(match.context):
                proxy = tcp_proxy(db, rule.destinations, arrival)
                yield from (
                    ConnectionRoute(subnet, name, proxy)
                    for subnet in match.subnets or ("",)
                    for name in match.server_names
                )


def destination_port(destination: Destination, service: Service | None, arrival_port: int) -> int:
    if destination.port:
        return destination.port
    return service.ports[0].number if service and len(service.ports) == 1 else arrival_port


def upstream(db: Database, destination: Destination, arrival: RouteContext) -> tuple[str, Cluster | None]:
    """The cluster's name, and the cluster if it exists. Envoy fails just the traffic for one that does not."""
    service = resolve(db, arrival.scope, destination.host)
    host, subset = service.host if service else destination.host, destination.subset
    port = destination_port(destination, service, arrival.port)
    if service and clients_pick_endpoint(service) and (host, port) != (arrival.called, arrival.port):
        subset = subset or ANY_ENDPOINT
    return outbound_cluster(host, port, subset), cluster_for(db, arrival.scope, host, port, subset)
