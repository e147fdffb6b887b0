"""Selecting resources by the filter flags, and their tables.

An endpoint's row is one host of a cluster, and a listener's one filter chain. Routes are in the order Envoy tries them.
"""

import ipaddress
import re
from collections.abc import Iterator
from typing import NamedTuple, Self

from meshctl.addresses import HostPort
from meshctl.inspect.dump import Message, type_name
from meshctl.output.terminal import table

# The first column has room for an ordinary name, so that most filtered tables line up with each other.
_CLUSTER_HEADINGS = ("SERVICE FQDN".ljust(32), "PORT", "SUBSET", "DIRECTION", "TYPE")
FALLBACK_CLUSTERS = ("PassthroughCluster", "InboundPassthroughCluster", "BlackHoleCluster")
HTTP_PROTOCOLS = {"http/1.0", "http/1.1", "h2c"}
DOMAINS_SHOWN = 2
RULE_PATH = re.compile(r"/apis/[^/]+/[^/]+/namespaces/(?P<namespace>[^/]+)/(?P<kind>[^/]+)/(?P<name>[^/]+)")
_ROUTE_KINDS = {"http-route": " (HTTPRoute)", "grpc-route": " (GRPCRoute)"}


class FilterFlags(NamedTuple):
    """The command's filter flags. None lets everything through."""

    port: int | None = None
    address: str | None = None
    type: str | None = None
    name: str | None = None
    fqdn: str | None = None
    subset: str | None = None
    direction: str | None = None
    cluster: str | None = None
    status: str | None = None


class EnvoyAddress(NamedTuple):
    """Envoy's Address message: an IP address and a port, a Unix socket, or an internal listener."""

    host: str
    port: int = 0

    @classmethod
    def of(cls, address: Message) -> Self:
        match address:
            case {"socketAddress": socket}:
                return cls(socket.get("address", ""), socket.get("portValue", 0))
            case {"pipe": pipe}:
                return cls(f"unix://{pipe.get('path', '')}")
            case {"envoyInternalAddress": internal}:
                return cls(f"envoy://{internal.get('serverListenerName', '')}/{internal.get('endpointId', '')}")
        return cls("-")

    def __str__(self) -> str:
        return str(HostPort(self.host, self.port)) if self.port else self.host

    def has_host(self, text: str | None) -> bool:
        return text is None or host_order(text.strip("[]").lower()) == host_order(self.host.lower())


def host_order(host: str) -> tuple[int, int, str]:
    """Puts 10.0.0.9 before 10.0.0.10, and is the same for every spelling of an IPv6 address."""
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return 0, 0, host.removeprefix("unix://")
    return ip.version, int(ip), ""


class ClusterName(NamedTuple):
    """The parts of `direction|port|subset|fqdn`, in the order that they sort by. Any other name is all `fqdn`."""

    fqdn: str
    subset: str = ""
    port: int = 0
    direction: str = ""

    @classmethod
    def parse(cls, name: str) -> Self:
        parts = re.fullmatch(r"([^|]+)\|([0-9]{1,5})\|([^|]*)\|(.*)", name)
        if parts:
            return cls(parts[4], parts[3], int(parts[2]), parts[1])
        return cls(name, port=int(udp[1])) if (udp := re.fullmatch(r"udp\|([0-9]{1,5})", name)) else cls(name)


def name_of(cluster: Message) -> ClusterName:
    return ClusterName.parse(cluster.get("name", ""))


def select_clusters(clusters: list[Message], filters: FilterFlags) -> list[Message]:
    def wanted(cluster: Message) -> bool:
        name = name_of(cluster)
        return (
            # The whole name counts, so that one copied from a route finds its cluster.
            (filters.fqdn or "") in cluster.get("name", "")
            and (filters.subset or "") in name.subset
            and filters.port in (None, name.port)
            and filters.direction in (None, name.direction)
        )

    return sorted(filter(wanted, clusters), key=name_of)


def cluster_table(clusters: list[Message]) -> str:
    return table(_CLUSTER_HEADINGS, map(_cluster_row, clusters))


def _cluster_row(cluster: Message) -> list[object]:
    name = name_of(cluster)
    # STATIC is the enum's zero, which a dump may leave out.
    discovery = cluster.get("clusterType", {}).get("name") or cluster.get("type") or "STATIC"
    if discovery == "envoy.cluster.dns":
        is_logical = cluster["clusterType"].get("typedConfig", {}).get("allAddressesInSingleEndpoint")
        discovery = "LOGICAL_DNS" if is_logical else "STRICT_DNS"
    return [cell or "-" for cell in (name.fqdn, name.port, name.subset, name.direction, discovery)]


def select_endpoints(statuses: list[Message], filters: FilterFlags) -> list[Message]:
    """The clusters that have a matching host, each with those hosts alone."""

    def wanted(host: Message) -> bool:
        address = _address(host)
        return (
            address.has_host(filters.address)
            and filters.port in (None, address.port)
            and filters.status in (None, _status(host))
        )

    return [
        cluster | {"hostStatuses": hosts}
        for cluster in sorted(statuses, key=name_of)
        if filters.cluster is None or filters.cluster.lower() == cluster.get("name", "").lower()
        if (hosts := list(filter(wanted, cluster.get("hostStatuses", ()))))
    ]


def endpoint_table(statuses: list[Message], outliers_known: bool) -> str:
    def outlier_check(host: Message) -> str:
        if not outliers_known:
            return "-"
        return "FAILED" if host.get("healthStatus", {}).get("failedOutlierCheck") else "OK"

    rows = [
        (_address(host), _status(host), outlier_check(host), cluster.get("name", ""))
        for cluster in statuses
        for host in cluster["hostStatuses"]
    ]
    rows.sort(key=lambda row: (host_order(row[0].host), row[0].port, row[3]))
    return table(("ENDPOINT", "STATUS", "OUTLIER CHECK", "CLUSTER"), rows)


def _address(host: Message) -> EnvoyAddress:
    return EnvoyAddress.of(host.get("address", {}))


def _status(host: Message) -> str:
    return str(host.get("healthStatus", {}).get("edsHealthStatus", "UNKNOWN"))


def select_listeners(listeners: list[Message], filters: FilterFlags) -> list[Message]:
    def wanted(listener: Message) -> bool:
        return filters.type in (None, _type(listener)) and any(
            address.has_host(filters.address) and filters.port in (None, address.port)
            for address in _addresses(listener)
        )

    def order(listener: Message) -> tuple[object, ...]:
        first = _addresses(listener)[0]
        return first.port, host_order(first.host), listener.get("name", "")

    return sorted(filter(wanted, listeners), key=order)


def listener_table(listeners: list[Message]) -> str:
    return table(
        ("ADDRESSES", "PORT", "MATCH", "DESTINATION"),
        [row for listener in listeners for row in _listener_rows(listener)],
    )


def _listener_rows(listener: Message) -> Iterator[tuple[object, ...]]:
    addresses = _addresses(listener)
    port = addresses[0].port
    hosts = ",".join(address.host if address.port == port else str(address) for address in addresses)
    udp = _udp_proxy(listener)
    for chain in _chains(listener) or [{}]:
        # With a matcher tree, chains are picked by name and their own conditions are ignored.
        by_name = "filterChainMatcher" in listener and chain is not listener.get("defaultFilterChain")
        match = f"Chain: {chain.get('name', '')}" if by_name else _conditions(chain.get("filterChainMatch", {}))
        yield hosts, port or "-", *(("UDP", _udp_destination(udp)) if udp else (match, _destination(chain)))


def _addresses(listener: Message) -> list[EnvoyAddress]:
    if "internalListener" in listener:
        return [EnvoyAddress(f"envoy://{listener.get('name', '')}")]
    return [EnvoyAddress.of(entry.get("address", {})) for entry in (listener, *listener.get("additionalAddresses", ()))]


def _chains(listener: Message) -> list[Message]:
    default = [listener["defaultFilterChain"]] if "defaultFilterChain" in listener else []
    return [*listener.get("filterChains", ()), *default]


def _filter_config(chain: Message, message_name: str) -> Message | None:
    # A filter's name is free text. Its configuration's type says what it is.
    configs = (network_filter.get("typedConfig", {}) for network_filter in chain.get("filters", ()))
    return next((config for config in configs if type_name(config).endswith(f".{message_name}")), None)


def _udp_proxy(listener: Message) -> Message | None:
    return _filter_config({"filters": listener.get("listenerFilters", ())}, "UdpProxyConfig")


def _udp_destination(proxy: Message) -> str:
    match proxy:
        case {"matcher": {"onNoMatch": {"action": {"typedConfig": {"cluster": name}}}}} | {"cluster": name}:
            return _cluster(name)
    return "UDP proxy"


def _type(listener: Message) -> str:
    found = {"UDP"} if _udp_proxy(listener) else set()
    for chain in _chains(listener):
        if _filter_config(chain, "HttpConnectionManager"):
            found.add("HTTP")
        elif (tcp := _filter_config(chain, "TcpProxy")) and tcp.get("cluster") != "BlackHoleCluster":
            found.add("TCP")
    return "+".join(sorted(found)) or "UNKNOWN"


def _conditions(match: Message) -> str:
    def ranges(key: str) -> str:
        return ",".join(f"{cidr.get('addressPrefix', '')}/{cidr.get('prefixLen', 0)}" for cidr in match.get(key, ()))

    protocols = match.get("applicationProtocols", ())
    destination = ranges("prefixRanges")
    if "destinationPort" in match:
        destination = f"{destination or '*'}:{match['destinationPort']}"
    conditions = {
        "SNI": ",".join(match.get("serverNames", ())),
        "Trans": match.get("transportProtocol"),
        "App": "HTTP" if set(protocols) == HTTP_PROTOCOLS else ",".join(protocols),
        "Addr": destination,
        "Source": ranges("sourcePrefixRanges") or ranges("directSourcePrefixRanges"),
    }
    return "; ".join(f"{label}: {value}" for label, value in conditions.items() if value) or "ALL"


def _destination(chain: Message) -> str:
    if http := _filter_config(chain, "HttpConnectionManager"):
        if "routeConfig" in http:
            return _inline_routes(http["routeConfig"].get("virtualHosts", []))
        return f"Route: {http['rds'].get('routeConfigName', '')}" if "rds" in http else "HTTP"
    if tcp := _filter_config(chain, "TcpProxy"):
        weighted = tcp.get("weightedClusters", {}).get("clusters", ())
        shares = ", ".join(f"{cluster.get('name')} (weight {cluster.get('weight', 0)})" for cluster in weighted)
        return _cluster(shares or tcp.get("cluster", ""))
    return "Non-HTTP/Non-TCP"


def _cluster(name: str) -> str:
    return name if name in FALLBACK_CLUSTERS else f"Cluster: {name}"


def _inline_routes(hosts: list[Message]) -> str:
    match hosts:
        case [{"domains": ["*"], "routes": [{"match": match, "route": {"cluster": cluster}}]}]:
            if describe_match(match) == "/*":
                return _cluster(cluster)
    described = []
    for host in hosts:
        domains = ",".join(domain for domain in host.get("domains", ()) if domain != "*")
        paths = ", ".join(describe_match(route.get("match", {})) for route in host.get("routes", ()))
        described.append(f"{domains} {paths}".strip())
    return f"Inline Route: {'; '.join(described)}"


def ecds_table(extensions: list[Message]) -> str:
    rows = []
    for extension in extensions:
        wrapped = extension.get("typedConfig", {}).get("defaultFilterChain", {}).get("filters")
        for config in (http_filter.get("typedConfig", {}) for http_filter in wrapped or [extension]):
            rows.append((extension.get("name", ""), type_name(config).rpartition(".")[2], _rules(config)))
    return table(("NAME", "TYPE", "RULES"), rows)


def _rules(config: Message) -> str:
    rules = config.get("rules")
    if not isinstance(rules, dict):
        return "-"
    return f"{rules.get('action', 'ALLOW')}: {', '.join(rules.get('policies', ())) or 'nothing'}"


def select_routes(tables: list[Message], filters: FilterFlags) -> list[Message]:
    def order(routes: Message) -> tuple[int, str]:
        name = routes.get("name", "")
        return int(name) if re.fullmatch("[0-9]{1,5}", name) else 1 << 20, name

    # Envoy dumps an inline table once for each filter chain that holds it.
    distinct = {repr(routes): routes for routes in tables if filters.name in (None, routes.get("name", ""))}
    return sorted(distinct.values(), key=order)


def route_table(tables: list[Message]) -> str:
    headings = ("NAME", "VHOST NAME", "DOMAINS", "MATCH", "VIRTUAL SERVICE")
    return table(headings, [row for routes in tables for row in _route_rows(routes)])


def _route_rows(routes: Message) -> Iterator[tuple[str, ...]]:
    name = routes.get("name") or "-"
    if not routes.get("virtualHosts"):
        yield name, "-", "-", "/*", "404"
    for host in routes.get("virtualHosts", ()):
        start = name, host.get("name", ""), _domains(host.get("domains", []))
        if not host.get("routes"):
            yield *start, "/*", "404"
        for route in host.get("routes", ()):
            # These match by what a filter has recorded, and would all look as if they took every request.
            step = f" ({route['name']})" if route.get("name", "").startswith("on-demand|") else ""
            yield *start, describe_match(route.get("match", {})) + step, _virtual_service(route)


def _domains(domains: list[str]) -> str:
    """The first few domains, without the spellings that only add a port, a dot or the cluster's suffix."""
    known = set(domains)

    def adds_nothing(domain: str) -> bool:
        shorter = (re.sub(ending, "", domain) for ending in (r":(\d+|\*)$", r"\.$", r"\.svc(\.cluster\.local)?$"))
        return any(other != domain and other in known for other in shorter)

    kept = [domain for domain in domains if not adds_nothing(domain)]
    more = f" + {len(kept) - DOMAINS_SHOWN} more..." if len(kept) > DOMAINS_SHOWN else ""
    return ", ".join(kept[:DOMAINS_SHOWN]) + more


def _virtual_service(route: Message) -> str:
    match route:
        case {"metadata": {"filterMetadata": {"istio": {"config": str(path)}}}}:
            rule = RULE_PATH.fullmatch(path)
            return f"{rule['name']}.{rule['namespace']}{_ROUTE_KINDS.get(rule['kind'], '')}" if rule else path
    return ""


def describe_match(match: Message) -> str:
    """The path, then the header and query conditions, without which many routes would look the same."""
    headers = [_condition(header) for header in match.get("headers", ())]
    parameters = [f"?{_condition(parameter)}" for parameter in match.get("queryParameters", ())]
    return " ".join([_path(match), *headers, *parameters])


def _path(match: Message) -> str:
    match match:
        case {"prefix": prefix}:
            return f"{prefix}*"
        case {"path": path}:
            return str(path)
        case {"pathSeparatedPrefix": prefix}:
            return f"PathPrefix:{prefix}"
        case {"safeRegex": {"regex": regex}}:
            return f"regex {regex}"
        case {"connectMatcher": _}:
            return "CONNECT"
    return "-"


def _condition(matcher: Message) -> str:
    match matcher.get("stringMatch", matcher):
        case {"exact": text} | {"exactMatch": text}:
            test = f"={text}"
        case {"prefix": text} | {"prefixMatch": text}:
            test = f"={text}*"
        case {"suffix": text} | {"suffixMatch": text}:
            test = f"=*{text}"
        case {"contains": text} | {"containsMatch": text}:
            test = f"=*{text}*"
        case {"safeRegex": {"regex": text}} | {"safeRegexMatch": {"regex": text}}:
            test = f"~{text}"
        case {"rangeMatch": bounds}:
            test = f"=[{bounds.get('start', 0)},{bounds.get('end', 0)})"
        case _:
            test = ""
    negated = bool(matcher.get("invertMatch")) != (matcher.get("presentMatch") is False)
    return f"{'!' if negated else ''}{matcher.get('name', '')}{test}"
