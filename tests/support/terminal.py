"""A real terminal for commands that run in this process."""

import contextlib
import os
import pty
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock


def shown_on_terminal(command, streams=("stdout", "stderr"), **environment):
    screen, line = pty.openpty()

    def read():
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(screen, "rb", 0) as output:  # Linux ends it with an error.
            while more := output.read(1 << 16):
                shown += more
        return shown.decode()

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        with (
            os.fdopen(line, "w") as terminal,
            mock.patch.multiple("sys", **dict.fromkeys(streams, terminal)),
            mock.patch.dict(os.environ, {"TERM": "xterm", "NO_COLOR": "", **environment}),
            contextlib.suppress(SystemExit),
        ):
            command()
        return reading.result()


def assert_colour_follows_the_terminal(command, coloured):
    """`coloured` is some text that has a colour of its own."""
    shown = shown_on_terminal(command)
    assert re.search(rf"\x1b\[[0-9;]+m{re.escape(coloured)} *\x1b\[0m", shown), shown
    assert shown_on_terminal(command, NO_COLOR="1") == re.sub(r"\x1b\[[0-9;]+m", "", shown)
