"""Keys and certificates for `ssl`, which reads them only from files."""

import contextlib
import os
import threading
from typing import BinaryIO


class PemFile(os.PathLike[str]):
    """A path at which `content` can be read, and that is on no disk.

    Each use of the path gives a new pipe, which can be read once and lasts until the next use or `close`.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._reader: BinaryIO | None = None

    def __fspath__(self) -> str:
        self.close()
        reader, writer = os.pipe()
        self._reader = os.fdopen(reader, "rb")
        # A long chain does not fit in a pipe's buffer.
        threading.Thread(target=self._write, args=(writer,), daemon=True).start()
        return f"/dev/fd/{reader}"

    def _write(self, writer: int) -> None:
        with contextlib.suppress(BrokenPipeError), os.fdopen(writer, "wb") as file:
            file.write(self._content)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
