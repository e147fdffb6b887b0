"""Applies the mesh's settings that decide whether and how other objects are read."""

from collections.abc import Callable

from controlplane.config.diagnostics import Code
from controlplane.config.failsafe import Unread, unrenamed
from controlplane.config.keys import CONFIG_MAP, NAMESPACE, ObjectKey
from controlplane.config.kinds import Changes, Parsed
from controlplane.config.kubernetes.namespace import UNKNOWN_LABELS, Namespace
from controlplane.config.label_selector import NAME_LABEL
from controlplane.config.mesh.mesh_config import NAME, MeshConfig
from controlplane.model.names import Naming


class DiscoveryFilter:
    """Hides the namespaces that `discoverySelectors` leave out, and parses objects under the mesh's names.

    `unread` has the files and the settings that cannot be read, and of which there is no earlier version.
    """

    def __init__(self, own_namespace: str, on_error: Callable[[str, Exception], None] | None = None) -> None:
        self._on_error = on_error
        self.settings_key = CONFIG_MAP.key(own_namespace, NAME)
        self.unread: set[ObjectKey] = set()
        self._has_settings = False
        self._objects: dict[ObjectKey, Parsed] = {}
        self._mesh = MeshConfig()
        self._is_selected: dict[str, bool] = {}

    def take(self, changes: Changes) -> Changes:
        """The changes as the compiler should see them, with every other object whose meaning they change."""
        for key, parsed in changes.items():
            if parsed:
                self._objects[key] = self._or_last(parsed) if parsed.value is None else parsed
            else:
                self._objects.pop(key, None)
            if parsed and parsed.value is Unread.UNREAD:
                self.unread.add(key)
            else:
                self.unread.discard(key)
        touched, relabelled = [*changes], [key.name for key in changes if key.is_a(NAMESPACE)]
        if self.settings_key in changes:
            settings, before = changes[self.settings_key], self._mesh
            written = settings.value if settings else MeshConfig()
            self._mesh = written if isinstance(written, MeshConfig) else before
            if isinstance(written, MeshConfig):
                self._has_settings = settings is not None
            elif not self._has_settings:
                self.unread.add(self.settings_key)
            relabelled += self._is_selected
            if self._mesh.naming != before.naming:
                touched += self._objects
        earlier = {name: self._is_selected.pop(name) for name in set(relabelled) & self._is_selected.keys()}
        if flipped := {name for name, was in earlier.items() if self.selects(name) != was}:
            touched += (key for key in self._objects if key.namespace in flipped)
        return {key: self._read(key) for key in touched}

    def _or_last(self, parsed: Parsed) -> Parsed:
        """The object, with its last value if it is a bug that has left it without one."""
        last = self._objects.get(parsed.key)
        if last and any(diagnostic.code is Code.INTERNAL_ERROR for diagnostic in parsed.diagnostics):
            return parsed._replace(value=last.value, renamed=last.renamed)
        return parsed

    def selects(self, namespace: str) -> bool:
        """Whether the mesh looks into a namespace. It always looks into its own, and the root."""
        if namespace not in self._is_selected:
            known = self._objects.get(NAMESPACE.key("", namespace))
            labels = (
                known.value.labels
                if known and isinstance(known.value, Namespace)
                else frozenset({(NAME_LABEL, namespace)})
            )
            is_needed = namespace in ("", self.settings_key.namespace, self._mesh.naming.root_namespace)
            self._is_selected[namespace] = is_needed or UNKNOWN_LABELS in labels or self._mesh.discovery.selects(labels)
        return self._is_selected[namespace]

    def _read(self, key: ObjectKey) -> Parsed | None:
        parsed = self._objects.get(key)
        if parsed is None or not self.selects(key.namespace):
            return None
        if key == self.settings_key:
            return parsed._replace(value=self._mesh)
        if parsed.renamed and self._mesh.naming != Naming():
            try:
                return parsed._replace(value=parsed.renamed(self._mesh.naming))
            except Exception as error:
                if self._on_error is None:
                    raise
                self._on_error(str(key), error)
                return unrenamed(parsed, self._mesh.naming)
        return parsed
