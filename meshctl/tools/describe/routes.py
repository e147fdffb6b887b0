"""Effective routes as settings."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from controlplane.config.keys import GATEWAY_API
from controlplane.explain.routes import (
    Caller,
    EffectiveRoute,
    caller_of,
    default_retries_source,
    effective_routes,
    hosts_leading_to,
)
from controlplane.model import words
from controlplane.model.route import Forward, Headers, Redirect, Respond, Route
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.rule_fields import rule_part
from meshctl.output.terminal import some
from meshctl.tools.describe.result import DEFAULT, Cause, Setting


def _called(route: EffectiveRoute) -> str:
    return f"{words.short_host(route.host)}:{route.port}{'/udp' * route.is_udp}"


def route_tables(mesh: CompiledMesh, routes: Iterable[EffectiveRoute]) -> Iterator[Setting]:
    """For each host and port, all of its routes with their options."""
    for called, group in itertools.groupby(routes, _called):
        own = list(group)
        settings = [_setting(mesh, route)._replace(settings=tuple(_options(mesh, route))) for route in own]
        http = [route.action for route in own if isinstance(route.action, Route)]
        if http and not http[-1].match.matches_everything:
            settings.insert(len(http), Setting("any other request", "answer 404", note="no rule matches"))
        yield Setting(called, "", settings=tuple(settings))


def routes_into(
    mesh: CompiledMesh, hosts: set[str], is_wanted: Callable[[Caller, EffectiveRoute], bool]
) -> Iterator[Setting]:
    """The routes of every proxy that may lead to these hosts, each with the proxies that have it."""
    leading, everyone = hosts_leading_to(mesh.db, hosts), callers(mesh)
    sidecars = sum(len(names) for caller, names in everyone.items() if not caller.gateway)
    having = defaultdict[tuple[str, bool], defaultdict[Setting, set[str]]](lambda: defaultdict(set))
    for caller, names in everyone.items():
        for route in effective_routes(mesh.db, caller, leading):
            if is_wanted(caller, route):
                having[_called(route), bool(caller.gateway)][_setting(mesh, route)].update(names)
    for (called, is_gateway), settings in sorted(having.items()):
        by_callers = defaultdict[str, list[Setting]](list)
        for setting, pods in settings.items():
            whose = f"{'gateway' if is_gateway else 'sidecar of'} {some(sorted(pods))}"
            by_callers["every sidecar" if len(pods) == sidecars and not is_gateway else whose].append(setting)
        yield from (Setting(called, f"from {whose}", settings=tuple(own)) for whose, own in by_callers.items())


def _setting(mesh: CompiledMesh, route: EffectiveRoute) -> Setting:
    source: Cause = mesh.locate(route.source) or DEFAULT
    if not isinstance(route.action, Route):
        subnet, name, proxy, _ = route.action
        shares = words.shares(proxy.weights or [(proxy.cluster, 1)])
        every = "any datagram" if route.is_udp else "any connection"
        return Setting(" and ".join(words.connection_conditions(subnet, name)) or every, shares, source)
    match route.action.action:
        case Forward(targets=targets):
            action = words.shares([(target.cluster, target.weight) for target in targets])
        case Respond(status=status):
            action = f"answer {status}"
        case Redirect() as to:
            place = (
                to.scheme and f"{to.scheme}://",
                to.authority,
                f":{to.port}" if to.port else "",
                to.path or to.prefix,
                "..." if to.prefix and route.source and route.source.key.group == GATEWAY_API else "",
            )
            action = f"redirect {to.status} to {''.join(place) or 'the same URL'}"
    return Setting(words.request_match(route.action.match), action, source)


def _options(mesh: CompiledMesh, route: EffectiveRoute) -> Iterator[Setting]:
    http = route.action
    if not isinstance(http, Route):
        return

    def setting(name: str, value: str, option: str, *path: str) -> Setting:
        rule = route.rule.option_source(option) if route.rule else None
        written = rule_part(mesh, rule, *path or (option,)) if rule else ()
        return Setting(name, value, written[0] if written else mesh.locate(rule) or DEFAULT)

    if delay := http.delay:
        yield setting("delay", f"{words.duration(delay.duration)} for {delay.percent:g}%", "fault", "fault", "delay")
    if abort := http.abort:
        status = f"gRPC {abort.status}" if abort.is_grpc else abort.status
        yield setting("abort", f"{status} for {abort.percent:g}%", "fault", "fault", "abort")
    if http.headers != Headers():
        yield setting("headers", _header_edits(http.headers), "headers")
    if http.cors:
        yield setting(
            "CORS origins", ", ".join(origin.text or "*" for origin in http.cors.origins), "cors", "corsPolicy"
        )
    if isinstance(forward := http.action, Forward):
        yield setting("timeout", words.duration(forward.timeout) if forward.timeout else "none", "timeout")
        retries = setting("retries", words.retry_policy(forward.retries, bool(forward.hash_keys)), "retries")
        of_mesh = mesh.locate(default_retries_source(mesh.db)) if retries.source == DEFAULT else None
        yield retries._replace(source=of_mesh or retries.source)
        if rewrite := forward.rewrite:
            path = words.replacement(rewrite.pattern, rewrite.path) if rewrite.pattern else rewrite.path
            yield setting("rewrite", " ".join(filter(None, (rewrite.authority, path))), "rewrite")
        for mirror in forward.mirrors:
            yield Setting("mirror", f"{words.cluster(mirror.cluster)} {mirror.percent:g}%", mesh.locate(route.source))


def _header_edits(headers: Headers) -> str:
    edits = [f"authority {headers.authority}"] if headers.authority else []
    for direction, changes in (("request", headers.request), ("response", headers.response)):
        names = {"set": list(dict(changes.set)), "add": list(dict(changes.add)), "remove": list(changes.remove)}
        edits += [f"{direction} {verb} {','.join(listed)}" for verb, listed in names.items() if listed]
    return "; ".join(edits)


def callers(mesh: CompiledMesh) -> dict[Caller, list[str]]:
    """The mesh's callers, each with the names of its pods."""
    found = defaultdict(list)
    for pod in mesh.pods:
        if proxy := mesh.proxy_of(pod):
            found[caller_of(mesh.db, proxy)].append(pod_name(pod))
    return found
