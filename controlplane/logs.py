"""One line for each event, on standard error. Whatever a call passes as `extra` becomes a field."""

import atexit
import collections
import json
import logging
import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime

from controlplane.log_stream import LogStream

_STANDARD = vars(logging.makeLogRecord({})).keys() | {"message", "asctime"}


# What these say, and any traceback, comes as often as a client or a fault makes it.
_THROTTLED = ("controlplane.server.ads", "controlplane.kube.lease", "aiohttp.server")
LINES_A_MINUTE = 20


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
