import contextlib
import functools
import shutil
import signal
import time

import pytest

from meshctl.demo.sandbox import Namespace


def require(*programs):
    """Skip unless these programs are installed. `--require-components` turns any skip into a failure."""
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"missing component: {', '.join(missing)}")


def require_namespaces():
    require("ip", "setpriv")
    if problem := _namespace_problem():
        pytest.skip(f"missing component: network namespaces ({problem})")


@functools.cache
def _namespace_problem():
    try:
        Namespace().close()
    except OSError as error:
        return error.strerror
    return None


def eventually(check, seconds=30):
    """Call `check` until it returns something true, with no failed assertion or connection on the way."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {seconds} s"
            return result
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)


@contextlib.contextmanager
def frozen(*processes):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)
