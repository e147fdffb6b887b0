"""A standard stream that is closed, or that nobody reads."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

BOOKSHOP = ROOT / "examples/bookshop/application.yaml"


def run(arguments, redirection="", **streams):
    argv = ["sh", "-c", f'exec "$0" -m meshctl {arguments} {redirection}', sys.executable]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run(argv, text=True, check=False, env=environment, **streams)
    return done.returncode, done.stdout or "", done.stderr or ""


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("arguments", ["analyze -", "inject -f -", "pc cluster -f -"])
def test_closed_input_is_an_error_and_not_an_empty_file(arguments):
    status, out, err = run(arguments, "<&-")
    assert status and not out and err.startswith("error: cannot read ") and err.endswith(": Bad file descriptor\n")


@pytest.mark.parametrize("redirection", [">&-", "<&- >&- 2>&-"])
def test_closed_output_leaves_the_exit_code(redirection):
    assert run(f"analyze --fail-on never {BOOKSHOP}", redirection) == (0, "", "")


def test_an_error_does_not_go_to_the_output_when_its_own_stream_is_closed():
    assert run("pc cluster", "2>&-") == (1, "", "")


@pytest.mark.parametrize(("arguments", "status"), [("completion bash", 141), ("--help", 0)])
def test_output_that_nobody_reads(unread_pipe, arguments, status):
    assert run(arguments, stdout=unread_pipe) == (status, "", "")


@pytest.mark.parametrize(("arguments", "status"), [("pc cluster", 1), ("nonsense", 2)])
def test_an_error_that_nobody_reads(unread_pipe, arguments, status):
    assert run(arguments, stderr=unread_pipe) == (status, "", "")
