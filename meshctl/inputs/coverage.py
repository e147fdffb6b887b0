"""Whether the input would hold an object if it existed. Only then does its absence mean anything."""

import functools

from controlplane.config.keys import GATEWAY_API, NAMESPACE, POD, SECRET, SERVICE, GroupKind, ObjectKey
from controlplane.config.kinds import KINDS, kind_of
from controlplane.config.kubernetes.config_map import ConfigMap
from controlplane.config.kubernetes.pod import ISTIOD, ISTIOD_LABEL, Pod
from meshctl.inputs.cluster import Listing
from meshctl.inputs.files import Files
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.objects import FileObjects, is_encrypted, written_key
from meshctl.inputs.raw import fields_in, group_and_kind, map_at, text_at

_API_SERVER = SERVICE.key("default", "kubernetes")
_Makers = dict[tuple[str, str], ObjectKey]  # By namespace and name.


class InputCoverage:
    """What the input would hold. It is worked out on first use: only a diagnostic about something missing needs it."""

    def __init__(self, files: Files, written: FileObjects, cluster: Listing, options: InputOptions) -> None:
        self._files, self._written, self._cluster, self._options = files, written, cluster, options

    def why_unknown(self, key: ObjectKey) -> str | None:
        """Why the object may exist without being in the input, to follow "because"."""
        if key == ISTIOD:
            return "it is Istio that enforces policies on pods with its proxy" if self.has_istiod else None
        if reason := self._why_pending(key):
            return reason
        if self._options.uses_cluster:
            return self._why_not_listed(key)
        return None if self._options.is_complete else self._why_not_in_files(key)

    @functools.cached_property
    def has_istiod(self) -> bool:
        """Where istiod runs, nothing in the input shows what it sends to its own proxies."""
        values = (parsed.value for parsed in (*self._cluster.objects.values(), *self._written.objects.values()))
        return any(isinstance(pod, Pod) and ISTIOD_LABEL in pod.labels and not pod.has_finished for pod in values)

    def _why_not_listed(self, key: ObjectKey) -> str | None:
        if (allowed := self._cluster.limits.get(key.group_kind)) is None:
            return None
        if kind_of(key).is_exported or not key.namespace:
            return f"you may not list every {key.kind}"
        return None if key.namespace in allowed else f"you may not list every {key.kind} in {key.namespace}"

    def _why_not_in_files(self, key: ObjectKey) -> str | None:
        """Files that hold one object of a kind in a namespace are taken to hold all of them."""
        if key == _API_SERVER:
            return "a cluster makes it"
        if key.is_a(NAMESPACE) and key.name:
            return None if key in self._written.objects else f"the files hold no {key}"
        namespace = key.namespace or self._options.mesh_namespace
        is_with_application = namespace in self._applications and not kind_of(key).is_kept_apart
        if is_with_application or (key.group_kind, namespace) in self._held:
            return None
        return f"the files hold no {'workload' if key.is_a(POD) else key.kind} in {namespace}"

    def _valid_keys(self) -> list[ObjectKey]:
        """An application's own ConfigMaps say nothing of where those with CA bundles are kept."""
        return [
            key
            for key, value, *_ in self._written.objects.values()
            if value is not None and key not in self._written.made_for
            if not isinstance(value, ConfigMap) or value.entries
        ]

    @functools.cached_property
    def _applications(self) -> set[str]:
        return {key.namespace for key in self._valid_keys() if key.group_kind in (SERVICE, POD)}

    @functools.cached_property
    def _held(self) -> set[tuple[GroupKind, str]]:
        held = {(key.group_kind, key.namespace) for key in self._valid_keys()}
        for manifest in self._files.manifests:
            # Pods with addresses are a snapshot of a running mesh, as `serve --config` reads it.
            if group_and_kind(manifest.content) == POD and text_at(manifest.content, "status", "podIP"):
                namespace = written_key(manifest.content).namespace
                held.update((kind.group_kind, namespace) for kind in KINDS if kind.is_kept_apart)
        return held

    def _why_pending(self, key: ObjectKey) -> str | None:
        """What files may bring into being: the objects in one that is not YAML, and those that an operator makes."""
        words = ("containers",) if key.is_a(POD) else (key.kind, key.name)
        for broken in self._files.broken:
            if all(map(self._files.texts[broken.key.name].mentions, words)):
                return f"{broken.key.name} cannot be read"
        for name, text in self._files.templates.items():
            if all(map(text.mentions, words)):
                return f"{name} is a template"
        if gap := self._gaps.get(key.namespace or self._options.mesh_namespace):
            return gap
        if key in self._encrypted:
            return "it is encrypted"
        maker = self._maker(key)
        return f"{maker} may create a {key.kind}" if maker else None

    @functools.cached_property
    def _gaps(self) -> dict[str, str]:
        """The namespaces of kustomizations that could not be built whole, each with the reason."""
        partial = (manifest for manifest in self._files.manifests if manifest.gap)
        return {written_key(manifest.content).namespace: manifest.gap for manifest in partial}

    @functools.cached_property
    def _encrypted(self) -> set[ObjectKey]:
        return {written_key(manifest.content) for manifest in self._files.manifests if is_encrypted(manifest.content)}

    @functools.cached_property
    def _makers(self) -> tuple[_Makers, _Makers]:
        """The operators' objects: by their own names, and by those of the Secrets that they ask for."""
        by_name, by_secret = {}, {}
        for manifest in self._files.manifests:
            raw, key = manifest.content, written_key(manifest.content)
            group = group_and_kind(raw)[0]
            if "." in group and not group.endswith((".k8s.io", ".istio.io", "monitoring.coreos.com")):
                by_name[key.namespace, key.name] = key
                for path in (("spec", "secretName"), ("spec", "target", "name")):  # cert-manager, External Secrets.
                    by_secret[key.namespace, text_at(raw, *path)] = key
            elif group == GATEWAY_API and any(
                "cert-manager.io/" in name for name in map_at(raw, "metadata", "annotations")
            ):
                named = (value for path, value in fields_in(raw) if path[-3:-2] == ("certificateRefs",))
                by_secret |= {(key.namespace, str(name)): key for name in named}
        return by_name, by_secret

    def _maker(self, key: ObjectKey) -> ObjectKey | None:
        """The object whose operator may create this one, which is then named after it, as `db-rw` after `db`."""
        if key.group_kind not in (SERVICE, SECRET) or not key.name:
            return None
        by_name, by_secret = self._makers
        if key.is_a(SECRET) and (maker := by_secret.get((key.namespace, key.name))):
            return maker
        words = key.name.split("-")
        stems = ("-".join(words[:count]) for count in range(len(words), 0, -1))
        return next(filter(None, (by_name.get((key.namespace, stem)) for stem in stems)), None)
