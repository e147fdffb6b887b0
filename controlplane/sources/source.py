from collections.abc import Callable
from typing import Protocol

from controlplane.config.kinds import Changes

Publish = Callable[[Changes], None]


class Source(Protocol):
    async def run(self, publish: Publish, on_loaded: Callable[[], None]) -> None:
        """Publish until cancelled."""
