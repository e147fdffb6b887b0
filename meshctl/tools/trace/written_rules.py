"""Steps that lead from a route or a filter chain back to its rule, and to the rules that the proxy was never sent."""

from collections.abc import Iterator, Sequence

from controlplane.config.diagnostics import FieldRef
from controlplane.config.keys import ObjectKey
from controlplane.config.routing.route_set import HttpRule, Match
from controlplane.explain.losers import why_not_applied
from controlplane.explain.rules import ExplainedHost, tried_connection_rules
from controlplane.model.names import outbound_of
from meshctl.inputs.raw import list_at
from meshctl.inputs.source import Source
from meshctl.tools.trace.request import Flow
from meshctl.tools.trace.result import Hop, Mark, Step


def rule_field(hop: Hop, *path: str | int) -> tuple[Source, ...]:
    """A field of the hop's rule. Nothing, if the route comes from no rule or the field is not written."""
    return hop.mesh.written(hop.rule.source.key, *hop.rule.source.path, *path) if hop.rule else ()


def match_field(hop: Hop, match: Match, *path: str | int) -> tuple[Source, ...]:
    """A field of a match, or the nearest written field around it."""
    return (
        rule_field(hop, "match", match.position, *path) or rule_field(hop, "match", match.position) or rule_field(hop)
    )


def rule_fault(hop: Hop, sources: Sequence[Source]) -> str:
    """What `analyze` says of the first of these fields."""
    found = hop.mesh.diagnostics(sources[0].key, sources[0].path) if sources else []
    return "; ".join(filter(None, (found[0].message, found[0].hint))) if found else ""


class UnsentRules:
    """The rules that a proxy was never sent, because they are for others or are invalid. Each is given once."""

    def __init__(self, hop: Hop, host: ExplainedHost) -> None:
        self._hop, self._skipped = hop, host.skipped
        self._seen = {
            found.rule.source for found in host.rules if found and found.rule.source.path[:2] == ("spec", "http")
        }
        self.keys = sorted({source.key for source in self._seen})

    def before(self, rule: HttpRule | None) -> Iterator[Step]:
        if rule and rule.source in self._seen:
            yield from self._steps(rule.source.key, int(rule.source.path[-1]))

    def remaining(self) -> Iterator[Step]:
        for key in self.keys:
            yield from self._steps(key, len(list_at(self._hop.mesh.raw(key), "spec", "http")))

    def _steps(self, key: ObjectKey, end: int) -> Iterator[Step]:
        for source in (FieldRef(key, ("spec", "http", position)) for position in range(end)):
            if source not in self._seen:
                self._seen.add(source)
                sources = self._hop.mesh.sources(source)
                if source not in self._skipped:
                    yield Step("rule", f"it is invalid: {rule_fault(self._hop, sources)}", Mark.MISSED, sources)
                elif reason := self._skipped[source]:
                    yield Step("rule", reason, Mark.MISSED, sources)


def loser_steps(hop: Hop, host: ExplainedHost) -> Iterator[Step]:
    """The route sets for a host that have no say here."""
    for loser in host.losers:
        reason, (key, path) = why_not_applied(loser, hop.proxy, hop.caller.namespace)
        sources = hop.mesh.written(key, *path) or (hop.mesh.source(key),)
        yield Step("rule", f"this {key.kind} does not apply: {reason}", Mark.MISSED, sources)


def connection_rule_steps(hop: Hop, flow: Flow, sni: str, clusters: tuple[str, ...]) -> Iterator[Step]:
    """A sidecar's `tcp` or `tls` rules, up to the one that made this chain."""
    clusters = tuple(map(outbound_of, clusters))
    for source, miss in tried_connection_rules(
        hop.mesh.db, hop.proxy, hop.caller, flow.called, flow.port, sni, clusters
    ):
        yield Step("rule", miss or "matches", Mark.MISSED if miss else Mark.TAKEN, hop.mesh.sources(source))
