from collections.abc import Callable
from typing import Protocol

from controlplane.config.kinds import Changes

Publish = Callable[[Changes], None]


class SourceError(Exception):
    """The source cannot be set up, for a reason that the user can fix."""


class Source(Protocol):
    async def run(self, publish: Publish, on_loaded: Callable[[], None]) -> None:
        """Publish until cancelled."""
