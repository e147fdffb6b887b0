"""The steps for routes of the Gateway API: the matches that lose to the one that is taken, and why."""

import os
from collections.abc import Iterable, Iterator, Sequence

from controlplane.config.diagnostics import FieldRef
from controlplane.explain.candidates import Candidate, Exclusion, why_outranked
from controlplane.render.matches import route_match
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.rule_fields import match_part
from meshctl.output.terminal import counted
from meshctl.tools.trace import reasons
from meshctl.tools.trace.matchers import why_missed
from meshctl.tools.trace.request import Http
from meshctl.tools.trace.result import Mark, Step

_MOST_SHOWN = 8  # Of each sort. A host may have thousands of routes.


def _fits(candidate: Candidate, http: Http) -> bool:
    return candidate.request is not None and not why_missed(route_match(candidate.request), http, {})


def _first_few(steps: Iterable[Step], what: str) -> list[Step]:
    found = list(dict.fromkeys(steps))
    rest = [Step("rule", f"and {len(found) - _MOST_SHOWN:,} more {what}", Mark.MISSED)]
    return found if len(found) <= _MOST_SHOWN + 1 else found[:_MOST_SHOWN] + rest


def exclusion_steps(mesh: CompiledMesh, exclusions: Iterable[Exclusion]) -> list[Step]:
    def step(why: str, field: FieldRef) -> Step:
        faults = [fault for fault in mesh.diagnostics(*field) if fault.path == field.path]
        hint = reasons.hint_for(mesh, faults[0]) if faults else ""
        return Step("rule", f"this {field.key.kind} does not apply: {why}", Mark.MISSED, mesh.sources(field), hint)

    return _first_few((step(*exclusion) for exclusion in dict.fromkeys(exclusions)), "that do not apply")


def unsent_steps(mesh: CompiledMesh, candidates: Sequence[Candidate], http: Http) -> Iterator[Step]:
    """For the routes that would take the request if the proxy had them, and for the rules that are invalid."""
    yield from exclusion_steps(mesh, (own.exclusion for own in candidates if own.exclusion and _fits(own, http)))
    invalid = (mesh.sources(own.rule) for own in candidates if own.request is None)
    steps = (Step("rule", f"it is invalid: {reasons.fault(mesh, own[0])}", Mark.MISSED, own) for own in invalid)
    yield from _first_few(steps, "that are invalid")


def nearest_misses(misses: Sequence[tuple[str, Step]], path: str) -> list[Step]:
    """Of many matches that do not fit, each with its path, those whose paths are most like the request's."""
    if len(misses) <= _MOST_SHOWN + 1:
        return [step for _, step in misses]
    nearest = sorted(misses, key=lambda miss: -len(os.path.commonprefix([miss[0], path])))[:_MOST_SHOWN]  # noqa: RUF071
    rest = Step("rule", f"{counted(len(misses) - _MOST_SHOWN, 'other rule')} do not match", Mark.MISSED)
    return [rest, *(step for _, step in reversed(nearest))]


def outranked_steps(mesh: CompiledMesh, candidates: Sequence[Candidate], winner: Candidate, http: Http) -> list[Step]:
    """For the matches of other rules that fit the request too."""
    losers = (own for own in candidates if own.rule != winner.rule and not own.exclusion and _fits(own, http))
    steps = (
        Step(
            "rule",
            f"it matches too, but the rule that is taken {why_outranked(winner, loser)}",
            Mark.MISSED,
            match_part(mesh, loser.rule, loser.position),
        )
        for loser in losers
    )
    return _first_few(steps, "that match too")
