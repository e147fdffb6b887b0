"""Wiring and shutdown."""

import asyncio
import logging
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import grpc
from aiohttp import web

from controlplane import __version__
from controlplane.errors import UserError
from controlplane.server import metrics
from controlplane.server.ads import AdsService
from controlplane.server.committer import Committer
from controlplane.server.introspection import introspection_handler
from controlplane.server.monitoring import monitoring_app
from controlplane.sources.source import Source
from controlplane.translate.tables import Settings

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 8 * 2**20
_GRPC_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or a second server on the port would quietly take half of the proxies.
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)


class Options(NamedTuple):
    config: Sequence[Path]
    kubeconfig: str | None
    context: str | None
    xds: tuple[str, int]
    monitoring: tuple[str, int]


def _source(options: Options) -> Source:
    """Each source imports libraries that the other does not need."""
    if options.config:
        from controlplane.sources.files import FileSource

        return FileSource(options.config)
    from controlplane.sources.kube_client import KubeClient
    from controlplane.sources.kubernetes import KubernetesSource

    client = KubeClient(options.kubeconfig, options.context)
    return KubernetesSource(client, lambda kind: metrics.SOURCE_FAILURES.labels(kind).inc())


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def _listen_for_xds(committer: Committer, address: tuple[str, int], stack: AsyncExitStack) -> None:
    ads = AdsService(committer.compiler, committer.ready)
    server = grpc.aio.server(handlers=[ads.handler(), introspection_handler(ads)], options=_GRPC_OPTIONS)
    try:
        # gRPC does not say why it cannot bind, and takes one of two address families for success.
        (await asyncio.get_running_loop().create_server(asyncio.Protocol, *address, start_serving=False)).close()
        server.add_insecure_port(_join(*address))
    except (OSError, RuntimeError) as error:
        raise UserError(f"cannot serve xDS on {_join(*address)} ({error}); see --xds-plaintext") from None
    await server.start()
    stack.push_async_callback(ads.wait_closed)
    stack.push_async_callback(server.stop, None)  # Streams never end by themselves; proxies keep their config.


async def _listen_for_monitoring(committer: Committer, address: tuple[str, int], stack: AsyncExitStack) -> None:
    runner = web.AppRunner(monitoring_app(committer.ready), access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, *address).start()
    except OSError as error:
        raise UserError(f"cannot serve health and metrics on {_join(*address)} ({error}); see --monitoring") from None


async def serve(options: Options) -> None:
    """Run until SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    source = _source(options)
    committer = Committer(Settings(derives_endpoints=bool(options.config)))
    async with AsyncExitStack() as stack:
        await _listen_for_xds(committer, options.xds, stack)
        await _listen_for_monitoring(committer, options.monitoring, stack)
        addresses = {"xds": _join(*options.xds), "monitoring": _join(*options.monitoring)}
        log.info("listening", extra={"version": __version__, **addresses})
        async with asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(source.run(committer.publish, committer.open))
            await stop.wait()
            reading.cancel()
    log.info("stopped")
