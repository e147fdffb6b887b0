"""The objects that arguments and files name, spelt as for kubectl."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from controlplane.config.keys import GroupKind
from controlplane.config.kinds import KINDS, Kind, Origin, kind_of
from controlplane.config.schema.spec import likely_field
from controlplane.kube.api import Object, api_path
from meshctl.errors import CommandError
from meshctl.inputs.cluster import list_kind
from meshctl.inputs.files import read_files
from meshctl.inputs.raw import at, group_and_kind, text_at
from meshctl.kube import ForbiddenError, KubeCluster
from meshctl.output.terminal import tell

_KINDS = [kind for kind in KINDS if kind.has_status]
_SPELLINGS = [
    (name + suffix, kind)
    for kind in _KINDS
    for name in dict.fromkeys(filter(None, (kind.name.lower(), kind.plural, kind.short_name)))
    for suffix in ("", f".{kind.group}", *(f".{version}.{kind.group}" for version in kind.versions))
]
_NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")


class WaitTarget(NamedTuple):
    """An object to wait for. With no namespace, it is in the default one. It may be of one of the `namesakes`."""

    kind: Kind
    namespace: str
    name: str
    namesakes: tuple[Kind, ...] = ()

    def __str__(self) -> str:
        return str(self.kind.group_kind.key(self.namespace, self.name))


def _kinds(text: str) -> list[Kind]:
    """Those that it may mean, as two APIs have a Gateway."""
    if kinds := [kind for spelling, kind in _SPELLINGS if spelling == text.lower()]:
        return kinds
    likely = likely_field(text, [kind.name for kind in _KINDS])
    others = "only Istio's kinds and the Gateway API's, such as vs, dr, gtw or httproute, have a status"
    hint = f"did you mean {likely}?" if likely else others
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
    spelt = ((_kinds(kind), name) for kind, name in pairs)
    return [WaitTarget(kind, namespace, _name(name), tuple(namesakes)) for (kind, *namesakes), name in spelt]


def kinds_named(words: Sequence[str]) -> list[Kind]:
    if len(words) > 1 or "/" in words[0]:
        raise CommandError("--all and --all-namespaces take kinds, such as vs,dr, and no names")
    return list(dict.fromkeys(kind for text in words[0].split(",") for kind in _kinds(text)))


def all_of(cluster: KubeCluster, kinds: Sequence[Kind], namespace: str) -> list[WaitTarget]:
    """The objects that exist now, in one namespace or in all."""
    targets: list[WaitTarget] = []
    refusals: dict[Kind, ForbiddenError] = {}
    for kind in kinds:
        try:
            listed = list_kind(cluster, kind, namespace if kind.is_namespaced else "") or ()
        except ForbiddenError as error:
            refusals[kind], listed = error, ()
        targets += (
            WaitTarget(kind, item["metadata"].get("namespace", ""), item["metadata"]["name"]) for item in listed
        )
    for kind, refusal in refusals.items():
        # For the word "gateways", the right to one API's is enough.
        if not any(other.name == kind.name and other not in refusals for other in kinds):
            raise refusal
        tell("note", str(refusal))
    if targets:
        return targets
    place = f"namespace {namespace}" if namespace else "any namespace"
    raise CommandError(f"there is no {' or '.join(dict.fromkeys(kind.name for kind in kinds))} in {place}")


def from_files(paths: Sequence[str], namespace: str) -> list[WaitTarget]:
    """The objects in the files that meshctl writes a status for."""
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
    known = kind_of(GroupKind(group, kind).key("", ""))
    if known.has_status or (known.is_istio and group != "install.istio.io"):
        written = at(content, "metadata", "namespace") if known.is_namespaced else ""
        own = _name(written, "namespace") if written else namespace
        if namespace and own != namespace:
            raise CommandError(f"the object is in the namespace {own}, and -n says {namespace}")
        yield WaitTarget(known if known.has_status else _kinds(kind)[0], own, _name(at(content, "metadata", "name")))


def read(cluster: KubeCluster, target: WaitTarget) -> Object | None:
    kind = target.kind
    for version in kind.versions:
        path = api_path(kind.group, kind.plural, target.namespace, version=version)
        if (found := cluster.all_items(path, kind.plural, f"metadata.name={target.name}")) is not None:
            return found[0] if found else None
    return None


def placed(cluster: KubeCluster, target: WaitTarget) -> WaitTarget:
    """With its namespace, and with the kind that it has. Istio's Gateway comes before the Gateway API's."""
    namespace = (target.namespace or cluster.default_namespace) if target.kind.is_namespaced else ""
    first, *others = (WaitTarget(kind, namespace, target.name) for kind in (target.kind, *target.namesakes))
    if not others:
        return first
    with contextlib.suppress(ForbiddenError):
        if read(cluster, first):
            return first
    return next((other for other in others if read(cluster, other)), first)
