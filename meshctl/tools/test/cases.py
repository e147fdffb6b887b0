"""The fields of a RoutingTest, and finding its cases in the input.

Users keep these in their repositories, so no field may ever change its meaning. Whatever could make a case pass
without checking what its author meant is a problem.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report, Severity
from controlplane.config.keys import DOCUMENT, ObjectKey
from controlplane.config.kinds import Origin
from controlplane.config.schema.scalars import DnsLabel, HostPattern, OptionalDnsLabel, Port, between, matching
from controlplane.config.schema.spec import REQUIRED, Invalid, Irrelevant, Scalar, Spec, decode, fields
from controlplane.sources.file_set import walk
from meshctl.inputs.files import Manifest
from meshctl.inputs.loading import LoadedInputs
from meshctl.inputs.objects import in_namespace, written_key
from meshctl.tools.analyze import Finding

_Text = Annotated[str, matching(r"(?s).+", "allowed to be empty")]

SUFFIX = ".meshtest"  # kubectl passes over it in a folder.
_CONSEQUENCE = "no test is run"


def _weight(number: float) -> float:
    if not 0 < number < 2**32:
        raise Invalid(f"{number} is not a weight", "write a number above 0, and leave out what gets no traffic")
    return number


class ExpectedOutcome(Spec, frozen=True):
    """What must be true of an outcome. The lists must also be covered: each of their items gets some traffic."""

    status: Annotated[int, between(100, 599)] | None = None
    allowed: bool | None = None
    denied: bool | None = None
    host: HostPattern | None = None
    subset: OptionalDnsLabel | None = None
    subsets: tuple[DnsLabel, ...] | None = None
    pods: tuple[_Text, ...] | None = None
    port: Port | None = None
    mtls: bool | None = None
    path: _Text | None = None
    authority: _Text | None = None
    location: _Text | None = None


class WeightedExpectation(ExpectedOutcome, frozen=True):
    weight: Annotated[float, Scalar("number", _weight), REQUIRED] = 1.0


class Expectation(ExpectedOutcome, frozen=True):
    weights: tuple[WeightedExpectation, ...] | None = None


class RequestSpec(Spec, frozen=True):
    url: Annotated[str, REQUIRED] = ""
    method: str = "GET"
    headers: dict[str, str] = {}
    via: str = ""


class CaseSpec(Spec, frozen=True, rename={"caller": "from"}):
    name: str = ""
    caller: _Text = ""
    request: Annotated[RequestSpec, REQUIRED] = RequestSpec()
    expect: Annotated[Expectation, REQUIRED] = Expectation()


class _RoutingTestSpec(Spec, frozen=True, rename={"caller": "from"}):
    caller: _Text = ""
    cases: Annotated[tuple[CaseSpec, ...], REQUIRED] = ()


class _RoutingTestMetadata(Spec, frozen=True):
    name: Annotated[_Text, REQUIRED] = ""
    namespace: OptionalDnsLabel = ""
    labels: Irrelevant = None
    annotations: Irrelevant = None


class RoutingTest(Spec, frozen=True):
    api_version: Annotated[Literal["meshctl.io/v1"], REQUIRED] = "meshctl.io/v1"
    kind: Annotated[Literal["RoutingTest"], REQUIRED] = "RoutingTest"
    metadata: Annotated[_RoutingTestMetadata, REQUIRED] = _RoutingTestMetadata()
    spec: Annotated[_RoutingTestSpec, REQUIRED] = _RoutingTestSpec()


class Case(NamedTuple):
    test: ObjectKey
    origin: Origin
    spec: CaseSpec
    caller: str
    caller_field: FieldPath

    @property
    def name(self) -> str:
        return self.spec.name or f"{self.spec.request.method} {self.spec.request.url} from {self.caller}"

    @property
    def line(self) -> int | None:
        return self.origin.line(self.spec.where)


def with_test_files(paths: Sequence[str]) -> tuple[str, ...]:
    """The paths, and the files with SUFFIX in their folders, which other commands do not look for."""
    folders = [Path(path) for path in paths if path != "-" and os.path.isdir(path)]  # noqa: PTH112
    return (*paths, *(os.fspath(name) for folder in folders for name, _ in walk(folder, set(), {}, suffixes=(SUFFIX,))))


def read_cases(inputs: LoadedInputs) -> tuple[list[Case], list[Finding]]:
    # A document that cannot be told for anything may have been meant as a test.
    unreadable = [
        *inputs.files.broken,
        *(parsed for parsed in inputs.written.objects.values() if parsed.key.is_a(DOCUMENT)),
    ]
    problems = [
        located(inputs, parsed.origin, diagnostic)
        for parsed in unreadable
        for diagnostic in parsed.diagnostics
        if parsed.origin and diagnostic.subject == parsed.key and diagnostic.code.severity is Severity.ERROR
    ]
    cases = []
    for manifest in (in_namespace(test, inputs.namespace) for test in inputs.files.tests):
        key = written_key(manifest.content)
        report = Report(key._replace(kind="RoutingTest") if key.name else manifest.unnamed)
        cases += _cases(manifest, report)
        problems += [located(inputs, manifest.origin, _as_error(diagnostic)) for diagnostic in report.diagnostics]
    return cases, sorted(problems, key=lambda problem: (problem.file or "", problem.line or 0))


def located(inputs: LoadedInputs, origin: Origin, diagnostic: Diagnostic) -> Finding:
    line = origin.line(diagnostic.path)
    return Finding(diagnostic, origin.file, line, inputs.files.texts[origin.file].line(line) if line else None)


def _as_error(found: Diagnostic) -> Diagnostic:
    """Makes a warning an error: a test that ignored an unknown field would check less than it says."""
    message = found.message.removesuffix(f"; {_CONSEQUENCE}").removesuffix("; it is ignored")
    return Diagnostic(Code.INVALID_FIELD, found.subject, found.path, message, found.hint)


def _cases(manifest: Manifest, report: Report) -> list[Case]:
    body = decode(RoutingTest, manifest.content, (), report, _CONSEQUENCE).spec
    if report.diagnostics or not isinstance(manifest.content, dict):
        return []
    for path in _blanks(manifest.content["spec"], ("spec",)):
        report.add(Code.INVALID_FIELD, path, "this field has no value", "give it one, or remove it")
    cases = []
    for spec in body.cases:
        if not (spec.caller or body.caller):
            hint = "add from: POD here or under spec; a client outside the mesh is from: outside"
            report.add(Code.INVALID_FIELD, spec.where, "the case has no caller", hint)
        for expected in spec.expect.weights or [spec.expect]:
            if not any(getattr(expected, field.attribute) is not None for field in fields(ExpectedOutcome).values()):
                hint = f"add {', '.join(fields(ExpectedOutcome))}"
                report.add(Code.INVALID_FIELD, expected.where, "nothing is expected", hint)
        caller_field = (spec if spec.caller else body).at("from")
        cases.append(Case(report.subject, manifest.origin, spec, spec.caller or body.caller, caller_field))
    return cases


def _blanks(raw: object, path: FieldPath) -> Iterator[FieldPath]:
    if raw in (None, []):
        yield path
    elif isinstance(raw, dict | list):
        entries = raw.items() if isinstance(raw, dict) else enumerate(raw)
        for step, entry in entries:
            yield from _blanks(entry, (*path, step))
