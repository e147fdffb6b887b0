"""`meshctl dashboard`: the mesh on a page that follows it."""

import argparse
import os
import sys

from meshctl.arguments import HostPort, host_port, port_number
from meshctl.world import flags


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_mesh_flags(parser)
    add = parser.add_argument
    add("--port", type=port_number, default=0, help="the page's port on 127.0.0.1 (default: a free one)")
    add("--no-browser", action="store_true", help="only print the page's address")
    add(
        "--xds-address",
        type=host_port,
        metavar="HOST:PORT",
        help="the control plane to ask for sync state (default: the running demo's, or every replica in the cluster)",
    )
    parser.epilog = "It runs until Ctrl-C, and changes nothing."


def run(args: argparse.Namespace) -> int:
    import asyncio
    import contextlib
    import signal

    from meshctl.dashboard.board import Board
    from meshctl.dashboard.fleet import Fleet
    from meshctl.dashboard.following import Following
    from meshctl.dashboard.server import serve
    from meshctl.demo.registry import running_demo
    from meshctl.loopback import listen

    async def serve_until_stopped() -> None:
        serving = asyncio.create_task(serve(listener, board))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        url = f"http://{HostPort(*listener.getsockname())}/"
        print(f"The dashboard is at {url} until Ctrl-C.", flush=True)
        if not args.no_browser:
            _open_browser(url)
        with contextlib.suppress(asyncio.CancelledError):
            await serving

    inputs = flags.mesh_inputs(args)
    demo = running_demo() if flags.inputs(args).uses_cluster and not inputs.uses_cluster else None
    with listen(args.port) as listener:
        following = Following(inputs)
        board = Board(following, Fleet(demo, following.cluster, args.xds_address))
        asyncio.run(serve_until_stopped())
    return 0


def _open_browser(url: str) -> None:
    import threading
    import webbrowser

    # With no display, Python would fall back on a text browser, which takes the terminal and runs no scripts.
    if sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()  # Some return only on exit.
