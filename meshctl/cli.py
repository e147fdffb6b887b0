"""Finds the command, imports it alone, and turns every failure into one line."""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from controlplane import __version__
from controlplane.errors import UserError
from meshctl.output.terminal import tell


class Command(NamedTuple):
    name: str
    summary: str
    aliases: tuple[str, ...] = ()


COMMANDS = (
    Command("install", "install meshctl into a cluster, or upgrade it"),
    Command("check", "test an installation"),
    Command("version", "show the versions of this command, of the control plane and of the proxies"),
    Command("uninstall", "remove meshctl from a cluster"),
    Command("inject", "add sidecars to the workloads in a YAML file"),
    Command("analyze", "find mistakes in rules, in files or in a cluster"),
    Command("trace", "show where a request will go, and why"),
    Command("describe", "show the policy in force for a pod or a service, and where it is written"),
    Command("render", "print the Envoy config that a workload would get"),
    Command("diff", "say what applying some files would change"),
    Command("test", "check that requests go where the tests beside the rules say"),
    Command("get", "list the load balancers of Services and Ingresses"),
    Command("wait", "wait until rules are live on every proxy"),
    Command("dashboard", "show the mesh in a browser, with live traffic"),
    Command("serve", "run the control plane"),
    Command("proxy-config", "show what one Envoy is running", ("pc",)),
    Command("proxy-status", "list proxies and whether they are in sync, or compare one with what it was sent", ("ps",)),
    Command("proxy", "set up a workload's sidecar"),
    Command("capture", "install the capture rules of this node's pods, so that they need no privilege"),
    Command("node", "keep the rules that send Services' connections to this node's Envoy"),
    Command("haproxy", "run HAProxy and keepalived for the Ingresses that are placed on this node"),
    Command("demo", "run a small mesh on this machine, with no cluster"),
    Command("completion", "print the completion script for a shell"),
)
_SHORT_LIVED = ("analyze", "trace", "diff", "test", "render", "describe", "proxy")


class Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A command's default `respell` may rewrite its words, for spellings that argparse cannot express."""
        respell = self.get_default("respell") or list
        return super().parse_known_args(respell(args), namespace)

    def error(self, message: str) -> NoReturn:
        with contextlib.suppress(OSError):
            tell("error", f"{message} (see '{self.prog} --help')")
        self.exit(2)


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


def _skip_garbage_collection() -> None:
    """Turns the collector off, for a process that does one job and exits. It makes many objects, and little garbage."""
    gc.disable()
    atexit.register(gc.freeze)  # Or Python would free them all, one by one, on its way out.


def _replace_closed_streams() -> None:
    """Gives each closed standard stream the null device, or the next socket to be opened would take its descriptor.

    All are opened for writing: output is dropped, and input is an error rather than an empty file.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_WRONLY)  # The lowest that is free, which is this stream's.
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace", closefd=False))


def _drop_unwritable_output() -> None:
    """Or Python would try again on its way out, complain, and exit with 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
        if argv and argv[0] in _SHORT_LIVED:
            _skip_garbage_collection()
    _replace_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' text may not fit the terminal's encoding.
    args = argparse.Namespace(error_status=1)  # A command for which 1 is an answer sets another.
    try:
        if len(argv) == 2 and argv[0] == "__complete":
            from meshctl.completion.candidates import answer

            print(answer(argv[1], _parser))
            return 0
        _parser(argv).parse_args(argv, args)
        status: int = args.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        return 141
    except Exception as error:
        if os.environ.get("MESHCTL_TRACEBACK"):
            raise
        expected = isinstance(error, UserError | OSError)
        message = str(error) if expected else f"unexpected {error!r}; set MESHCTL_TRACEBACK=1 to see where"
        with contextlib.suppress(OSError):
            tell("error", message)
        status = args.error_status
    finally:
        _drop_unwritable_output()
    return status
