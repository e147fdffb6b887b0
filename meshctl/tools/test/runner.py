"""Traces each case."""

from enum import StrEnum
from typing import NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic
from meshctl.errors import CommandError
from meshctl.inputs.loading import LoadedInputs
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.analyze import Finding
from meshctl.tools.test.cases import SUFFIX, Case, located, read_cases
from meshctl.tools.test.expectations import ExpectationChecker, Mismatch, namespace_for
from meshctl.tools.trace.request import parse_request
from meshctl.tools.trace.result import Trace
from meshctl.tools.trace.tracer import find_caller, trace


class CaseStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"


class CaseResult(NamedTuple):
    """How one case went. One that could not be traced has a `problem`."""

    case: Case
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
    cases, problems = read_cases(inputs)
    if problems:
        return RoutingTestRun([], problems, inputs.notes)
    if not cases:
        raise CommandError(f"the input holds no RoutingTest; folders are searched for YAML, JSON and {SUFFIX} files")
    mesh = CompiledMesh(inputs)
    return RoutingTestRun([_result(mesh, case) for case in cases], [], mesh.caveats())


def _result(mesh: CompiledMesh, case: Case) -> CaseResult:
    written, field = case.spec.request, case.caller_field
    try:
        caller = find_caller(mesh, case.caller, namespace_for(case.caller, case.test))
        field = written.where
        request = parse_request(written.url, written.method, list(written.headers.items()), written.via)
        found = trace(mesh, caller, request)
    except CommandError as error:
        hint = "" if mesh.pods else "add the workloads' manifests to the paths, or --live to use a cluster's"
        problem = Diagnostic(Code.INVALID_FIELD, case.test, field, str(error), hint)
        return CaseResult(case, problem=located(mesh.inputs, case.origin, problem))
    return CaseResult(
        case, found, tuple(ExpectationChecker(mesh, case.test).mismatches(case.spec.expect, found.outcomes))
    )
