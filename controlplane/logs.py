"""One line for each event, on standard error. Whatever a call passes as `extra` becomes a field."""

import collections
import json
import logging
from datetime import UTC, datetime

_STANDARD = vars(logging.makeLogRecord({})).keys() | {"message", "asctime"}


# What these say, and any traceback, comes as often as a client or a fault makes it.
_THROTTLED = ("controlplane.server.ads", "controlplane.cluster.lease", "aiohttp.server")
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


def configure(level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_is_news)
    handler.addFilter(_Throttle())
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(level=max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()]), handlers=[handler])
    logging.getLogger("controlplane").setLevel(level.upper())
    logging.captureWarnings(True)
