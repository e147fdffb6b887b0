"""What `meshctl analyze` has found, as text or as JSON."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic, Severity
from controlplane.config.keys import DOCUMENT, FILE, ObjectKey
from controlplane.pipeline.compiler import Located
from meshctl.inputs.loading import LoadedInputs
from meshctl.output.terminal import Style, Styler, counted, printable

_STYLES = {Severity.ERROR: Style.RED, Severity.WARNING: Style.YELLOW, Severity.INFO: Style.CYAN}
_LONGEST_SOURCE = 160


class Finding(NamedTuple):
    """A diagnostic and its place, if it is in a file. `source` is the text of the line, unless that must be hidden."""

    diagnostic: Diagnostic
    file: str | None
    line: int | None
    source: str | None
    kustomization: str | None = None  # The folder whose build has the object.
    replacement: str | None = None  # The YAML of objects that do what this one was meant to.


class Analysis(NamedTuple):
    findings: list[Finding]
    notes: list[str]
    objects: int

    def count(self, severity: Severity) -> int:
        return sum(finding.diagnostic.code.severity is severity for finding in self.findings)


def findings_among(
    diagnostics: Iterable[Located], inputs: LoadedInputs, why_unknown: Callable[[ObjectKey], str | None]
) -> tuple[list[Finding], defaultdict[str, list[str]]]:
    """What the input proves, in the order of the files; and for each reason what it cannot show to be missing."""
    findings, unchecked = [], defaultdict[str, list[str]](list)
    for diagnostic, file, line in dict.fromkeys(diagnostics):
        if diagnostic.code is Code.UNRELATED_KIND or diagnostic.subject in inputs.written.made_for:
            continue
        for key in diagnostic.absent:
            if reason := why_unknown(key):
                unchecked[reason].append(f"{key.kind} {key.name}" if key.name else str(diagnostic.subject))
                break
        else:
            source = inputs.files.texts[file].line(line) if file and line else None
            findings.append(Finding(diagnostic, file, line, source))
    return in_order(findings), unchecked


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.file is None, finding.file or "", finding.line or 0))


def finding_lines(finding: Finding, styled: Styler) -> Iterator[str]:
    diagnostic, file, line, source, kustomization, _ = finding
    subject, severity = diagnostic.subject, diagnostic.code.severity
    place = f"{file}:{line}" if line else file or str(subject)
    label = styled(f"{severity}[{diagnostic.code}]:", _STYLES[severity])
    yield f"{styled(f'{printable(place)}:', Style.BOLD)} {label} {printable(diagnostic.message)}"
    named = str(subject) if file and subject.group_kind not in (FILE, DOCUMENT) else ""
    built = f"as {kustomization} builds it" if kustomization else ""
    if where := ", ".join(filter(None, (named, diagnostic.field, built))):
        yield f"  in {printable(where)}"
    if source and source.strip():
        shown = source.rstrip().expandtabs(4)
        shown = shown if len(shown) <= _LONGEST_SOURCE else shown[:_LONGEST_SOURCE] + "..."
        yield f"{styled(f'{line:6} |', Style.DIM)} {printable(shown)}"
    if diagnostic.hint:
        yield f"  {styled('hint:', Style.BOLD)} {printable(diagnostic.hint)}"
    if finding.replacement:
        yield f"  {styled('replace it with:', Style.BOLD)}"
        yield from (f"    {printable(text)}" for text in finding.replacement.splitlines())


def text_lines(analysis: Analysis, styled: Styler) -> Iterator[str]:
    for finding in analysis.findings:
        yield from (*finding_lines(finding, styled), "")
    yield from (styled(f"note: {printable(note)}", Style.DIM) for note in analysis.notes)
    counts = [
        counted(analysis.count(severity), severity)
        for severity in (Severity.ERROR, Severity.WARNING)
        if analysis.count(severity)
    ]
    yield f"{' and '.join(counts) or 'No problems'} in {counted(analysis.objects, 'object')}."


def as_document(analysis: Analysis) -> dict[str, object]:
    """The JSON output. Programs read it, so fields are only ever added."""
    return {
        "diagnostics": [finding_document(finding) for finding in analysis.findings],
        "notes": analysis.notes,
        "summary": {"objects": analysis.objects, **{severity.value: analysis.count(severity) for severity in Severity}},
    }


def finding_document(finding: Finding) -> dict[str, object]:
    diagnostic = finding.diagnostic
    return {
        "severity": diagnostic.code.severity.value,
        "code": diagnostic.code.value,
        "message": diagnostic.message,
        "hint": diagnostic.hint,
        "object": diagnostic.subject.as_json(),
        "field": diagnostic.field,
        "file": finding.file,
        "line": finding.line,
        "source": finding.source and finding.source[:_LONGEST_SOURCE],
        "kustomization": finding.kustomization,
        "replacement": finding.replacement,
    }
