"""Watches files and folders."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import watchfiles

from controlplane.errors import UserError
from controlplane.sources.file_set import FileSet
from controlplane.sources.parsing import Publish

log = logging.getLogger(__name__)

# Notifications miss a link's target and a folder that is replaced whole, so we also look this often.
RESCAN_SECONDS = 1.0
# While an editor saves, a file can be missing or half written. That counts only if it stays so for this long.
REMOVAL_DELAY_SECONDS = 0.25
# The same, for a folder that was empty and is filled again file by file.
REFILL_DELAY_SECONDS = 2.0


class FileSource:
    """The source for `--config`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if not path.exists():
                raise UserError(f"{path} does not exist")
            if not (path.is_dir() or path.is_file()):
                raise UserError(f"{path} is neither a file nor a folder, so it cannot be watched")
        self._paths = paths
        self._files = FileSet(paths)

    async def run(self, publish: Publish, on_loaded: Callable[[], None]) -> None:
        await asyncio.to_thread(self._files.refresh)
        publish(self._files.take_changes())
        on_loaded()
        async for _ in self._prompts():
            changed = again = await asyncio.to_thread(self._files.refresh)
            for _ in range(4):  # Bounded, so that files which never stop changing still take effect.
                if again and self._files.may_be_mid_save():
                    delay = REFILL_DELAY_SECONDS if self._files.is_being_refilled() else REMOVAL_DELAY_SECONDS
                    await asyncio.sleep(delay)
                    again = await asyncio.to_thread(self._files.refresh)
            if changed:
                publish(self._files.take_changes())

    async def _prompts(self) -> AsyncIterator[None]:
        # A file is watched through its folder, because saving by rename replaces the file itself.
        folders = {path if path.is_dir() else path.parent for path in self._paths}
        try:
            async for _ in watchfiles.awatch(
                *folders,
                watch_filter=None,
                step=15,
                debounce=200,
                rust_timeout=int(RESCAN_SECONDS * 1000),
                yield_on_timeout=True,
                recursive=all(path.is_dir() for path in self._paths),
                ignore_permission_denied=True,
            ):
                yield
        except Exception as error:  # Too many watches, or a name that the library cannot decode.
            log.warning("no file notifications; looking every second instead", extra={"error": repr(error)})
        while True:
            yield
            await asyncio.sleep(RESCAN_SECONDS)
