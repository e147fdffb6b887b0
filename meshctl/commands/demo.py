"""`meshctl demo`."""

import argparse
import io
import os
import sys

from meshctl.arguments import port_number
from meshctl.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "From a terminal the demo stays up after the walk-through. Otherwise it exits."
    afterwards = parser.add_mutually_exclusive_group()
    afterwards.add_argument("--stay", action="store_true", help="stay up after the walk-through, until Ctrl-C")
    afterwards.add_argument("--exit", action="store_true", help="exit after the walk-through")
    afterwards.add_argument("--no-walkthrough", action="store_true", help="only start the mesh, and stay up")
    parser.add_argument(
        "--port", type=port_number, default=0, help="the bookshop's port on 127.0.0.1 (default: a free one)"
    )
    parser.add_argument("--sotw", action="store_true", help="use state-of-the-world xDS instead of delta")


def run(args: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise CommandError("the demo needs Linux's network namespaces: run it in a Linux virtual machine")

    import asyncio

    from meshctl.demo.lifecycle import Demo, DemoOptions

    # Whoever reads through a pipe needs the URL now, not at exit.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    stay = args.stay or args.no_walkthrough or (not args.exit and os.isatty(0) and os.isatty(1))
    return asyncio.run(Demo(DemoOptions(args.port, not args.no_walkthrough, stay, args.sotw)).run())
