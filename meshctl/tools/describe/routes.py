"""Ways as settings."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from controlplane.config.istio.virtual_service import VirtualService
from controlplane.model import words
from controlplane.model.route import Forward, Headers, Redirect, Respond, Route
from controlplane.translate.frontends.istio.delegation import roots_of
from meshctl.inputs.mesh import CompiledMesh
from meshctl.output.words import some
from meshctl.tools.describe.result import DEFAULT, Cause, Setting
from meshctl.tools.describe.ways import Caller, Way, callers, hosts_leading_to, ways_of
from meshctl.tools.trace.result import merged


def route_tables(mesh: CompiledMesh, ways: Iterable[Way]) -> Iterator[Setting]:
    """For each host and port, all of its ways with their options."""
    for (host, port), group in itertools.groupby(ways, lambda way: way[:2]):
        own = list(group)
        settings = [_setting(way)._replace(settings=tuple(_options(mesh, way))) for way in own]
        routes = [way.action for way in own if isinstance(way.action, Route)]
        if routes and not routes[-1].match.matches_everything:
            settings.insert(len(routes), Setting("any other request", "answer 404", note="no rule matches"))
        yield Setting(f"{words.short_host(host)}:{port}", "", settings=tuple(settings))


def routes_into(mesh: CompiledMesh, hosts: set[str], is_wanted: Callable[[Caller, Way], bool]) -> Iterator[Setting]:
    """The ways of every proxy that may lead to these hosts, each with the proxies that have it."""
    entrances, everyone = hosts_leading_to(mesh, hosts), callers(mesh)
    sidecars = sum(len(names) for caller, names in everyone.items() if not caller.edge)
    having = defaultdict[tuple[str, bool], defaultdict[Setting, set[str]]](lambda: defaultdict(set))
    for caller, names in everyone.items():
        for way in ways_of(mesh, caller, entrances):
            if is_wanted(caller, way):
                having[f"{words.short_host(way.host)}:{way.port}", bool(caller.edge)][_setting(way)].update(names)
    for (entrance, is_gateway), settings in sorted(having.items()):
        by_callers = defaultdict[str, list[Setting]](list)
        for setting, pods in settings.items():
            whose = f"{'gateway' if is_gateway else 'sidecar of'} {some(sorted(pods))}"
            by_callers["every sidecar" if len(pods) == sidecars and not is_gateway else whose].append(setting)
        yield from (Setting(entrance, f"from {whose}", settings=tuple(own)) for whose, own in by_callers.items())


def _setting(way: Way) -> Setting:
    source: Cause = way.source or DEFAULT
    if not isinstance(way.action, Route):
        subnet, name, proxy = way.action
        conditions = (f"address in {subnet}" if subnet else "", f"TLS name is {name}" if name != "*" else "")
        shares = words.shares(proxy.weights or [(proxy.cluster, 1)])
        return Setting(" and ".join(filter(None, conditions)) or "any connection", shares, source)
    match way.action.action:
        case Forward(targets=targets):
            action = words.shares([(each.cluster, each.weight) for each in targets])
        case Respond(status=status):
            action = f"answer {status}"
        case Redirect() as to:
            place = (
                to.scheme and f"{to.scheme}://",
                to.authority,
                f":{to.port}" if to.port else "",
                to.path or to.prefix,
            )
            action = f"redirect {to.status} to {''.join(place) or 'the same URL'}"
    return Setting(words.request_match(way.action.match), action, source)


def _options(mesh: CompiledMesh, way: Way) -> Iterator[Setting]:
    route = way.action
    if not isinstance(route, Route):
        return

    def setting(name: str, value: str, option: str, *path: str) -> Setting:
        return Setting(name, value, _option_source(mesh, way, route, option, path or (option,)))

    if delay := route.delay:
        yield setting("delay", f"{words.duration(delay.duration)} for {delay.percent:g}%", "fault", "fault", "delay")
    if abort := route.abort:
        status = f"gRPC {abort.status}" if abort.is_grpc else abort.status
        yield setting("abort", f"{status} for {abort.percent:g}%", "fault", "fault", "abort")
    if route.headers != Headers():
        yield setting("headers", _header_edits(route.headers), "headers")
    if route.cors:
        yield setting("CORS origins", ", ".join(each.text or "*" for each in route.cors.origins), "cors", "corsPolicy")
    if isinstance(forward := route.action, Forward):
        yield setting("timeout", words.duration(forward.timeout) if forward.timeout else "none", "timeout")
        yield setting("retries", words.retry_policy(forward.retries, bool(forward.hash_keys)), "retries")
        if rewrite := forward.rewrite:
            path = f"{rewrite.pattern} to {rewrite.path}" if rewrite.pattern else rewrite.path
            yield setting("rewrite", " ".join(filter(None, (rewrite.authority, path))), "rewrite")
        for mirror in forward.mirrors:
            yield Setting("mirror", f"{words.cluster(mirror.cluster)} {mirror.percent:g}%", way.source)


def _header_edits(headers: Headers) -> str:
    edits = [f"authority {headers.authority}"] if headers.authority else []
    for side, each in (("request", headers.request), ("response", headers.response)):
        names = {"set": list(dict(each.set)), "add": list(dict(each.add)), "remove": list(each.remove)}
        edits += [f"{side} {verb} {','.join(listed)}" for verb, listed in names.items() if listed]
    return "; ".join(edits)


def _option_source(mesh: CompiledMesh, way: Way, route: Route, option: str, path: tuple[str, ...]) -> Cause:
    """A delegate's rule takes the options that it lacks from the rule that delegates to it."""
    rules = way.source and mesh.compiler.value_of(way.source.key)
    if not isinstance(rules, VirtualService):
        return DEFAULT
    own = next(rule for rule in rules.rules if rule.position == route.position)
    if getattr(own.options, option) is not None:
        return mesh.source(rules.meta.key, "spec", "http", own.position, *path)
    roots = sorted(roots_of(mesh.db, rules), key=lambda root: (way.host not in root.hosts, root.meta))
    for key, rule in [
        (root.meta.key, each) for root in roots for each in root.rules if each.delegate == rules.meta.key
    ]:
        if (joined := merged(rule, own)) and any(each.request == route.match for each in joined.matches):
            is_written = getattr(rule.options, option) is not None
            return mesh.source(key, "spec", "http", rule.position, *path) if is_written else DEFAULT
    return DEFAULT
