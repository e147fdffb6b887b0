"""The listener table, which has a row for each filter chain, and the table of the filters that came by ECDS."""

from collections.abc import Iterator

from meshctl.inspect.fieldnames import Message, type_name
from meshctl.inspect.proxy_config.filters import EnvoyAddress, FilterFlags, host_order
from meshctl.inspect.proxy_config.routes import describe_match
from meshctl.output.terminal import table

FALLBACK_CLUSTERS = ("PassthroughCluster", "InboundPassthroughCluster", "BlackHoleCluster")
HTTP_PROTOCOLS = {"http/1.0", "http/1.1", "h2c"}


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
        ("ADDRESSES", "PORT", "MATCH", "DESTINATION"), [row for listener in listeners for row in _rows(listener)]
    )


def _rows(listener: Message) -> Iterator[tuple[object, ...]]:
    addresses = _addresses(listener)
    port = addresses[0].port
    hosts = ",".join(address.host if address.port == port else str(address) for address in addresses)
    for chain in _chains(listener) or [{}]:
        # With a matcher tree, chains are picked by name and their own conditions are ignored.
        by_name = "filterChainMatcher" in listener and chain is not listener.get("defaultFilterChain")
        match = f"Chain: {chain.get('name', '')}" if by_name else _conditions(chain.get("filterChainMatch", {}))
        yield hosts, port or "-", match, _destination(chain)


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


def _type(listener: Message) -> str:
    found = set()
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
