"""`meshctl analyze`: the diagnostics that the input proves and the user asked about, as text or as JSON."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import Code, Diagnostic, Severity
from controlplane.config.keys import DOCUMENT, FILE, NAMESPACE, ObjectKey
from controlplane.config.kinds import kind_of
from controlplane.pipeline.compiler import Located
from meshctl.errors import CommandError
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import LoadedInputs
from meshctl.inputs.mesh import assumptions
from meshctl.output.terminal import Style, Styler, counted, printable, some

_STYLES = {Severity.ERROR: Style.RED, Severity.WARNING: Style.YELLOW, Severity.INFO: Style.CYAN}
_LONGEST_SOURCE = 160


class Finding(NamedTuple):
    """A diagnostic and its place, if it is in a file. `source` is the text of the line, unless that must be hidden."""

    diagnostic: Diagnostic
    file: str | None
    line: int | None
    source: str | None


class Analysis(NamedTuple):
    findings: list[Finding]
    notes: list[str]
    objects: int

    def count(self, severity: Severity) -> int:
        return sum(finding.diagnostic.code.severity is severity for finding in self.findings)


def analyze(inputs: LoadedInputs, options: InputOptions) -> Analysis:
    compiler = inputs.compile()
    diagnostics = [*compiler.diagnostics(), *_of_replaced(inputs)]
    notes, objects = inputs.notes, len(inputs.files.manifests)
    if not options.paths:
        diagnostics = [
            located for located in diagnostics if options.namespace in (None, located.diagnostic.subject.namespace)
        ]
        objects = sum(options.namespace in (None, key.namespace) for key in inputs.cluster.objects)
        namespace = NAMESPACE.key("", options.namespace or "")
        if options.namespace and NAMESPACE not in inputs.cluster.limits and namespace not in inputs.cluster.objects:
            raise CommandError(f"there is no namespace {options.namespace}")
    elif options.is_live:
        # What was wrong in the cluster already is no reason to hold these files back.
        before = {located.diagnostic for located in inputs.compile(with_files=False).diagnostics()}
        diagnostics = [located for located in diagnostics if located.file or located.diagnostic not in before]
    findings, unchecked = findings_among(diagnostics, inputs, inputs.coverage.why_unknown)
    keys = inputs.written.objects if options.paths else inputs.cluster.objects
    for key in keys:
        is_asked_about = options.paths or options.namespace in (None, key.namespace)
        if kind_of(key).is_istio and is_asked_about and not compiler.discovery_filter.selects(key.namespace):
            unchecked[f"discoverySelectors leave out {key.namespace}"].append(f"{key.kind} {key.name}")
    notes += [f"not checked, because {reason}: {some(names)}" for reason, names in unchecked.items()]
    return Analysis(findings, notes + assumptions(inputs, compiler.db), objects)


def findings_among(
    diagnostics: Iterable[Located], inputs: LoadedInputs, why_unknown: Callable[[ObjectKey], str | None]
) -> tuple[list[Finding], defaultdict[str, list[str]]]:
    """What the input proves, in the order of the files; and for each reason what it cannot show to be missing."""
    findings, unchecked = [], defaultdict[str, list[str]](list)
    for diagnostic, file, line in dict.fromkeys(diagnostics):
        if diagnostic.code is Code.UNRELATED_KIND:
            continue
        for key in diagnostic.absent:
            if reason := why_unknown(key):
                unchecked[reason].append(f"{key.kind} {key.name}" if key.name else str(diagnostic.subject))
                break
        else:
            source = inputs.files.texts[file].line(line) if file and line else None
            findings.append(Finding(diagnostic, file, line, source))
    findings.sort(key=lambda finding: (finding.file is None, finding.file or "", finding.line or 0))
    return findings, unchecked


def _of_replaced(inputs: LoadedInputs) -> Iterator[Located]:
    for parsed in inputs.written.replaced:
        origin = parsed.origin
        for diagnostic in parsed.diagnostics:
            yield Located(diagnostic, origin and origin.file, origin and origin.line(diagnostic.path))


def finding_lines(finding: Finding, styled: Styler) -> Iterator[str]:
    diagnostic, file, line, source = finding
    subject, severity = diagnostic.subject, diagnostic.code.severity
    place = f"{file}:{line}" if line else file or str(subject)
    label = styled(f"{severity}[{diagnostic.code}]:", _STYLES[severity])
    yield f"{styled(f'{place}:', Style.BOLD)} {label} {printable(diagnostic.message)}"
    named = str(subject) if file and subject.group_kind not in (FILE, DOCUMENT) else ""
    if where := ", ".join(filter(None, (named, diagnostic.field))):
        yield f"  in {printable(where)}"
    if source and source.strip():
        shown = source.rstrip().expandtabs(4)
        shown = shown if len(shown) <= _LONGEST_SOURCE else shown[:_LONGEST_SOURCE] + "..."
        yield f"{styled(f'{line:6} |', Style.DIM)} {printable(shown)}"
    if diagnostic.hint:
        yield f"  {styled('hint:', Style.BOLD)} {printable(diagnostic.hint)}"


def text_lines(analysis: Analysis, styled: Styler) -> Iterator[str]:
    for finding in analysis.findings:
        yield from (*finding_lines(finding, styled), "")
    yield from (styled(f"note: {note}", Style.DIM) for note in analysis.notes)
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
    }
