"""A run for people, for programs, and for CI servers that read JUnit's XML."""

import io
from collections import defaultdict
from collections.abc import Iterator
from xml.etree import ElementTree

from controlplane.config.diagnostics import field_name
from meshctl.output.terminal import Style, Styler, counted, printable
from meshctl.tools.analyze import Finding, finding_document, finding_lines
from meshctl.tools.test.runner import CaseResult, CaseStatus, RoutingTestRun
from meshctl.tools.trace import output as traces

_LABELS = {
    CaseStatus.PASSED: ("ok   ", Style.GREEN),
    CaseStatus.FAILED: ("FAIL ", Style.RED),
    CaseStatus.ERROR: ("ERROR", Style.RED),
}


def text_lines(run: RoutingTestRun, styled: Styler, is_verbose: bool) -> Iterator[str]:
    for result in run.results:
        yield f"{styled(*_LABELS[result.status])} {printable(f'{result.case.test.name}: {result.case.name}')}"
        if result.mismatches or (is_verbose and result.trace):
            yield from (f"      {line}".rstrip() for line in (*_details(result, styled), ""))
    if run.results and not (run.results[-1].mismatches or is_verbose):
        yield ""
    for problem in run.problems:
        yield from (*finding_lines(problem, styled), "")
    yield from (styled(f"note: {note}", Style.DIM) for note in run.notes)
    yield _summary(run)


def _details(result: CaseResult, styled: Styler) -> Iterator[str]:
    origin = result.case.origin
    for path, expected, found in result.mismatches:
        yield styled(f"{origin.file}:{origin.line(path)}:", Style.BOLD)
        yield f"  expected: {printable(expected)}"
        yield f"  found:    {printable(found)}"
    if result.trace:
        yield ""
        yield from traces.text_lines(result.trace, styled)


def _summary(run: RoutingTestRun) -> str:
    if run.unreadable:
        return f"{counted(len(run.unreadable), 'error')}, so no test was run."
    words = {CaseStatus.PASSED: "passed", CaseStatus.FAILED: "failed", CaseStatus.ERROR: "could not be run"}
    counts = [f"{run.count(status)} {word}" for status, word in words.items() if run.count(status)]
    return f"{counted(len(run.results), 'case')}: {', '.join(counts)}."


def as_document(run: RoutingTestRun) -> dict[str, object]:
    """The JSON output. Programs read it, so fields are only ever added."""
    return {
        "cases": [_entry(result) for result in run.results],
        "errors": [finding_document(problem) for problem in run.problems],
        "notes": run.notes,
        "summary": {"cases": len(run.results), **{status.value: run.count(status) for status in CaseStatus}},
    }


def _entry(result: CaseResult) -> dict[str, object]:
    case = result.case
    return {
        "test": case.test.as_json(),
        "name": case.name,
        "file": case.origin.file,
        "line": case.line,
        "result": result.status.value,
        "failures": [
            {"field": field_name(path), "line": case.origin.line(path), "expected": expected, "found": found}
            for path, expected, found in result.mismatches
        ],
        "trace": result.trace and traces.as_document(result.trace),
    }


def as_junit(run: RoutingTestRun) -> bytes:
    plain, suites = Styler(io.StringIO()), defaultdict[str, list[ElementTree.Element]](list)

    def add(suite: str, name: str, file: str | None, line: int | None, problem: Finding | None) -> ElementTree.Element:
        case = _element("testcase", classname=suite, name=name, file=file, line=line or 1)
        if problem:
            case.append(_element("error", *finding_lines(problem, plain), message=problem.diagnostic.message))
        suites[suite].append(case)
        return case

    for problem in run.unreadable:
        add("input", f"{problem.file}:{problem.line}", problem.file, problem.line, problem)
    for result in run.results:
        test = result.case.test
        case = add(
            f"{test.name}.{test.namespace}", result.case.name, result.case.origin.file, result.case.line, result.problem
        )
        for _, expected, found in result.mismatches[:1]:
            case.append(_element("failure", *_details(result, plain), message=f"expected {expected}; found {found}"))
    root = _element("testsuites")
    for name, cases in suites.items():
        failures, errors = (sum(case.find(tag) is not None for case in cases) for tag in ("failure", "error"))
        root.append(_element("testsuite", name=name, tests=len(cases), failures=failures, errors=errors))
        root[-1].extend(cases)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _element(tag: str, *lines: str, **attributes: object) -> ElementTree.Element:
    """An element with control characters escaped, since XML cannot hold most of them."""
    element = ElementTree.Element(tag, {name: printable(str(value)) for name, value in attributes.items()})
    element.text = "\n".join(lines)
    return element
