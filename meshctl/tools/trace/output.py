"""A trace as text, or as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from controlplane.model.names import url_host
from meshctl.output.terminal import Style, Styler, printable, some
from meshctl.tools.trace.result import Ending, Mark, Outcome, Step, Trace, percent

_STAGE_WIDTH = 15
_LABELS = {
    Mark.MISSED: ("missed: ", Style.YELLOW),
    Mark.FAILED: ("FAILS: ", Style.RED),
    Mark.NOTE: ("note: ", Style.CYAN),
}


def text_lines(trace: Trace, styled: Styler) -> Iterator[str]:
    yield from (styled(trace.title, Style.BOLD), "")
    yield from _step_lines(trace.steps, "", styled)
    yield ""
    alike = defaultdict[Outcome, list[Outcome]](list)
    for outcome in trace.outcomes:
        alike[outcome._replace(share=1, pod="", address="" if outcome.pod else outcome.address)].append(outcome)
    for first, group in alike.items():
        share = f"{percent(sum(outcome.share for outcome in group)):>6}  " if len(alike) > 1 else ""
        text = summary(first._replace(pod=some([outcome.pod for outcome in group if outcome.pod])))
        yield share + styled(text, Style.RED if first.has_failed else Style.GREEN)


def summary(outcome: Outcome) -> str:
    if outcome.cause:
        result = "No answer" if outcome.status is None else f"Status {outcome.status}"
        return f"{result}, at {outcome.cause.stage}: {outcome.cause.text}"
    if outcome.ending is Ending.LEFT:
        return "Leaves for " + (f"{url_host(outcome.address)}:{outcome.port}" if outcome.port else outcome.address)
    details = [f"subset {outcome.subset}"] if outcome.subset else []
    details += ["mutual TLS"] if outcome.is_mutual_tls else []
    return f"Reaches {outcome.pod} on port {outcome.port}" + (f" ({', '.join(details)})" if details else "")


def _step_lines(steps: Iterable[Step], indent: str, styled: Styler) -> Iterator[str]:
    for step in steps:
        label = styled(*_LABELS[step.mark]) if step.mark in _LABELS else ""
        yield f"{indent}{styled(step.stage.ljust(_STAGE_WIDTH), Style.BOLD)}{label}{printable(step.text)}"
        margin = indent + " " * (_STAGE_WIDTH + 2)
        yield from (margin + styled(str(source), Style.DIM) for source in step.sources)
        if step.hint:
            yield f"{margin}{styled('hint:', Style.BOLD)} {printable(step.hint)}"
        yield from _step_lines(step.steps, indent + "|  ", styled)


def as_document(trace: Trace) -> dict[str, object]:
    """The JSON output. Programs read this, so fields are only ever added."""
    return {
        "request": trace.title,
        "steps": list(map(_step, trace.steps)),
        "outcomes": list(map(_outcome, trace.outcomes)),
    }


def _step(step: Step) -> dict[str, object]:
    return {
        "stage": step.stage,
        "mark": step.mark.value,
        "text": step.text,
        "hint": step.hint,
        "sources": [source.as_document() for source in step.sources],
        "steps": list(map(_step, step.steps)),
    }


def _outcome(outcome: Outcome) -> dict[str, object]:
    return {
        "ending": outcome.ending.value,
        "status": outcome.status,
        "share": round(outcome.share, 9),
        "pod": outcome.pod or None,
        "address": outcome.address or None,
        "port": outcome.port or None,
        "host": outcome.host or None,
        "subset": outcome.subset or None,
        "authority": outcome.authority or None,
        "path": outcome.path or None,
        "location": outcome.location or None,
        "mutualTls": outcome.is_mutual_tls,
        "denied": outcome.is_denied,
        "failed": outcome.has_failed,
        "cause": outcome.cause and _step(outcome.cause),
        "summary": summary(outcome),
    }
