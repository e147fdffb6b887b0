"""Applies the mesh's settings that decide how other objects are read."""

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.kinds import Changes, Parsed
from controlplane.config.mesh_config import NAME, MeshConfig
from controlplane.model.names import Naming


class Intake:
    def __init__(self, own_namespace: str) -> None:
        self._settings_key = ObjectKey("ConfigMap", own_namespace, NAME)
        self._objects: dict[ObjectKey, Parsed] = {}
        self._mesh = MeshConfig()

    def take(self, changes: Changes) -> Changes:
        """The changes as the compiler should see them, with every other object whose meaning they change."""
        for key, parsed in changes.items():
            if parsed:
                self._objects[key] = parsed
            else:
                self._objects.pop(key, None)
        touched = [*changes]
        if self._settings_key in changes:
            settings, before = changes[self._settings_key], self._mesh
            self._mesh = settings.value if settings and isinstance(settings.value, MeshConfig) else MeshConfig()
            if self._mesh.naming != before.naming:
                touched += self._objects
        return {key: self._read(key) for key in touched}

    def _read(self, key: ObjectKey) -> Parsed | None:
        parsed = self._objects.get(key)
        if parsed and parsed.renamed and self._mesh.naming != Naming():
            return parsed._replace(value=parsed.renamed(self._mesh.naming))
        return parsed
