"""`meshctl wait`: the objects that arguments and files name, spelt as for kubectl, and whether each is live."""

import re
import sys
import time
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from controlplane.config.istio.authorization_policy import DRY_RUN, is_marked_dry_run
from controlplane.config.keys import AUTHORIZATION_POLICY
from controlplane.config.kinds import KINDS, Kind, Origin
from controlplane.config.kubernetes.reported import ACCEPTED, PROGRAMMED, REJECTED, RESOLVED_REFS, StatusCondition
from controlplane.config.schema.spec import likely_field
from controlplane.kube.api import Object, api_path
from controlplane.status.conditions import LIVE_AS_DRY_RUN, NO_PROXY, StoredStatus
from meshctl.errors import CommandError
from meshctl.inputs.cluster import list_kind
from meshctl.inputs.files import read_files
from meshctl.inputs.raw import at, group_and_kind, text_at
from meshctl.kube import KubeCluster
from meshctl.output.terminal import Style, Styler, counted, printable, tell

FAILED, TIMED_OUT = 1, 3
POLL_SECONDS = 0.2
# An edit to another object, made just before, may be about to end a rejection, or to start a pod with a proxy.
REJECTION_SECONDS = 2.0

_KINDS = [kind for kind in KINDS if kind.has_status]
_SPELLINGS = {
    name + suffix: kind
    for kind in _KINDS
    for name in filter(None, (kind.name.lower(), kind.plural, kind.short_name))
    for suffix in ("", f".{kind.group}", *(f".{version}.{kind.group}" for version in kind.versions))
}
_NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")


class WaitTarget(NamedTuple):
    """An object to wait for. With no namespace, it is in the default one."""

    kind: Kind
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.name} {self.namespace}/{self.name}"


def _kind(text: str) -> Kind:
    if kind := _SPELLINGS.get(text.lower()):
        return kind
    likely = likely_field(text, [kind.name for kind in _KINDS])
    hint = f"did you mean {likely}?" if likely else "only Istio's kinds, such as vs, dr or gw, have a status"
    raise CommandError(f"cannot wait for the kind {text!r:.80}; {hint}")


def _name(value: object, what: str = "name") -> str:
    if not (isinstance(value, str) and _NAME.fullmatch(value)):
        raise CommandError(f"{value!r:.80} is not an object's {what}" if value else f"the object has no {what}")
    return value


def from_arguments(words: Sequence[str], namespace: str) -> list[WaitTarget]:
    if all("/" in word for word in words):
        pairs = [word.partition("/")[::2] for word in words]
    elif len(words) > 1 and not any("/" in word for word in words):
        pairs = [(words[0], name) for name in words[1:]]
    else:
        raise CommandError("name objects as KIND/NAME... or as KIND NAME..., or a file with -f")
    return [WaitTarget(_kind(kind), namespace, _name(name)) for kind, name in pairs]


def kinds_named(words: Sequence[str]) -> list[Kind]:
    if len(words) > 1 or "/" in words[0]:
        raise CommandError("--all and --all-namespaces take kinds, such as vs,dr, and no names")
    return list(dict.fromkeys(map(_kind, words[0].split(","))))


def all_of(cluster: KubeCluster, kinds: Sequence[Kind], namespace: str) -> list[WaitTarget]:
    """The objects that exist now, in one namespace or in all."""
    listed = ((kind, item["metadata"]) for kind in kinds for item in list_kind(cluster, kind, namespace) or ())
    if targets := [WaitTarget(kind, metadata["namespace"], metadata["name"]) for kind, metadata in listed]:
        return targets
    place = f"namespace {namespace}" if namespace else "any namespace"
    raise CommandError(f"there is no {' or '.join(kind.name for kind in kinds)} in {place}")


def from_files(paths: Sequence[str], namespace: str) -> list[WaitTarget]:
    """The Istio objects in the files. Those of other APIs have no such status."""
    files = read_files(paths)
    for broken in files.broken:
        raise _located(broken.origin, broken.diagnostics[0].message)
    for note in files.notes:
        tell("note", note)
    targets: list[WaitTarget] = []
    for manifest in files.manifests:
        try:
            targets += _in_document(manifest.content, namespace)
        except CommandError as error:
            raise _located(manifest.origin, str(error)) from None
    return targets


def _located(origin: Origin | None, message: str) -> CommandError:
    return CommandError(f"{origin.file}:{origin.line(()) or 1}: {message}" if origin else message)


def _in_document(content: object, namespace: str) -> Iterator[WaitTarget]:
    group, kind = group_and_kind(content)
    if not (kind and text_at(content, "apiVersion")):
        raise CommandError("this is not a Kubernetes object, as it lacks an apiVersion or a kind")
    if group.endswith(".istio.io") and group != "install.istio.io":
        written = at(content, "metadata", "namespace")
        own = _name(written, "namespace") if written else namespace
        if namespace and own != namespace:
            raise CommandError(f"the object is in the namespace {own}, and -n says {namespace}")
        yield WaitTarget(_kind(kind), own, _name(at(content, "metadata", "name")))


class RolloutState(Enum):
    LIVE = auto()
    PENDING = auto()
    REJECTED = auto()
    NOT_ACCEPTED = auto()
    NOT_ENFORCED = auto()


class RolloutStatus(NamedTuple):
    """What an object's status says of its generation. `details` say why it is not live, or else are warnings."""

    state: RolloutState
    details: list[str]


def _read(cluster: KubeCluster, target: WaitTarget) -> Object:
    kind = target.kind
    for version in kind.versions:
        path = api_path(kind.group, kind.plural, target.namespace, version=version)
        if found := cluster.all_items(path, kind.plural, f"metadata.name={target.name}"):
            return found[0]
    raise CommandError(f"there is no {target}")


def _lines(*conditions: StatusCondition | None) -> list[str]:
    return [line for condition in conditions if condition for line in condition.message.split("\n") if line]


def rollout_status(cluster: KubeCluster, target: WaitTarget) -> RolloutStatus:
    resource = _read(cluster, target)
    status, generation = StoredStatus(resource.get("status")), resource["metadata"]["generation"]
    accepted, resolved, programmed = (status.get(name, generation) for name in (ACCEPTED, RESOLVED_REFS, PROGRAMMED))
    if accepted and accepted.status == "False":
        return RolloutStatus(RolloutState.NOT_ACCEPTED, _lines(accepted))
    if programmed is None:
        hint = "run meshctl check, and see whether the mesh's discoverySelectors leave the namespace out"
        return RolloutStatus(
            RolloutState.PENDING, [f"no control plane has reported on generation {generation} (hint: {hint})"]
        )
    if programmed.status == "True":
        is_dry_run = target.kind.group_kind == AUTHORIZATION_POLICY and is_marked_dry_run(resource)
        if is_dry_run != (programmed == LIVE_AS_DRY_RUN):
            return RolloutStatus(RolloutState.PENDING, [f"no control plane has reported on the change to {DRY_RUN}"])
        return RolloutStatus(RolloutState.LIVE, _lines(accepted, resolved, programmed if is_dry_run else None))
    state = {REJECTED: RolloutState.REJECTED, NO_PROXY: RolloutState.NOT_ENFORCED}.get(
        programmed.reason, RolloutState.PENDING
    )
    return RolloutStatus(state, _lines(programmed))


def wait(cluster: KubeCluster, targets: list[WaitTarget], timeout: int) -> int:
    """Reports on each target as it becomes live or cannot, and returns the exit status."""
    started, waiting = time.monotonic(), targets
    while waiting:
        elapsed = time.monotonic() - started
        statuses = {target: rollout_status(cluster, target) for target in waiting}
        for target, (state, details) in statuses.items():
            if state is RolloutState.LIVE:
                print(f"{target} is", Styler(sys.stdout)("live", Style.GREEN), flush=True)
                for line in details:
                    tell("warning", f"{target}: {line}")
        waiting = [target for target in waiting if statuses[target].state is not RolloutState.LIVE]
        final = {RolloutState.NOT_ACCEPTED}
        if elapsed >= min(REJECTION_SECONDS, timeout):
            final |= {RolloutState.REJECTED, RolloutState.NOT_ENFORCED}
        failed = [target for target in waiting if statuses[target].state in final]
        if failed or (waiting and elapsed >= timeout):
            for target in failed or waiting:
                state, details = statuses[target]
                heading = Styler(sys.stderr)(f"{target} is {state.name.lower().replace('_', ' ')}", Style.BOLD)
                print(heading, *(f"  {printable(line)}" for line in details), sep="\n", file=sys.stderr)
            count = f"{len(failed or waiting)} of {counted(len(targets), 'object')}"
            tell("error", f"{count} " + ("cannot become live" if failed else f"not live after {timeout} s"))
            return FAILED if failed else TIMED_OUT
        time.sleep(POLL_SECONDS if waiting else 0)
    return 0
