"""Whether the input would hold an object if it existed. Only then does its absence mean anything."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Protocol

from controlplane.config.keys import POD, SECRET, SERVICE, GroupKind, ObjectKey
from controlplane.config.kinds import KINDS, Parsed, kind_of
from controlplane.config.kubernetes.pod import ISTIOD, ISTIOD_LABEL, Pod
from meshctl.inputs.files import Files
from meshctl.inputs.objects import is_encrypted, written_key
from meshctl.inputs.raw import group_and_kind, text_at

_API_SERVER = SERVICE.key("default", "kubernetes")


class InputCoverage(Protocol):
    def why_unknown(self, key: ObjectKey) -> str | None:
        """Why the object may exist without being in the input, to follow "because"."""


class FullCoverage:
    def why_unknown(self, key: ObjectKey) -> str | None:
        return None


class ClusterCoverage:
    def __init__(self, limits: Mapping[GroupKind, frozenset[str]]) -> None:
        self._limits = limits

    def why_unknown(self, key: ObjectKey) -> str | None:
        if key.group_kind not in self._limits:
            return None
        if kind_of(key).is_exported or not key.namespace:
            return f"you may not list every {key.kind}"
        is_allowed = key.namespace in self._limits[key.group_kind]
        return None if is_allowed else f"you may not list every {key.kind} in {key.namespace}"


class FileCoverage:
    """Coverage of files. Files that hold one object of a kind in a namespace are taken to hold all of them."""

    def __init__(self, files: Files, objects: Iterable[Parsed], mesh_namespace: str) -> None:
        self._mesh_namespace = mesh_namespace
        self._held = {(parsed.key.group_kind, parsed.key.namespace) for parsed in objects if parsed.value is not None}
        self._applications = {namespace for kind, namespace in self._held if kind in (SERVICE, POD)}
        for manifest in files.manifests:
            # Pods with addresses are a snapshot of a running mesh, as `serve --config` reads it.
            if group_and_kind(manifest.content) == POD and text_at(manifest.content, "status", "podIP"):
                namespace = written_key(manifest.content).namespace
                self._held.update((kind.group_kind, namespace) for kind in KINDS if kind.is_kept_apart)

    def why_unknown(self, key: ObjectKey) -> str | None:
        if key == _API_SERVER:
            return "a cluster makes it"
        namespace = key.namespace or self._mesh_namespace
        is_with_application = namespace in self._applications and not kind_of(key).is_kept_apart
        if is_with_application or (key.group_kind, namespace) in self._held:
            return None
        return f"the files hold no {'workload' if key.is_a(POD) else key.kind} in {namespace}"


class IstioCoverage:
    """Where istiod runs, nothing in the input shows what it sends to its own proxies."""

    def __init__(self, objects: Iterable[Parsed], otherwise: InputCoverage) -> None:
        self._otherwise = otherwise
        pods = (parsed.value for parsed in objects if isinstance(parsed.value, Pod))
        self._has_istiod = any(ISTIOD_LABEL in pod.labels and not pod.has_finished for pod in pods)

    def why_unknown(self, key: ObjectKey) -> str | None:
        if key != ISTIOD:
            return self._otherwise.why_unknown(key)
        return "it is Istio that enforces policies on pods with its proxy" if self._has_istiod else None


class PendingCoverage:
    """Adds what files may bring into being: the objects in one that is not YAML, and those that an operator makes."""

    def __init__(self, files: Files, otherwise: InputCoverage) -> None:
        self._otherwise = otherwise
        self._broken = {broken.key.name: files.texts[broken.key.name] for broken in files.broken}
        self._makers: dict[tuple[str, str], ObjectKey] = {}
        self._secret_makers: dict[str, dict[str, ObjectKey]] = defaultdict(dict)
        self._encrypted = {written_key(written.content) for written in files.manifests if is_encrypted(written.content)}
        for manifest in files.manifests:
            raw, key = manifest.content, written_key(manifest.content)
            group = group_and_kind(raw)[0]
            if "." in group and not group.endswith((".k8s.io", ".istio.io", "monitoring.coreos.com")):
                self._makers[key.namespace, key.name] = key
                for path in (("spec", "secretName"), ("spec", "target", "name")):  # cert-manager, External Secrets.
                    self._secret_makers[key.namespace][text_at(raw, *path)] = key

    def why_unknown(self, key: ObjectKey) -> str | None:
        words = ("containers",) if key.is_a(POD) else (key.kind, key.name)
        for name, text in self._broken.items():
            if all(map(text.mentions, words)):
                return f"{name} cannot be read"
        if key in self._encrypted:
            return "it is encrypted"
        if maker := self._maker(key):
            return f"{maker} may create a {key.kind}"
        return self._otherwise.why_unknown(key)

    def _maker(self, key: ObjectKey) -> ObjectKey | None:
        """The object whose operator may create this one, which is then named after it, as `db-rw` after `db`."""
        if key.group_kind not in (SERVICE, SECRET) or not key.name:
            return None
        if key.is_a(SECRET) and (maker := self._secret_makers[key.namespace].get(key.name)):
            return maker
        words = key.name.split("-")
        stems = ("-".join(words[:count]) for count in range(len(words), 0, -1))
        return next(filter(None, (self._makers.get((key.namespace, stem)) for stem in stems)), None)
