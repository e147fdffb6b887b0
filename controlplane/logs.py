"""The server's log: a line for each event, with a field for each `extra`, on a standard error that never blocks."""

import atexit
import collections
import io
import json
import logging
import os
import select
import sys
import threading
from collections.abc import Callable
from datetime import UTC, datetime

_STANDARD = vars(logging.makeLogRecord({})).keys() | {"message", "asctime"}


# What these say, and any traceback, comes as often as a client or a fault makes it.
_THROTTLED = ("controlplane.server.ads", "controlplane.kube.lease", "aiohttp.server")
LINES_A_MINUTE = 20
MAX_WAITING_BYTES = 4 * 2**20
# At exit, a reader gets this long to take what is left.
EXIT_SECONDS = 2.0


class _Throttle(logging.Filter):
    """Lets one message about one proxy or host through only so often. The last line to pass says so."""

    def __init__(self) -> None:
        super().__init__()
        self._counts = collections.Counter[tuple[object, ...]]()
        self._since = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name not in _THROTTLED and not record.exc_info:
            return True
        if not 0 <= record.created - self._since < 60:
            self._counts, self._since = collections.Counter(), record.created
        about = getattr(record, "proxy", None) or getattr(record, "peer", "").rpartition(":")[0]
        self._counts[key := (str(record.msg), about, record.exc_info and record.exc_info[0])] += 1
        if self._counts[key] == LINES_A_MINUTE:
            record.throttled = "more like this are left out for up to a minute"
        return self._counts[key] <= LINES_A_MINUTE


def _is_news(record: logging.LogRecord) -> bool:
    """gRPC logs an error for ending a call that its client or a limit has just ended, unless it hears of that first."""
    error = record.exc_info and record.exc_info[1]
    return not (record.name.startswith("grpc.") and str(error).startswith('Failed "execute_batch"'))


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level, message = record.levelname.lower(), record.getMessage()
        fields = {
            name: value for name, value in vars(record).items() if name not in _STANDARD and value not in (None, "")
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps({"time": time, "level": level, "message": message, **fields}, default=str)
        pairs = (f"{name}={json.dumps(value, default=str)}" for name, value in fields.items())
        return " ".join((time, f"{level:7}", message if message.isprintable() else repr(message), *pairs))


def count_drops(count: Callable[[int], None]) -> None:
    if isinstance(stream := sys.stderr, LogStream):
        stream.on_drop = count


def configure(level: str, as_json: bool) -> None:
    """Replaces `sys.stderr`, so that a library's or the interpreter's own complaints cannot block either."""
    formatter = _Formatter(as_json)

    def describe_drops(count: int) -> str:
        record = {"levelname": "WARNING", "msg": "lines of the log were dropped", "dropped": count}
        return formatter.format(logging.makeLogRecord(record)) + "\n"

    # If the process was started without one, descriptor 2 may be a socket by now.
    stream = LogStream(sys.stderr.fileno() if sys.stderr else os.open(os.devnull, os.O_WRONLY), describe_drops)
    sys.stderr = stream
    atexit.register(stream.drain)
    handler = logging.StreamHandler(stream)
    handler.addFilter(_is_news)
    handler.addFilter(_Throttle())
    handler.setFormatter(formatter)
    logging.basicConfig(level=max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()]), handlers=[handler])
    logging.getLogger("controlplane").setLevel(level.upper())
    logging.captureWarnings(True)


class LogStream(io.TextIOBase):
    """A standard error that never makes its writers wait.

    A thread writes to the descriptor. Lines that do not fit behind a slow reader, or cannot be written, are dropped.
    `on_drop` is told how many, and `describe_drops` words a line that says so once there is a reader again.
    """

    def __init__(self, descriptor: int, describe_drops: Callable[[int], str]) -> None:
        self.on_drop: Callable[[int], None] = lambda _: None
        self._descriptor, self._describe_drops = descriptor, describe_drops
        self._changed = threading.Condition()
        self._waiting: list[bytes] = []
        self._size = 0  # With what the thread has taken, and not yet written.
        self._unreported = 0
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        content = text.encode(errors="backslashreplace")
        with self._changed:
            if self._size and self._size + len(content) > MAX_WAITING_BYTES:
                self._drop(content)
            else:
                self._append(content)
        return len(text)

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._size, EXIT_SECONDS)

    def _append(self, content: bytes) -> None:
        self._waiting.append(content)
        self._size += len(content)
        self._changed.notify_all()

    def _drop(self, content: bytes) -> None:
        self._unreported += (lines := content.count(b"\n"))
        self.on_drop(lines)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                batch, self._waiting = self._waiting, []
            unwritten = self._send(content := b"".join(batch))
            with self._changed:
                self._size -= len(content)
                if unwritten:
                    self._drop(unwritten)
                elif self._unreported:
                    self._append(self._describe_drops(self._unreported).encode())
                    self._unreported = 0
                self._changed.notify_all()

    def _send(self, content: bytes) -> bytes:
        """Returns what could not be written."""
        rest = memoryview(content)
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:  # Whoever shares the pipe can make it non-blocking.
                select.select((), [self._descriptor], ())
            except OSError:
                break
        return bytes(rest)
