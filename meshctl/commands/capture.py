"""`meshctl capture`: installs the capture rules of this node's pods."""

import argparse
from pathlib import Path

from meshctl.agent.options import add_iptables_flag
from meshctl.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--netns-dir",
        type=Path,
        default=Path("/var/run/netns"),
        metavar="FOLDER",
        help="where the container runtime mounts pods' network namespaces (default: %(default)s)",
    )
    add("--ready-file", type=Path, metavar="FILE", help="is written once rules are known to work on this node")
    add_iptables_flag(parser, "one that the kernel has")
    parser.epilog = "Run it on the host's network. It runs until SIGTERM or SIGINT, and pods keep their rules."


def run(args: argparse.Namespace) -> int:
    from meshctl.agent.capture_agent import CaptureAgent
    from meshctl.agent.daemon import start_daemon

    if not args.netns_dir.is_dir():
        raise CommandError(f"--netns-dir: there is no folder {args.netns_dir}")
    agent = CaptureAgent(args.netns_dir, args.iptables)
    if args.ready_file:
        args.ready_file.unlink(missing_ok=True)  # A volume outlives a container.
    agent.test_privileges()
    stop = start_daemon(args.ready_file)
    if args.ready_file:
        args.ready_file.touch()
    agent.run(stop)
    return 0
