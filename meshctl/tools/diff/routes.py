"""Changes to route tables, host by host and rule by rule."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from envoy.config.route.v3.route_components_pb2 import Route, VirtualHost
from envoy.config.route.v3.route_pb2 import RouteConfiguration

from controlplane.model.words import ANY_REQUEST
from controlplane.xds.resources import Resource
from meshctl.inputs.rendered import decoded
from meshctl.tools.diff.result import Change, Implied, Topic, reach
from meshctl.tools.diff.route_terms import match_words, route_terms, usual_route
from meshctl.tools.diff.sides import Names
from meshctl.tools.diff.wording import Said, Term, said

_FOR_OTHER_HOSTS = ("allow_any", "block_all", "range")
_HOST_TERMS = (Term[VirtualHost]("answers to", r"^domains$"), Term[VirtualHost]("redirect to HTTPS", r"^require_tls$"))
_Rules = dict[tuple[bytes, int], Route]  # By match, and by how often that has come before.


class RouteChanges:
    """The tables of different namespaces share most of their parts, which are therefore compared once."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._hosts_in = functools.cache(_hosts_in)
        self._of_host = functools.cache(self._compare_host)

    def __call__(self, before: Resource | None, after: Resource | None) -> Iterator[Change | Implied]:
        name = (before or after or Resource("", "")).name
        # A table's parts are a header, its own fields, and then its hosts.
        old, new = (each.parts[2:] if each else () for each in (before, after))
        common = set(old) & set(new)
        hosts = [
            {host: content for part in parts if part not in common for host, content in self._hosts_in(part).items()}
            for parts in (old, new)
        ]
        changed = [host for host in hosts[0] | hosts[1] if hosts[0].get(host) != hosts[1].get(host)]
        for host in changed:
            yield from self._of_host(host or f"|{name}", hosts[0].get(host), hosts[1].get(host))
        if before and after and (before.parts[1] != after.parts[1] or not changed):
            tables = [decoded(each, RouteConfiguration) for each in (before, after)]
            for table in tables:
                order = [VirtualHost(name=host.name) for host in table.virtual_hosts if not changed]
                table.ClearField("virtual_hosts")
                table.virtual_hosts.extend(order)
            for each in said(tables[0], tables[1], ()):
                yield Change(Topic.ROUTE, f"route table {name}", *each, is_own=True)
        elif not changed:
            yield Change(Topic.ROUTE, f"route table {name}", "is added" if after else "is removed", is_own=True)

    def _compare_host(self, name: str, before: bytes | None, after: bytes | None) -> list[Change | Implied]:
        host, _, port = name.rpartition(":")
        subject = f"other hosts on {name[1:]}" if name.startswith("|") else self._names.host(host, port)
        if after is None:
            return [Implied(Change(Topic.ROUTE, subject, "loses its HTTP routes"), reach(subject, False))]
        old, new = VirtualHost.FromString(before or b""), VirtualHost.FromString(after)
        is_usual = [each.name for each in new.routes] == ["default"]
        changes = list(self._of_rules(subject, old.routes, new.routes))
        for each in (old, new):
            each.ClearField("routes")
            each.ClearField("name")
        if before is None:
            old.domains.extend(new.domains)
        changes += [Change(Topic.ROUTE, subject, *each) for each in said(old, new, _HOST_TERMS)]
        if before is None:
            changes = changes or [Change(Topic.ROUTE, subject, "is known, and has no route")]
            if host in self._names.before.services or is_usual:
                return [Implied(each, reach(subject, True)) for each in changes]
        return [*changes]

    def _of_rules(self, subject: str, before: Sequence[Route], after: Sequence[Route]) -> Iterator[Change]:
        terms = route_terms(self._names, subject)
        old, new = _by_match(before), _by_match(after)

        def change(route: Route, words: Said) -> Change:
            rule = match_words(route.match)
            return Change(Topic.ROUTE, subject, *words, rule="" if rule == ANY_REQUEST else rule)

        def summary(route: Route) -> str:
            return ", ".join(
                f"{each.setting} {each.after or ''}".strip() for each in said(usual_route(route), route, terms)
            )

        gone = [key for key in old if key not in new]
        successors = {key: key for key in old if key in new}
        for position, (key, route) in enumerate(new.items(), 1):
            if key in old and old[key].WhichOneof("action") != route.WhichOneof("action"):
                yield change(route, Said("", summary(old[key]), summary(route)))
            elif key in old:
                yield from (change(route, each) for each in said(old[key], route, terms))
            elif same := next((each for each in gone if _does_the_same(old[each], route)), None):
                gone.remove(same)
                successors[same] = key
                matches = match_words(old[same].match), match_words(route.match)
                yield Change(Topic.ROUTE, subject, "match", *matches)
            else:
                place = f" ({position} of {len(new)})" if len(new) > 1 else ""
                yield change(route, Said(f"new rule{place}: {summary(route)}"))
        for key in gone:
            yield change(old[key], Said(f"rule removed; it was {summary(old[key])}"))
        kept = [successors[key] for key in old if key in successors]
        if kept != (now := [key for key in new if key in kept]):
            was, will_be = (" ".join(f"[{match_words(new[key].match)}]" for key in keys) for keys in (kept, now))
            yield Change(Topic.ROUTE, subject, "order of rules", was, will_be)


def _hosts_in(part: bytes) -> dict[str, bytes]:
    """Without the metadata that says which rule a route is from. The host for all other names has no name here."""
    hosts = {}
    for host in RouteConfiguration.FromString(part).virtual_hosts:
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
