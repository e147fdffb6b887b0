"""The selected rules to Envoy's routes and TCP proxies, with a cluster for each destination."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.diagnostics import FieldRef
from controlplane.config.kubernetes.service import Service
from controlplane.config.routing import route_set
from controlplane.incremental import Database, query
from controlplane.model.cluster import Cluster, DiscoveryType, HashKey, HttpVersion
from controlplane.model.listener import TcpProxy
from controlplane.model.names import ANY_ENDPOINT, BLACK_HOLE_CLUSTER, INVALID_BACKEND, OVER_HTTP2, outbound_cluster
from controlplane.model.proxy import ProxyHeaders
from controlplane.model.route import Forward, Headers, Mirror, Redirect, Respond, Retries, Route, WeightedCluster
from controlplane.translate.proxies.backend_tls import originating_subset
from controlplane.translate.proxies.clusters import cluster_for
from controlplane.translate.proxies.external_names import external_name_refusal
from controlplane.translate.registry.services import clients_pick_endpoint, resolve
from controlplane.translate.routing.selection import RouteContext, RuleMatch
from controlplane.translate.tables import mesh_config

_BROKEN_RULE = Respond(500, "the routing rule for this request is invalid\n")
_INVALID_BACKENDS = Respond(500, "the rule for this request has no valid backend\n")
_UNAVAILABLE = Respond(503, "the rule for this call has no valid backend")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class ConnectionRoute(NamedTuple):
    """Where connections go that are to an address in `subnet`, or to any if it is empty, and that ask for `sni`."""

    subnet: str
    sni: str
    proxy: TcpProxy
    source: FieldRef | None = None


@query
def _defaults(db: Database, own_headers: frozenset[tuple[str, bool]]) -> tuple[Retries, ProxyHeaders]:
    return mesh_config(db).retries, replace(mesh_config(db).proxies.headers, **dict(own_headers))


def destination_port(destination: route_set.Destination, service: Service | None, called_port: int) -> int:
    if destination.port:
        return destination.port
    return service.ports[0].number if service and len(service.ports) == 1 else called_port


def _is_refused(db: Database, to: route_set.Destination, context: RouteContext) -> bool:
    return to.is_confined and bool(external_name_refusal(db, context.scope, to.host, to.port or 0))


def _upstream(
    db: Database,
    destination: route_set.Destination,
    context: RouteContext,
    is_grpc: bool = False,
    is_opaque: bool = False,
) -> tuple[str, Cluster | None]:
    """The cluster's name, and the cluster if it exists. Envoy fails just the traffic for one that does not.

    Traffic that `is_opaque` may be TLS already, so it is passed on as it is even if its Service asks for TLS.
    """
    if not destination.host or _is_refused(db, destination, context):
        return BLACK_HOLE_CLUSTER if is_grpc else INVALID_BACKEND, None  # gRPC's UNAVAILABLE is 503.
    service = resolve(db, context.scope, destination.host)
    host, subset = service.host if service else destination.host, destination.subset
    port = destination_port(destination, service, context.port)
    if service and clients_pick_endpoint(service) and (host, port) != (context.called, context.port):
        subset = subset or ANY_ENDPOINT
    with_tls = ""
    for named in dict.fromkeys((destination.host, host)) if context.scope.is_gateway and not is_opaque else ():
        if with_tls := originating_subset(db, context, named, port):
            host, subset = named, with_tls
            break
    cluster = cluster_for(db, context.scope, host, port, subset)
    if is_grpc and cluster and cluster.http_version is HttpVersion.HTTP1:
        cluster = cluster_for(db, context.scope, host, port, OVER_HTTP2 + with_tls) or cluster
    return cluster.name if cluster else outbound_cluster(host, port, subset), cluster


def _forward(
    db: Database,
    destinations: Sequence[route_set.Destination],
    options: route_set.RuleOptions,
    context: RouteContext,
    is_grpc: bool = False,
) -> Forward:
    targets, hash_keys = [], []
    for to in destinations:
        if to.weight:
            name, cluster = _upstream(db, to, context, is_grpc)
            targets.append(WeightedCluster(name, int(to.weight), to.headers, cluster.lookup_port if cluster else 0))
            if cluster and cluster.balancer.hash_key:
                hash_keys.append(cluster.balancer.hash_key)
    default_retries, headers = _defaults(db, context.scope.headers)
    retries = options.retries or default_retries
    mirrors = (to for to in options.mirrors or () if to.weight and to.host)
    return Forward(
        targets=tuple(targets),
        timeout=options.timeout,
        retries=retries if retries.attempts else None,
        hash_keys=tuple(dict.fromkeys(hash_keys)),
        rewrite=options.rewrite,
        mirrors=tuple(Mirror(_upstream(db, to, context, is_grpc)[0], to.weight) for to in mirrors),
        tells_attempt_count=headers.attempt_count,
        tells_original_host=headers.forwarded_host,
    )


def _redirect(redirect: Redirect, context: RouteContext) -> Redirect:
    own_scheme = "https" if context.is_tls else "http"
    port = context.port if redirect.port == route_set.REQUEST_PORT else redirect.port
    # Where it keeps the request's host, Envoy keeps its port too, unless that is the default or another is written.
    needs_port = redirect.drops_port and not redirect.authority and context.port != _DEFAULT_PORTS[own_scheme]
    is_implied = port == _DEFAULT_PORTS.get(redirect.scheme or own_scheme) and not needs_port
    return replace(redirect, port=0 if is_implied else port)


def _action(db: Database, rule: route_set.HttpRule, context: RouteContext) -> Forward | Respond | Redirect:
    if isinstance(rule.answer, Redirect):
        return _redirect(rule.answer, context)
    if not rule.destinations:
        return rule.answer or _BROKEN_RULE
    shares = [to for to in rule.destinations if to.weight]
    if not any(to.host for to in shares) and shares:
        return _UNAVAILABLE if rule.is_grpc else _INVALID_BACKENDS
    if all(_is_refused(db, to, context) for to in shares) and shares:
        return route_set.REFUSED_ANSWER
    return _forward(db, rule.destinations, rule.options, context, rule.is_grpc)


@functools.cache
def _path_word(kind: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])", "-", kind).lower()


def http_route(db: Database, found: RuleMatch) -> Route:
    rule, match, context = found
    key, options, fault = rule.source.key, rule.options, rule.options.fault or route_set.Fault()
    return Route(
        name=".".join(filter(None, (rule.name, match.name))),
        action=_action(db, rule, context),
        match=match.request,
        headers=options.headers or Headers(),
        delay=fault.delay,
        abort=fault.abort,
        origin=f"/apis/{key.group}/v1/namespaces/{key.namespace}/{_path_word(key.kind)}/{key.name}",
        cors=options.cors,
        stat_prefix=match.stat_prefix,
    )


def plain_route(db: Database, name: str, destination: route_set.Destination, context: RouteContext) -> Route:
    return Route(name, _forward(db, [destination], route_set.RuleOptions(), context))


def tcp_proxy(db: Database, destinations: Sequence[route_set.Destination], context: RouteContext) -> TcpProxy:
    """As in Istio, the settings that belong to the connection and not to a cluster are the first destination's."""
    is_opaque = not context.is_tls
    shares = [(*_upstream(db, to, context, is_opaque=is_opaque), int(to.weight)) for to in destinations if to.weight]
    if not shares:
        return TcpProxy(BLACK_HOLE_CLUSTER)
    name, first, _ = shares[0]
    weights = tuple((name, weight) for name, _, weight in shares) if len(shares) > 1 else ()
    if first is None:
        return TcpProxy(name, weights=weights)
    clusters = [cluster for _, cluster, _ in shares if cluster]
    return TcpProxy(
        cluster=name,
        hash_source_ip=first.balancer.hash_key in (HashKey("peer"), HashKey("source-ip")),
        idle_timeout=first.pool.tcp_idle_timeout,
        max_duration=first.pool.max_connection_duration,
        weights=weights,
        tunnel=first.tunnel,
        lookup_port=first.lookup_port,
        denies_being_http=any(cluster.may_be_http for cluster in clusters),
        keeps_destination=context.scope.has_keys
        and any(cluster.discovery is DiscoveryType.ORIGINAL_DST for cluster in clusters),
    )


def connection_routes(
    db: Database, rules: Iterable[route_set.ConnectionRule], context: RouteContext
) -> Iterator[ConnectionRoute]:
    """In the rules' order. Of two for the same connections, the first is to be used."""
    for rule in rules:
        for match in rule.matches:
            if not context.unmet(match.context):
                proxy = tcp_proxy(db, rule.destinations, context)
                for subnet in match.subnets or ("",):
                    yield from (ConnectionRoute(subnet, sni, proxy, rule.source) for sni in match.server_names)
