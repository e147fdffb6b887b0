"""Logs each security policy that goes out of force, whatever its source, and the mesh's settings if they do."""

import logging

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import Changes, kind_of

log = logging.getLogger(__name__)


class PolicyLog:
    def __init__(self, settings: ObjectKey) -> None:
        self._settings = settings
        self._files: dict[ObjectKey, str | None] = {}  # Of all that are in force.

    def note(self, written: Changes, taken: Changes) -> None:
        """`written` is what a source published, and `taken` what the mesh's settings made of that."""
        for key, parsed in taken.items():
            if not kind_of(key).is_security_policy and key != self._settings:
                continue
            if parsed:
                self._files[key] = parsed.origin.file if parsed.origin else None
            elif key in self._files:
                details = {"object": str(key), "file": self._files.pop(key)}
                if key == self._settings:
                    log.warning("the mesh's settings are gone; the defaults apply", extra=details)
                else:
                    is_deleted = key in written and written[key] is None
                    reason = "it was deleted" if is_deleted else "discoverySelectors leave out its namespace"
                    log.warning("a security policy is gone", extra=details | {"reason": reason})
