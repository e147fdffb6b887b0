"""A comparison as a table and diffs, or as JSON."""

from collections import Counter
from collections.abc import Iterator

from controlplane.api.introspection_pb2 import Proxy, TypeStatus
from meshctl.inspect.configdump.comparison import NOUNS, Comparison, State, matches
from meshctl.output.terminal import Style, Styler, printable, table

_PHRASES = {
    State.DIFFERENT: "differs from what was sent",
    State.MISSING: "is missing from Envoy",
    State.EXTRA: "is in Envoy, but was not sent or has been removed",
    State.WARMING: "is warming, and not yet in force",
    State.REJECTED: "was rejected",
}
_DIFF_STYLES = {"-": Style.RED, "+": Style.GREEN, "@": Style.CYAN}


def text_lines(proxy: Proxy, replica: str, comparison: Comparison, paint: Styler) -> Iterator[str]:
    name = f"{proxy.name}.{proxy.namespace}"
    counts = {kind: Counter(each.state for each in verdicts) for kind, verdicts in comparison.items()}
    rows = ([kind.name, *(count[state] or "-" for state in State)] for kind, count in counts.items())
    yield table(["TYPE", *(state.upper() for state in State)], rows)
    for kind, verdicts in comparison.items():
        for each in (each for each in verdicts if each.state is not State.MATCHING):
            style = Style.YELLOW if each.state is State.WARMING else Style.RED
            heading = paint(f"{kind.name} {NOUNS[kind]} {each.name} {_PHRASES[each.state]}", style)
            yield f"\n{heading}{printable(f': {each.reason}') if each.reason else ''}"
            yield from (paint(line, _DIFF_STYLES.get(line[0])) for line in each.diff)
    yield ""
    if behind := [each.type for each in proxy.types if each.state == TypeStatus.STALE]:
        yield paint(f"A change to {', '.join(behind)} is waiting to be sent or to be acknowledged.", Style.YELLOW)
    sender = f"replica {replica}" if replica else "the control plane"
    if matches(comparison):
        yield paint(f"{name} holds what {sender} sent.", Style.GREEN)
    else:
        yield paint(f"{name} does not hold what {sender} sent.", Style.RED)


def as_document(proxy: Proxy, replica: str, comparison: Comparison) -> dict[str, object]:
    """Programs read this, so fields are only ever added."""
    states = {each.type: TypeStatus.State.Name(each.state) for each in proxy.types}
    types = [
        {
            "type": kind.name,
            "state": states[kind.name],
            "resources": [each._asdict() | {"state": each.state.value, "diff": "\n".join(each.diff)} for each in found],
        }
        for kind, found in comparison.items()
    ]
    identity = {"name": proxy.name, "namespace": proxy.namespace, "protocol": proxy.protocol, "replica": replica}
    return identity | {"matches": matches(comparison), "types": types}
