"""`meshctl node`: keeps the rules that send Services' TCP to this node's Envoy."""

import argparse
import logging
import signal
import threading
from pathlib import Path

from meshctl.arguments import duration_seconds
from meshctl.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group(required=True).add_argument
    action("--socket", type=Path, metavar="FILE", help="Envoy's: the path of its bootstrap, with the suffix .sock")
    action("--clean", action="store_true", help="remove the rules that a killed `meshctl node` has left, and end")
    add = parser.add_argument
    add("--ready-file", type=Path, metavar="FILE", help="exists while the rules are in force")
    add(
        "--repair-every",
        type=duration_seconds,
        default="5s",
        metavar="DURATION",
        help="how often to look for changes that others have made to the rules (default: %(default)s)",
    )
    parser.epilog = "It runs until SIGTERM or SIGINT, and then removes its rules."


def run(args: argparse.Namespace) -> int:
    from controlplane import logs
    from meshctl.agent.node import NO_PLAN, NodeAgent, enforce

    if args.clean:
        print("Removed the node's rules" if enforce(NO_PLAN) else "There are no rules of `meshctl node` here")
        return 0
    if args.ready_file and not args.ready_file.parent.is_dir():
        raise CommandError(f"--ready-file: there is no folder {args.ready_file.parent}")
    logs.configure("info", as_json=True)
    logging.getLogger("meshctl").setLevel(logging.INFO)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    NodeAgent(args.socket, args.ready_file, args.repair_every).run(stop)
    return 0
