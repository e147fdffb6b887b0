"""`meshctl dashboard`: the mesh on a page that follows it."""

import argparse
import os
import sys
from pathlib import Path

from meshctl.arguments import host_port, port_number
from meshctl.inputs import flags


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
    import tempfile

    from meshctl.addresses import listen
    from meshctl.client.demo import running_demo
    from meshctl.tools.dashboard.live import LiveMesh
    from meshctl.tools.dashboard.publisher import Publisher
    from meshctl.tools.dashboard.server import new_address, serve
    from meshctl.tools.dashboard.watch import InputWatch

    async def serve_until_stopped() -> None:
        url = new_address(listener)
        serving = asyncio.create_task(serve(listener, url, publisher))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        print(f"The dashboard is at {url} until Ctrl-C.", flush=True)
        if not args.no_browser:
            _open_browser(url, Path(private))
        with contextlib.suppress(asyncio.CancelledError):
            await serving

    options = flags.mesh_options(args)
    demo = running_demo() if flags.input_options(args).uses_cluster and not options.uses_cluster else None
    with listen(args.port) as listener, tempfile.TemporaryDirectory(prefix="meshctl-dashboard-") as private:
        watch = InputWatch(options)
        publisher = Publisher(watch, LiveMesh(demo, watch.cluster, args.xds_address))
        asyncio.run(serve_until_stopped())
    return 0


def _open_browser(url: str, private: Path) -> None:
    import threading
    import webbrowser

    # With no display, Python would fall back on a text browser, which takes the terminal and runs no scripts.
    if sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        # Other users can read a browser's arguments, so it is given a file that leads on.
        (page := private / "open.html").write_text(f'<meta http-equiv="refresh" content="0; url={url}">\n')
        # Some browsers return only on exit.
        threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
