"""A gateway sends each request where the Gateway API's specification says, which `expected` spells out by itself."""

import itertools
import random
from collections import Counter

import pytest
from envoy.config.route.v3.route_pb2 import RouteConfiguration

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import RDS
from meshctl.inputs.rendered import decoded
from tests.support.compiled import Compiled
from tests.support.gateway_objects import NAME_LABEL, a_filter, api_route, kubernetes_gateway, listener, parent, rule

PROXY = Proxy("edge", "istio-system", ("10.244.0.61",), True, frozenset({(NAME_LABEL, "edge")}))
PATTERNS = ["", "*.test", "*.a.test", "a.test", "x.a.test", "*.x.a.test"]
HOSTS = ["a.test", "b.test", "x.a.test", "y.a.test", "z.x.a.test", "test", "else.example"]
PATHS = ["/", "/a", "/a/", "/a/b", "/ab", "/a/b/c"]
_SOME_NAMES = [(), ("a",), ("a", "b")]
REQUESTS = list(itertools.product(HOSTS, PATHS, ["GET", "POST"], _SOME_NAMES, _SOME_NAMES))


def random_route(rng, name, listeners):
    """Each rule redirects to a host that names it."""

    def match():
        named = [[{"name": name, "value": "1"} for name in rng.sample("ab", rng.choice([0, 0, 1, 2]))] for _ in "12"]
        path = {"type": rng.choice(["PathPrefix", "PathPrefix", "Exact"]), "value": rng.choice(PATHS)}
        return {"path": path, "headers": named[0], "queryParams": named[1]} | rng.choice([{}, {}, {"method": "GET"}])

    namespace, section = rng.choice(["a", "a-b", "b"]), rng.choice([None, None, *listeners])
    rules = [
        rule(
            matches=[match() for _ in range(rng.randint(1, 2))],
            filters=[a_filter("RequestRedirect", hostname=f"rule{number}.{name}.{namespace}")],
        )
        for number in range(rng.randint(1, 3))
    ]
    return api_route(
        name,
        *rules,
        parents=[parent(sectionName=section["name"]) if section else parent()],
        hostnames=rng.sample(PATTERNS[1:], rng.choice([0, 1, 1, 2])),
        namespace=namespace,
        created=rng.choice(["2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"]),
    )


def covers(pattern, host):
    return pattern in ("", host) or (pattern.startswith("*") and host.endswith(pattern[1:]))


def specificity(pattern):
    return not pattern.startswith("*") and bool(pattern), len(pattern)


def holds(match, path, method, headers, query):
    value = match["path"]["value"]
    is_there = path == value if match["path"]["type"] == "Exact" else f"{path}/".startswith(value.rstrip("/") + "/")
    named = ((match["headers"], headers), (match["queryParams"], query))
    return is_there and match.get("method", method) == method and all(e["name"] in on for es, on in named for e in es)


def expected(listeners, routes, host, *request):
    """The rule that wins. A request belongs to the most specific listener, which narrows its routes' wider hosts."""
    if not (fitting := [own for own in listeners if covers(own.get("hostname", ""), host)]):
        return None
    chosen, candidates = max(fitting, key=lambda own: specificity(own.get("hostname", ""))), []
    for route in routes:
        spec, meta = route["spec"], route["metadata"]
        patterns = [pattern for pattern in spec["hostnames"] or [""] if covers(pattern, host)]
        if not patterns or spec["parentRefs"][0].get("sectionName", chosen["name"]) != chosen["name"]:
            continue
        by_host = max(map(specificity, (*patterns, chosen.get("hostname", ""))))
        for position, written in enumerate(spec["rules"]):
            for match in (match for match in written["matches"] if holds(match, *request)):
                by_path = match["path"]["type"] == "Exact", len(match["path"]["value"].rstrip("/"))
                merits = *by_host, *by_path, "method" in match, len(match["headers"]), len(match["queryParams"])
                ties = meta["creationTimestamp"], f"{meta['namespace']}/{meta['name']}", position
                candidates.append(([-merit for merit in merits], ties, written["filters"][0]["requestRedirect"]))
    return min(candidates, key=lambda candidate: candidate[:2])[2]["hostname"] if candidates else None


def served(table, host, path, method, headers, query):
    """The rule that Envoy would take."""
    domains = {domain.removeprefix("*") and domain: own for own in table.virtual_hosts for domain in own.domains}
    if not (fitting := [domain for domain in domains if covers(domain, host)]):
        return None
    values = {":method": method} | dict.fromkeys(headers, "1")
    for route in domains[max(fitting, key=specificity)].routes:
        match = route.match
        is_there = {
            "path": path == match.path,
            "prefix": path.startswith(match.prefix),
            "path_separated_prefix": f"{path}/".startswith(f"{match.path_separated_prefix}/"),
        }[match.WhichOneof("path_specifier")]
        has_headers = all(values.get(header.name) == header.string_match.exact for header in match.headers)
        if is_there and has_headers and all(parameter.name in query for parameter in match.query_parameters):
            return route.redirect.host_redirect or None
    return None


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 100), marks=pytest.mark.slow)], ids=["few", "many"])
def test_the_compiled_order_is_that_of_the_specification(seeds):
    winners = Counter()
    for seed in seeds:
        rng = random.Random(seed)
        patterns = rng.sample(PATTERNS, rng.randint(1, 3))
        listeners = [listener(f"l{number}", hostname=pattern) for number, pattern in enumerate(patterns)]
        routes = [random_route(rng, f"r{number}", listeners) for number in range(rng.choice([4, 12]))]
        tables = Compiled(kubernetes_gateway(*listeners), *routes).snapshot(PROXY)[RDS]
        [table] = (decoded(tables.get(name), RouteConfiguration) for name in tables.names())
        for request in REQUESTS:
            winner = expected(listeners, routes, *request)
            assert served(table, *request) == winner, (seed, request)
            winners[seed, winner] += 1
    assert len(winners) > 4 * len(seeds), "too few rules won to prove anything"
