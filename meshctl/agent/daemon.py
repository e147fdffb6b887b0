"""What the agents that run on each node do first."""

import logging
import signal
import threading
from pathlib import Path

from controlplane import logs
from meshctl.errors import CommandError


def start_daemon(ready_file: Path | None) -> threading.Event:
    """Sets up the log, and returns the event that SIGTERM and SIGINT set."""
    if ready_file and not ready_file.parent.is_dir():
        raise CommandError(f"--ready-file: there is no folder {ready_file.parent}")
    logs.configure("info", as_json=True)
    logging.getLogger("meshctl").setLevel(logging.INFO)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
