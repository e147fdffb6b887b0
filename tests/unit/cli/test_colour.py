"""Colour follows the terminal, NO_COLOR and TERM. Commands that need a cluster are tested with their own."""

import pytest

from meshctl.cli import main
from tests.support import ROOT
from tests.support.terminal import assert_colour_follows_the_terminal, shown_on_terminal

WORKLOADS = str(ROOT / "meshctl/demo/files/workloads.yaml")
DESCRIBE = ["describe", "service", "reviews", "-f", WORKLOADS]


@pytest.mark.parametrize(
    ("arguments", "coloured"), [(DESCRIBE, "Routes"), (["analyze", "/absent"], "error:"), (["pc", "--x"], "error:")]
)
def test_a_terminal_gets_colour_and_the_same_text(arguments, coloured):
    assert_colour_follows_the_terminal(lambda: main(arguments), coloured)


def test_a_dumb_terminal_and_json_get_none():
    assert "\x1b" not in shown_on_terminal(lambda: main(DESCRIBE), TERM="dumb")
    assert "\x1b" not in shown_on_terminal(lambda: main([*DESCRIBE, "-o", "json"]))


def test_each_stream_is_judged_by_itself(capsys):
    assert shown_on_terminal(lambda: main(["analyze", "/absent"]), ["stdout"]) == ""
    assert capsys.readouterr().err.startswith("error: ")
    assert shown_on_terminal(lambda: main(DESCRIBE), ["stderr"]) == ""
    assert capsys.readouterr().out.startswith("Service ")
