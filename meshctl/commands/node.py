"""`meshctl node`: keeps the rules that send Services' TCP to this node's Envoy."""

import argparse
from pathlib import Path

from meshctl.agent.options import add_iptables_flag
from meshctl.arguments import duration_seconds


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
    add_iptables_flag(parser, "the one that has the kubelet's rules")
    parser.epilog = "It runs until SIGTERM or SIGINT, and then removes its rules."


def run(args: argparse.Namespace) -> int:
    from meshctl.agent.daemon import start_daemon
    from meshctl.agent.node import NodeAgent, remove_rules

    if args.clean:
        print("Removed the node's rules" if remove_rules() else "There are no rules of `meshctl node` here")
        return 0
    stop = start_daemon(args.ready_file)
    NodeAgent(args.socket, args.ready_file, args.repair_every, args.iptables).run(stop)
    return 0
