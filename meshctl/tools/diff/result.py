"""What a comparison finds, and its forms as text and as JSON."""

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from typing import Literal, NamedTuple

from controlplane.config.keys import ObjectKey
from meshctl.output.terminal import Style, Styler, counted, printable, some
from meshctl.tools.analyze import Finding, finding_document, finding_lines


class Topic(StrEnum):
    """What a change is about, in the order of listing. Programs match on these values, so they never change."""

    PROXY = "proxy"
    REACH = "reach"
    ROUTE = "route"
    POLICY = "policy"
    ENDPOINTS = "endpoints"
    SECURITY = "security"
    LISTENER = "listener"


class ConfigChange(NamedTuple):
    """A setting that goes from one value to another, or with no values something that happens.

    The subject is a destination that the proxies call, unless it `is_own`: then it is a part of the proxies.
    """

    topic: Topic
    subject: str
    setting: str
    before: str | None = None
    after: str | None = None
    rule: str = ""  # The match of the route, if it is not for every request.
    is_own: bool = False

    @property
    def text(self) -> str:
        values = "" if self.before is None else f"{self.before} -> {self.after}"
        if self.topic is Topic.REACH:
            return f"{self.setting} {self.subject}"
        return " ".join(filter(None, (self.rule and f"[{self.rule}]", self.setting, values)))


def reach(subject: str, is_gained: bool) -> ConfigChange:
    return ConfigChange(Topic.REACH, subject, "now reaches" if is_gained else "no longer reaches")


class Implied(NamedTuple):
    """A change that goes without saying for the proxies that have `cause` too, or with None any other."""

    change: ConfigChange
    cause: ConfigChange | None


class Drain(NamedTuple):
    """Some `connections`, or with a `reason` all of them. A listener at a Service's address has that `service`."""

    listener: str
    service: str
    connections: tuple[str, ...]
    reason: str


class ObjectChange(NamedTuple):
    action: Literal["created", "changed", "deleted"]
    key: ObjectKey
    file: str | None
    line: int | None


class AffectedWorkload(NamedTuple):
    """A workload, and those of its pods that are affected."""

    namespace: str
    name: str
    pods: tuple[str, ...]


# NAMESPACE/WORKLOAD; NAMESPACE/* for all the sidecars there; */* for every sidecar; NAMESPACE/ingress/NAME.
WorkloadNames = tuple[str, ...]


class Diff(NamedTuple):
    objects: list[ObjectChange]
    changes: dict[ConfigChange, WorkloadNames]
    drains: dict[Drain, WorkloadNames]
    appeared: list[Finding]
    cleared: list[Finding]
    workloads: list[AffectedWorkload]
    affected: WorkloadNames
    proxies: int  # How many were compared.
    notes: list[str]

    @property
    def has_differences(self) -> bool:
        return bool(self.objects or self.changes or self.appeared or self.cleared)


_ACTIONS = {"created": Style.GREEN, "changed": Style.YELLOW, "deleted": Style.RED}


def text_lines(diff: Diff, styled: Styler) -> Iterator[str]:
    sections = {
        "Objects": _object_lines(diff, styled),
        "Traffic": _change_lines(diff, styled),
        "Connections that are drained": _drain_lines(diff, styled),
        "New diagnostics": (line for finding in diff.appeared for line in finding_lines(finding, styled)),
        "Diagnostics that go": (next(finding_lines(finding, styled)) for finding in diff.cleared),
    }
    for title, lines in sections.items():
        if indented := [f"  {line}" for line in lines]:
            yield from (styled(title, Style.BOLD), *indented, "")
    yield from (styled(f"note: {note}", Style.DIM) for note in diff.notes)
    yield printable(_summary(diff))


def _object_lines(diff: Diff, styled: Styler) -> Iterator[str]:
    for action, key, file, line in diff.objects:
        place = f" {styled(f'({file}:{line})', Style.DIM)}" if file else ""
        yield f"{styled(action, _ACTIONS[action])} {printable(str(key))}{place}"


def _heading(change: ConfigChange, affected: WorkloadNames) -> str:
    if change.topic is Topic.REACH:
        return some(affected)
    if not change.is_own:
        return f"{change.subject} from {some(affected)}"
    return f"{some(affected)}, {change.subject}" if change.subject else some(affected)


def _change_lines(diff: Diff, styled: Styler) -> Iterator[str]:
    groups = defaultdict[str, list[str]](list)
    for callers, line in _reach_lines(diff):
        groups[some(callers)].append(printable(line))
    for change, affected in diff.changes.items():
        if change.topic is not Topic.REACH:
            groups[_heading(change, affected)].append(_painted(change, styled))
    for heading, lines in groups.items():
        if len(lines) == 1:
            yield f"{styled(f'{heading}:', Style.CYAN)} {lines[0]}"
        else:
            yield from (styled(f"{heading}:", Style.CYAN), *(f"  {line}" for line in lines))


def _reach_lines(diff: Diff) -> Iterator[tuple[list[str], str]]:
    """Hosts that are gained or lost, by groups of callers that are alike. A Sidecar can hide a thousand hosts."""
    hosts, callers = defaultdict[tuple[str, str], list[str]](list), defaultdict[tuple[str, ...], list[str]](list)
    for change, affected in diff.changes.items():
        if change.topic is Topic.REACH:
            for caller in affected:
                hosts[caller, change.setting].append(change.subject)
    for (caller, setting), subjects in sorted(hosts.items()):
        callers[setting, *subjects].append(caller)
    return ((affected, f"{setting} {some(subjects)}") for (setting, *subjects), affected in callers.items())


def _painted(change: ConfigChange, styled: Styler) -> str:
    if change.before is None or change.after is None:
        return printable(change.text)
    start = printable(change._replace(before=None).text)
    return f"{start} {styled(change.before, Style.RED)} -> {styled(change.after, Style.GREEN)}".lstrip()


def _drain_lines(diff: Diff, styled: Styler) -> Iterator[str]:
    for (listener, service, connections, reason), affected in diff.drains.items():
        heading = f"{some(affected)}, listener {listener}{service and f' of {service}'}:"
        yield f"{styled(heading, Style.YELLOW)} {printable(some(connections) or f'all ({reason})')}"


def _summary(diff: Diff) -> str:
    if not diff.has_differences:
        return "No differences."
    if not diff.changes:
        return "No proxy's config changes."
    if not diff.workloads:
        return f"Only Ingresses change: {some(sorted({name for names in diff.changes.values() for name in names}))}."
    proxies = sum(len(workload.pods) for workload in diff.workloads)
    changed_proxies = f"{counted(len(diff.workloads), 'workload')} affected, with {proxies} of {diff.proxies} proxies"
    return f"{changed_proxies}: {some(diff.affected)}.{'' if diff.drains else ' No listener drains.'}"


def as_document(diff: Diff) -> dict[str, object]:
    """The JSON output. Programs read this, so fields are only ever added."""
    return {
        "objects": [
            {"action": action, "object": key.as_json(), "file": file, "line": line}
            for action, key, file, line in diff.objects
        ],
        "changes": [_change_document(*pair) for pair in diff.changes.items()],
        "drains": [
            {
                "listener": drain.listener,
                "service": drain.service or None,
                "workloads": list(affected),
                "all": bool(drain.reason),
                "reason": drain.reason or None,
                "connections": list(drain.connections),
            }
            for drain, affected in diff.drains.items()
        ],
        "diagnostics": {
            "appeared": list(map(finding_document, diff.appeared)),
            "cleared": list(map(finding_document, diff.cleared)),
        },
        "workloads": [
            {"namespace": namespace, "name": name, "pods": list(pods)} for namespace, name, pods in diff.workloads
        ],
        "notes": diff.notes,
        "summary": {"differences": diff.has_differences, "proxies": diff.proxies},
    }


def _change_document(change: ConfigChange, affected: WorkloadNames) -> dict[str, object]:
    return {
        "topic": change.topic.value,
        "subject": change.subject,
        "workloads": list(affected),
        "rule": change.rule or None,
        "before": change.before,
        "after": change.after,
        "text": f"{_heading(change, affected)}: {change.text}",
    }
