"""Changes to route tables, host by host and rule by rule."""

import bisect
import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from envoy.config.route.v3.route_components_pb2 import Route, RouteMatch, VirtualHost, WeightedCluster
from envoy.config.route.v3.route_pb2 import RouteConfiguration
from envoy.extensions.filters.http.fault.v3.fault_pb2 import HTTPFault

from controlplane.model.route import ANY_PATH, RequestMatch, Retries, TextMatch
from controlplane.model.words import ANY_REQUEST, percentages, replacement, request_match, retry_policy
from controlplane.render.filters.faults import FAULT_FILTER
from controlplane.xds.resources import Resource
from meshctl.inputs.rendered import decoded, request_match_of, retries_of, unpacked, with_inherited_retries
from meshctl.tools.diff.fields import NONE, SettingChange, Term, setting_changes, shown
from meshctl.tools.diff.result import ConfigChange, Implied, Topic, reach
from meshctl.tools.diff.snapshots import Names

_FOR_OTHER_HOSTS = ("allow_any", "block_all", "range")
_HOST_TERMS = (
    Term[VirtualHost]("answers to", r"^domains$"),
    Term[VirtualHost]("attempt count header", r"^include_request_attempt_count$"),
)
_Key = tuple[bytes, int]  # A match, and how often that has come before.
_Rules = dict[_Key, Route]
_Term = Term[Route]
_Target = WeightedCluster.ClusterWeight


class RouteChanges:
    """The tables of different namespaces share most of their parts, which are therefore compared once."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._hosts_in = functools.cache(_hosts_in)
        self._of_host = functools.cache(self._compare_host)

    def __call__(self, before: Resource | None, after: Resource | None) -> Iterator[ConfigChange | Implied]:
        name = (before or after or Resource("", "")).name
        # A table's parts are a header, its own fields, and then its hosts.
        old, new = (resource.parts[2:] if resource else () for resource in (before, after))
        common = set(old) & set(new)
        hosts = [
            {host: content for part in parts if part not in common for host, content in self._hosts_in(part).items()}
            for parts in (old, new)
        ]
        changed = [host for host in hosts[0] | hosts[1] if hosts[0].get(host) != hosts[1].get(host)]
        for host in changed:
            yield from self._of_host(host or f"|{name}", hosts[0].get(host), hosts[1].get(host))
        if before and after and (before.parts[1] != after.parts[1] or not changed):
            tables = [decoded(resource, RouteConfiguration) for resource in (before, after)]
            for table in tables:
                order = [VirtualHost(name=host.name) for host in table.virtual_hosts if not changed]
                table.ClearField("virtual_hosts")
                table.virtual_hosts.extend(order)
            for setting in setting_changes(tables[0], tables[1], ()):
                yield ConfigChange(Topic.ROUTE, f"route table {name}", *setting, is_own=True)
        elif not changed:
            yield ConfigChange(Topic.ROUTE, f"route table {name}", "is added" if after else "is removed", is_own=True)

    def _compare_host(self, name: str, before: bytes | None, after: bytes | None) -> list[ConfigChange | Implied]:
        host, _, port = name.rpartition(":")
        subject = f"other hosts on {name[1:]}" if name.startswith("|") else self._names.host(host, port)
        lone = VirtualHost.FromString(before or after or b"") if None in (before, after) else VirtualHost()
        if [route.name for route in lone.routes] == ["misdirected"]:  # In the table of another TLS listener.
            words = f"is {'now' if after else 'no longer'} answered 421 on a connection for another name"
            return [ConfigChange(Topic.ROUTE, subject, words)]
        if after is None:
            return [Implied(ConfigChange(Topic.ROUTE, subject, "loses its HTTP routes"), reach(subject, False))]
        old, new = VirtualHost.FromString(before or b""), VirtualHost.FromString(after)
        is_usual = [route.name for route in new.routes] == ["default"]
        changes = list(self._of_rules(subject, old.routes, new.routes))
        both_forward = all(any(route.HasField("route") for route in version.routes) for version in (old, new))
        for version in (old, new):
            version.include_request_attempt_count &= both_forward  # Or it comes and goes with the rules.
            version.ClearField("routes")
            version.ClearField("name")
        if before is None:
            old.domains.extend(new.domains)
        changes += [ConfigChange(Topic.ROUTE, subject, *setting) for setting in setting_changes(old, new, _HOST_TERMS)]
        if before is None:
            changes = changes or [ConfigChange(Topic.ROUTE, subject, "is known, and has no route")]
            if host in self._names.before.services or is_usual:
                return [Implied(change, reach(subject, True)) for change in changes]
        return [*changes]

    def _of_rules(self, subject: str, before: Sequence[Route], after: Sequence[Route]) -> Iterator[ConfigChange]:
        terms = route_terms(self._names, subject)
        old, new = _by_match(before), _by_match(after)

        def change(route: Route, words: SettingChange) -> ConfigChange:
            rule = match_words(route.match)
            return ConfigChange(Topic.ROUTE, subject, *words, rule="" if rule == ANY_REQUEST else rule)

        def summary(route: Route) -> str:
            return ", ".join(
                f"{setting.setting} {setting.after or ''}".strip()
                for setting in setting_changes(usual_route(route), route, terms)
            )

        gone = [key for key in old if key not in new]
        successors = {key: key for key in old if key in new}
        for position, (key, route) in enumerate(new.items(), 1):
            if key in old and old[key].WhichOneof("action") != route.WhichOneof("action"):
                yield change(route, SettingChange("", summary(old[key]), summary(route)))
            elif key in old:
                yield from (change(route, setting) for setting in setting_changes(old[key], route, terms))
            elif same := next((earlier for earlier in gone if _does_the_same(old[earlier], route)), None):
                gone.remove(same)
                successors[same] = key
                matches = match_words(old[same].match), match_words(route.match)
                yield ConfigChange(Topic.ROUTE, subject, "match", *matches)
            else:
                place = f" ({position} of {len(new)})" if len(new) > 1 else ""
                yield change(route, SettingChange(f"new rule{place}: {summary(route)}"))
        for key in gone:
            yield change(old[key], SettingChange(f"rule removed; it was {summary(old[key])}"))
        kept = [successors[key] for key in old if key in successors]
        if kept != (now := list(filter(set(kept).__contains__, new))):
            if moved := _overtaking(kept, {key: request_match_of(new[key].match) for key in now}):
                orders = (filter(moved.__contains__, keys) for keys in (kept, now))
                was, will_be = (" ".join(f"[{match_words(new[key].match)}]" for key in keys) for keys in orders)
                yield ConfigChange(Topic.ROUTE, subject, "order of rules", was, will_be)
            elif old == new:
                yield ConfigChange(Topic.ROUTE, subject, "rules change places, and no request fits two of them")


def _overtaking(before: Sequence[_Key], after: dict[_Key, RequestMatch]) -> set[_Key]:
    """The rules that have changed places with one that may fit the same request."""
    places, seen, found = {key: place for place, key in enumerate(after)}, list[_Key](), set[_Key]()
    for key in before:
        place = bisect.bisect(seen, places[key], key=places.__getitem__)
        if overtaken := [other for other in seen[place:] if _may_overlap(after[key], after[other])]:
            found.update((key, *overtaken))
        seen.insert(place, key)
    return found


def _may_overlap(one: RequestMatch, other: RequestMatch) -> bool:
    named = ((dict(one.headers), other.headers), (dict(one.query), other.query))
    pairs = [(own[name], text) for own, theirs in named for name, text in theirs if name in own]
    pairs += [] if one.ignore_path_case or other.ignore_path_case else [(one.path, other.path)]
    return all(_may_cover(*pair) or _may_cover(*pair[::-1]) for pair in pairs)


def _may_cover(wider: TextMatch, narrower: TextMatch) -> bool:
    if wider.kind == "exact":
        return wider.text == narrower.text
    if wider.kind == "segments":
        return f"{narrower.text}/".startswith(f"{wider.text}/")
    return wider.kind != "prefix" or narrower.text.startswith(wider.text)


def _hosts_in(part: bytes) -> dict[str, bytes]:
    """The encoded virtual hosts by name, without routes' metadata. The one for all other hosts has no name here."""
    hosts = {}
    for host in map(with_inherited_retries, RouteConfiguration.FromString(part).virtual_hosts):
        if host.routes and host.routes[-1].match.HasField("connect_matcher"):  # It is made from another route.
            del host.routes[-1]
        for route in host.routes:
            route.ClearField("metadata")
        hosts["" if host.name in _FOR_OTHER_HOSTS else host.name] = host.SerializeToString(deterministic=True)
    return hosts


def _by_match(routes: Sequence[Route]) -> _Rules:
    seen, rules = Counter[bytes](), {}
    for route in routes:
        match = route.match.SerializeToString(deterministic=True)
        seen[match] += 1
        rules[match, seen[match]] = route
    return rules


def _does_the_same(one: Route, other: Route) -> bool:
    moved = Route()
    moved.CopyFrom(one)
    moved.match.CopyFrom(other.match)
    return moved == other


def match_words(match: RouteMatch) -> str:
    """The case of the path "/" means nothing, but a rule that starts to ignore it has changed all the same."""
    value = request_match_of(match)
    return request_match(value) + (" (in any case)" if value.ignore_path_case and value.path == ANY_PATH else "")


def usual_route(route: Route) -> Route:
    """What need not be said of a route when it is described whole."""
    usual = Route(name=route.name, match=route.match)
    if route.HasField("route"):
        usual.route.timeout.SetInParent()
        usual.route.append_x_forwarded_host = route.route.append_x_forwarded_host
        policy = route.route.retry_policy
        if (policy.retry_on, policy.num_retries.value) == (",".join(Retries().conditions), Retries().attempts):
            usual.route.retry_policy.CopyFrom(policy)
            for name in ("per_try_timeout", "retry_back_off"):
                usual.route.retry_policy.ClearField(name)
    return usual


def route_terms(names: Names, within: str) -> Sequence[_Term]:
    action = r"^(route\.cluster|route\.weighted_clusters|redirect|direct_response\.status)"
    return (
        _Term("", action, functools.partial(_action, names, within)),
        _Term("mirrors", r"^route\.request_mirror_policies", functools.partial(_mirrors, names, within)),
        *_TERMS,
    )


def _action(names: Names, within: str, route: Route) -> str:
    match route.WhichOneof("action"):
        case "direct_response":
            return f"answers {route.direct_response.status}"
        case "redirect":
            to = route.redirect
            scheme, port = to.scheme_redirect and f"{to.scheme_redirect}://", to.port_redirect or ""
            prefix = to.prefix_rewrite or to.regex_rewrite.substitution
            path = to.path_redirect or (prefix and f"{prefix}...")
            target = f"{scheme}{to.host_redirect or 'HOST'}{port and f':{port}'}{path or '/PATH'}"
            return f"redirects to {target} with {(301, 302, 303, 307, 308)[to.response_code]}"
    if route.route.cluster:
        return percentages([(names.cluster(route.route.cluster, within), 1)])
    targets = route.route.weighted_clusters.clusters
    weights = [(names.cluster(target.name, within) + _own_edits(target), target.weight.value) for target in targets]
    return percentages(weights) or NONE


def _own_edits(target: _Target) -> str:
    edits = {f"{direction} headers": _header_edits(direction, target) for direction in ("request", "response")}
    edits["host rewrite"] = target.host_rewrite_literal or NONE
    return "".join(f" ({what} {words})" for what, words in edits.items() if words != NONE)


def _mirrors(names: Names, within: str, route: Route) -> str:
    mirrors = route.route.request_mirror_policies
    copies = (
        f"{names.cluster(mirror.cluster, within)} {shown(mirror.runtime_fraction.default_value)}" for mirror in mirrors
    )
    return ", ".join(copies) or NONE


def _fault(route: Route) -> HTTPFault:
    packed = route.typed_per_filter_config.get(FAULT_FILTER)
    return unpacked(packed, HTTPFault) if packed else HTTPFault()


def _delay(route: Route) -> str:
    fault = _fault(route)
    return f"{shown(fault.delay.fixed_delay)} for {shown(fault.delay.percentage)}" if fault.HasField("delay") else NONE


def _abort(route: Route) -> str:
    fault = _fault(route)
    status = fault.abort.http_status or f"gRPC status {fault.abort.grpc_status}"
    return f"{status} for {shown(fault.abort.percentage)}" if fault.HasField("abort") else NONE


def _header_edits(direction: str, route: Route | _Target) -> str:
    def edits() -> Iterator[str]:
        for edit in getattr(route, f"{direction}_headers_to_add"):
            yield f"{'set' if edit.append_action else 'add'} {edit.header.key}={edit.header.value}"
        yield from (f"remove {name}" for name in getattr(route, f"{direction}_headers_to_remove"))

    return ", ".join(edits()) or NONE


def _path_rewrite(route: Route) -> str:
    by_pattern = route.route.regex_rewrite
    if route.route.HasField("regex_rewrite"):
        return replacement(by_pattern.pattern.regex, by_pattern.substitution)
    return route.route.prefix_rewrite or NONE


def _affinity(route: Route) -> str:
    def keys() -> Iterator[str]:
        for key in route.route.hash_policy:
            cookie = [key.cookie.name, key.cookie.path, *(f"{one.name}={one.value}" for one in key.cookie.attributes)]
            cookie += [f"for {shown(key.cookie.ttl)}"] if key.cookie.HasField("ttl") else []
            yield {
                "header": f"header {key.header.header_name}",
                "query_parameter": f"query parameter {key.query_parameter.name}",
                "cookie": f"cookie {' '.join(filter(None, cookie))}",
            }.get(key.WhichOneof("policy_specifier") or "", "the caller's address")

    return ", ".join(keys()) or NONE


_TERMS: Sequence[_Term] = (
    _Term("timeout", r"^route\.timeout$", lambda route: shown(route.route.timeout)),
    _Term("retries", r"^route\.retry_policy", lambda route: retry_policy(retries_of(route.route))),
    _Term("delay", r"\.fault\]\.delay", _delay),
    _Term("abort", r"\.fault\]\.abort", _abort),
    _Term("path rewrite", r"^route\.(prefix|regex)_rewrite", _path_rewrite),
    _Term("host rewrite", r"^route\.host_rewrite_literal$"),
    _Term("X-Forwarded-Host", r"^route\.append_x_forwarded_host$"),
    _Term("request headers", r"^request_headers_to_", functools.partial(_header_edits, "request")),
    _Term("response headers", r"^response_headers_to_", functools.partial(_header_edits, "response")),
    _Term("session affinity", r"^route\.hash_policy", _affinity),
    _Term("CORS", r"^typed_per_filter_config\[[^]]*\.cors\]"),
    _Term("body", r"^direct_response\.body", lambda route: repr(route.direct_response.body.inline_bytes[:80])[1:]),
    _Term("body", r"^direct_response\.body.*$"),
    _Term("name", r"^name$", is_minor=True),
)
