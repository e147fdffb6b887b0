"""Completion: what is offered, and a real bash that presses Tab."""

import os
import pty
import subprocess
import sys

import pytest

from meshctl.cli import COMMANDS
from tests.support.components import require
from tests.support.inspection import meshctl


def offered(line):
    kind, *lines = meshctl("__complete", f"meshctl {line}").out.splitlines()
    return kind if kind == "paths" else [each.partition("\t")[0] for each in lines]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("proxy-", ["proxy-config", "proxy-status"]),
        ("describe ", ["pod", "service"]),
        ("describe svc reviews --fr", ["--from"]),
        ("pc -n l l", ["listener", "log"]),
        ("pc listener a --t", ["--type"]),
        ("pc route a --t", []),
        ("pc endpoint a --status D", ["DRAINING", "DEGRADED"]),
        ("analyze --live --output=j", ["json"]),
        ("analyze -n 'a b' -o \"y", ["yaml"]),
        ("analyze -n ", []),
        ("analyze a.yaml ", "paths"),
        ("analyze -- -", "paths"),
        ("render --filename=ru", "paths"),
        ("serve --config ", "paths"),
        ("completion bash ", ["-h", "--help"]),
        ("nonsense ", []),
    ],
)
def test_what_is_offered(line, expected):
    assert offered(line) == expected


def test_every_command_and_its_flags_are_offered():
    assert offered("") == [command.name for command in COMMANDS]
    for command in COMMANDS:
        assert "--help" in offered(f"{command.name} --")


def test_nothing_heavy_is_imported():
    argv = [sys.executable, "-X", "importtime", "-m", "meshctl", "__complete", "meshctl describe pod "]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "meshctl" in imported and not imported & {"envoy", "grpc", "kubernetes", "msgspec", "yaml"}


def test_bash_completes_commands_flags_choices_and_paths(tmp_path):
    require("bash")
    (tmp_path / "my rules.yaml").touch()
    (tmp_path / "rc").write_text(
        f'meshctl() {{ if [[ $1 == *complet* ]]; then "{sys.executable}" -m meshctl "$@"; '
        'else printf "<%s>" "$@" >> ran; fi; }\n'
        'eval "$(meshctl completion bash)"\n'
    )
    keys = "meshctl desc\ts\tx --outp\tj\t--output=y\t-f my\t-n my\t\nexit\n"
    screen, terminal = pty.openpty()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "INPUTRC": os.devnull, "HISTFILE": os.devnull}
    with os.fdopen(screen, "wb", 0) as keyboard, os.fdopen(terminal) as line:
        keyboard.write(keys.encode())
        streams = {"stdin": line, "stdout": line, "stderr": line}
        argv = ["bash", "--rcfile", "rc", "-i"]
        subprocess.run(argv, cwd=tmp_path, env=environment, start_new_session=True, check=True, timeout=120, **streams)
    assert (
        tmp_path / "ran"
    ).read_text() == "<describe><service><x><--output><json><--output=yaml><-f><my rules.yaml><-n><my>"
