"""A VirtualService's `tcp` and `tls` rules to the branches of a listener."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from controlplane.config.routing.route_set import ConnectionRule, Destination
from controlplane.incremental import Database
from controlplane.model.cluster import DiscoveryType, HashKey
from controlplane.model.listener import TcpProxy
from controlplane.model.names import BLACK_HOLE_CLUSTER
from controlplane.translate.proxies.route_context import RouteContext, upstream


class Branch(NamedTuple):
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


def branches(db: Database, rules: Iterable[ConnectionRule], arrival: RouteContext) -> Iterator[Branch]:
    """In the rules' order. Of two branches for the same connections, the first is to be used."""
    for rule in rules:
        for match in rule.matches:
            if arrival.is_in(match.context):
                proxy = tcp_proxy(db, rule.destinations, arrival)
                yield from (
                    Branch(subnet, name, proxy) for subnet in match.subnets or ("",) for name in match.server_names
                )
