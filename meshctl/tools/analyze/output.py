"""A review as a compiler would print it, or as JSON."""

from collections.abc import Iterator

from controlplane.config.diagnostics import Severity
from meshctl.output.terminal import Painter, Style, printable
from meshctl.output.words import counted
from meshctl.tools.analyze.review import Finding, Review

_STYLES = {Severity.ERROR: Style.RED, Severity.WARNING: Style.YELLOW, Severity.INFO: Style.CYAN}
_LONGEST_SOURCE = 160


def finding_lines(finding: Finding, paint: Painter) -> Iterator[str]:
    diagnostic, file, line, source = finding
    subject, severity = diagnostic.subject, diagnostic.code.severity
    place = f"{file}:{line}" if line else file or str(subject)
    label = paint(f"{severity}[{diagnostic.code}]:", _STYLES[severity])
    yield f"{paint(f'{place}:', Style.BOLD)} {label} {printable(diagnostic.message)}"
    named = str(subject) if file and subject.kind not in ("File", "Document") else ""
    if where := ", ".join(filter(None, (named, diagnostic.field))):
        yield f"  in {printable(where)}"
    if source and source.strip():
        shown = source.rstrip().expandtabs(4)
        shown = shown if len(shown) <= _LONGEST_SOURCE else shown[:_LONGEST_SOURCE] + "..."
        yield f"{paint(f'{line:6} |', Style.DIM)} {printable(shown)}"
    if diagnostic.hint:
        yield f"  {paint('hint:', Style.BOLD)} {printable(diagnostic.hint)}"


def summary(review: Review) -> str:
    counts = [counted(review.count(each), each) for each in (Severity.ERROR, Severity.WARNING) if review.count(each)]
    return f"{' and '.join(counts) or 'No problems'} in {counted(review.objects, 'object')}."


def as_document(review: Review) -> dict[str, object]:
    """Programs read this, so fields are only ever added."""
    return {
        "diagnostics": [finding_document(finding) for finding in review.findings],
        "notes": review.notes,
        "summary": {"objects": review.objects, **{each.value: review.count(each) for each in Severity}},
    }


def finding_document(finding: Finding) -> dict[str, object]:
    diagnostic = finding.diagnostic
    return {
        "severity": diagnostic.code.severity.value,
        "code": diagnostic.code.value,
        "message": diagnostic.message,
        "hint": diagnostic.hint,
        "object": diagnostic.subject._asdict(),
        "field": diagnostic.field,
        "file": finding.file,
        "line": finding.line,
        "source": finding.source and finding.source[:_LONGEST_SOURCE],
    }
