"""Traces each case, and compares every outcome with what the case expects."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath
from controlplane.config.keys import ObjectKey
from controlplane.config.schema.spec import fields
from controlplane.explain.services import qualified_host
from meshctl.errors import CommandError
from meshctl.inputs.loading import LoadedInputs
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.tools.analyze import Finding
from meshctl.tools.test import cases
from meshctl.tools.trace.request import parse_request
from meshctl.tools.trace.result import Ending, Outcome, Trace
from meshctl.tools.trace.tracer import find_caller, trace

_OBSERVED: dict[str, Callable[[Outcome], object]] = {
    "status": lambda outcome: outcome.status,
    "allowed": lambda outcome: outcome.ending in (Ending.DELIVERED, Ending.LEFT),
    "denied": lambda outcome: outcome.is_denied,
    "host": lambda outcome: outcome.host,
    "subset": lambda outcome: outcome.subset,
    "subsets": lambda outcome: outcome.subset,
    "pods": lambda outcome: outcome.pod,
    "port": lambda outcome: outcome.port or None,
    "mtls": lambda outcome: outcome.is_mutual_tls,
    "path": lambda outcome: outcome.path,
    "authority": lambda outcome: outcome.authority,
    "location": lambda outcome: outcome.location,
}


class Mismatch(NamedTuple):
    path: FieldPath
    expected: str
    found: str


class ExpectationChecker:
    """Checks one test's expectations. It reads names as a rule in the test's namespace would."""

    def __init__(self, mesh: CompiledMesh, test: ObjectKey) -> None:
        self._mesh = mesh
        self._test = test

    def mismatches(self, expect: cases.Expectation, outcomes: Sequence[Outcome]) -> list[Mismatch]:
        found = list(self._check_fields(expect, outcomes))
        must_succeed = [] if _expects_failure(expect) else outcomes
        if expect.weights:
            groups = self._grouped(expect.weights, outcomes)
            found += self._check_weights(expect, expect.weights, groups, outcomes)
            may_fail = [
                outcome for share in expect.weights if _expects_failure(share) for outcome in groups[share.where]
            ]
            must_succeed = [outcome for outcome in must_succeed if outcome not in may_fail]
        # Reaching the right subset is not enough if it has no pods, or refuses the caller.
        if failed := [outcome for outcome in must_succeed if outcome.has_failed]:
            found.append(Mismatch(expect.where, "no failure", _tally(failed, _failure)))
        return found

    def _check_fields(self, expected: cases.ExpectedOutcome, outcomes: Sequence[Outcome]) -> Iterator[Mismatch]:
        for name, wanted in _stated(expected):
            options, seen = self._options(name, wanted), set(map(_OBSERVED[name], outcomes))
            if not (seen <= set().union(*options) and all(seen & option for option in options)):
                yield Mismatch(expected.at(name), f"{name} {_shown(wanted)}", _tally(outcomes, _describer([name])))

    def _options(self, name: str, wanted: object) -> list[set[object]]:
        """For each thing that is named, the values that count as it."""
        items = wanted if isinstance(wanted, tuple) else (wanted,)
        if name == "pods":
            return [self._pods(str(item)) for item in items]
        return [{qualified_host(self._mesh.db, self._test, str(item)) if name == "host" else item} for item in items]

    def _pods(self, text: str) -> set[object]:
        return {pod_name(pod) for pod in self._mesh.pods_named(text, namespace_for(text, self._test))}

    def _grouped(
        self, shares: Sequence[cases.WeightedExpectation], outcomes: Sequence[Outcome]
    ) -> dict[FieldPath, list[Outcome]]:
        """The outcomes, by the first entry that each fits. Those that fit none are under the empty path."""
        groups = defaultdict(list)
        for outcome in outcomes:
            groups[next((share.where for share in shares if self._fits(share, outcome)), ())].append(outcome)
        return groups

    def _fits(self, expected: cases.ExpectedOutcome, outcome: Outcome) -> bool:
        return all(
            any(_OBSERVED[name](outcome) in option for option in self._options(name, wanted))
            for name, wanted in _stated(expected)
        )

    def _check_weights(
        self,
        expect: cases.Expectation,
        shares: Sequence[cases.WeightedExpectation],
        groups: dict[FieldPath, list[Outcome]],
        outcomes: Sequence[Outcome],
    ) -> Iterator[Mismatch]:
        total = sum(share.weight for share in shares)
        found = [sum(outcome.share for outcome in groups[share.where]) for share in shares]
        are_right = (math.isclose(part, share.weight / total) for part, share in zip(found, shares, strict=True))
        if groups[()] or not all(are_right):
            expected = "; ".join(_with_percentage(share.weight / total, _words(_stated(share))) for share in shares)
            names = list(dict.fromkeys(name for share in shares for name, _ in _stated(share)))
            yield Mismatch(expect.at("weights"), expected, _tally(outcomes, _describer(names)))
            return
        for share in shares:
            yield from self._check_fields(share, groups[share.where])


def namespace_for(pod: str, test: ObjectKey) -> str | None:
    """The namespace in which to look for POD, unless it is POD.NAMESPACE."""
    return None if "." in pod.rpartition("/")[2] else test.namespace


def _stated(expected: cases.ExpectedOutcome) -> list[tuple[str, object]]:
    return [(name, value) for name in fields(cases.ExpectedOutcome) if (value := getattr(expected, name)) is not None]


def _expects_failure(expected: cases.ExpectedOutcome) -> bool:
    return expected.status is not None or expected.denied is True or expected.allowed is False


def _failure(outcome: Outcome) -> str:
    return f"{outcome.status or 'closed'}: {outcome.cause.text if outcome.cause else ''}"


def _describer(names: Sequence[str]) -> Callable[[Outcome], str]:
    return lambda outcome: _words((name, _OBSERVED[name](outcome)) for name in names)


def _words(expected: Iterable[tuple[str, object]]) -> str:
    return ", ".join(f"{name} {_shown(value)}" for name, value in expected)


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(value)}]"
    return str(value).lower() if isinstance(value, bool) else "none" if value in (None, "") else str(value)


def _tally(outcomes: Sequence[Outcome], describe: Callable[[Outcome], str]) -> str:
    shares = defaultdict[str, float](float)
    for outcome in outcomes:
        shares[describe(outcome)] += outcome.share
    return "; ".join(_with_percentage(share, text) for text, share in shares.items())


def _with_percentage(share: float, text: str) -> str:
    return text if math.isclose(share, 1) else f"{share * 100:.6g}% {text}"


class CaseStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"


class CaseResult(NamedTuple):
    """How one case went. One that could not be traced has a `problem`."""

    case: cases.Case
    trace: Trace | None = None
    mismatches: tuple[Mismatch, ...] = ()
    problem: Finding | None = None

    @property
    def status(self) -> CaseStatus:
        return CaseStatus.ERROR if self.problem else CaseStatus.FAILED if self.mismatches else CaseStatus.PASSED


class RoutingTestRun(NamedTuple):
    """The results of all cases. `unreadable` are the problems that kept every case from running."""

    results: list[CaseResult]
    unreadable: list[Finding]
    notes: list[str]

    @property
    def problems(self) -> list[Finding]:
        """Each problem once, although cases that share a caller share what is wrong with it."""
        return list(dict.fromkeys([*self.unreadable, *(result.problem for result in self.results if result.problem)]))

    def count(self, status: CaseStatus) -> int:
        return sum(result.status is status for result in self.results)


def run_tests(inputs: LoadedInputs) -> RoutingTestRun:
    found, problems = cases.read_cases(inputs)
    if problems:
        return RoutingTestRun([], problems, inputs.notes)
    if not found:
        raise CommandError(
            f"the input holds no RoutingTest; folders are searched for YAML, JSON and {cases.SUFFIX} files"
        )
    mesh = CompiledMesh(inputs)
    return RoutingTestRun([_result(mesh, case) for case in found], [], mesh.caveats())


def _result(mesh: CompiledMesh, case: cases.Case) -> CaseResult:
    written, field = case.spec.request, case.caller_field
    try:
        caller = find_caller(mesh, case.caller, namespace_for(case.caller, case.test))
        field = written.where
        request = parse_request(written.url, written.method, list(written.headers.items()), written.via)
        found = trace(mesh, caller, request)
    except CommandError as error:
        hint = "" if mesh.pods else "add the workloads' manifests to the paths, or --live to use a cluster's"
        problem = Diagnostic(Code.INVALID_FIELD, case.test, field, str(error), hint)
        return CaseResult(case, problem=cases.located(mesh.inputs, case.origin, problem))
    return CaseResult(
        case, found, tuple(ExpectationChecker(mesh, case.test).mismatches(case.spec.expect, found.outcomes))
    )
