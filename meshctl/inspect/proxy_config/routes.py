"""The route table: a row for each route, in the order in which Envoy tries them."""

import re
from collections.abc import Iterator

from meshctl.inspect.fieldnames import Message
from meshctl.inspect.proxy_config.filters import FilterFlags
from meshctl.output.terminal import table

DOMAINS_SHOWN = 2
RULE_PATH = re.compile(r"/apis/[^/]+/[^/]+/namespaces/(?P<namespace>[^/]+)/[^/]+/(?P<name>[^/]+)")


def select_routes(tables: list[Message], filters: FilterFlags) -> list[Message]:
    def order(routes: Message) -> tuple[int, str]:
        name = routes.get("name", "")
        return int(name) if re.fullmatch("[0-9]{1,5}", name) else 1 << 20, name

    # Envoy dumps an inline table once for each filter chain that holds it.
    distinct = {repr(routes): routes for routes in tables if filters.name in (None, routes.get("name", ""))}
    return sorted(distinct.values(), key=order)


def route_table(tables: list[Message]) -> str:
    headings = ("NAME", "VHOST NAME", "DOMAINS", "MATCH", "VIRTUAL SERVICE")
    return table(headings, [row for routes in tables for row in _rows(routes)])


def _rows(routes: Message) -> Iterator[tuple[str, ...]]:
    name = routes.get("name") or "-"
    if not routes.get("virtualHosts"):
        yield name, "-", "-", "/*", "404"
    for host in routes.get("virtualHosts", ()):
        start = name, host.get("name", ""), _domains(host.get("domains", []))
        if not host.get("routes"):
            yield *start, "/*", "404"
        for route in host.get("routes", ()):
            yield *start, describe_match(route.get("match", {})), _virtual_service(route)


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
            return f"{rule['name']}.{rule['namespace']}" if rule else path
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
