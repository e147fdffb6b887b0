"""Finds the command, imports it alone, and turns every failure into one line."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from controlplane import __version__
from controlplane.errors import UserError
from meshctl.terminal import printable


class Command(NamedTuple):
    name: str
    summary: str
    aliases: tuple[str, ...] = ()


COMMANDS = (
    Command("install", "install meshctl into a cluster, or upgrade it"),
    Command("check", "test an installation"),
    Command("uninstall", "remove meshctl from a cluster"),
    Command("inject", "add sidecars to the workloads in a YAML file"),
    Command("analyze", "find mistakes in rules, in files or in a cluster"),
    Command("trace", "show where a request will go, and why"),
    Command("wait", "wait until rules are live on every proxy"),
    Command("serve", "run the control plane"),
    Command("proxy-config", "show what one Envoy is running", ("pc",)),
    Command("proxy-status", "list connected proxies and whether they are in sync", ("ps",)),
    Command("proxy", "set up a workload's sidecar"),
    Command("demo", "run a small mesh on this machine, with no cluster"),
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)} (see '{self.prog} --help')\n")


def _parser(argv: Sequence[str]) -> Parser:
    parser = Parser(prog="meshctl", description="A service mesh that runs Istio's traffic rules on stock Envoy.")
    parser.add_argument("--version", action="version", version=f"meshctl {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary, aliases in COMMANDS:
        # An abbreviated flag would stop working on the day that a similar one is added.
        subparser = commands.add_parser(name, aliases=aliases, help=summary, description=summary, allow_abbrev=False)
        if argv and argv[0] in (name, *aliases):
            module = importlib.import_module(f"meshctl.commands.{name.replace('-', '_')}")
            module.configure(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' text may not fit the terminal's encoding.
    try:
        args = _parser(argv).parse_args(argv)
        status: int = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Keep the flush at exit from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("MESHCTL_TRACEBACK"):
            raise
        expected = isinstance(error, UserError | OSError)
        message = str(error) if expected else f"unexpected {error!r}; set MESHCTL_TRACEBACK=1 to see where"
        print(f"error: {printable(message)}", file=sys.stderr)
        return 1
    return status
