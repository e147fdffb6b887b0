"""Opens ports for as long as an exit stack lasts. `flag` is the one that moves the port, for the error."""

import asyncio
import ssl
import threading
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, closing
from datetime import timedelta

import grpc
import uvloop
from aiohttp import web

from controlplane.ca.trust import CaManager, RotatingCertificate
from controlplane.errors import UserError
from controlplane.pem_file import PemFile

Address = tuple[str, int]

MAX_REQUEST_BYTES = 8 * 2**20
MAX_HEADER_BYTES = 32 * 2**10
MAX_STREAMS_OF_CONNECTION = 32
_CERTIFICATE_LIFETIME = timedelta(hours=24)
_GRPC_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or a second server on the port would quietly take half of the proxies.
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.max_concurrent_streams", MAX_STREAMS_OF_CONNECTION),
    # Or each acknowledgement is answered with a ping, to tune a window that it never fills.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.enable_channelz", 0),
    # Each connection keeps a buffer of this size, and most requests are acknowledgements.
    ("grpc.experimental.tcp_read_chunk_size", 512),
    ("grpc.max_metadata_size", MAX_HEADER_BYTES),
    ("grpc.absolute_max_metadata_size", MAX_HEADER_BYTES),
    ("grpc.server_handshake_timeout_ms", 20_000),
    # Beyond 1,000 streams that we have yet to take up, gRPC would cancel some at random.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def listen_grpc(
    stack: AsyncExitStack,
    address: Address,
    flag: str,
    handlers: Sequence[grpc.GenericRpcHandler],
    credentials: grpc.ServerCredentials | None = None,
) -> None:
    server = grpc.aio.server(handlers=handlers, options=_GRPC_OPTIONS)
    try:
        # gRPC does not say why it cannot bind, and takes one of two address families for success.
        (await asyncio.get_running_loop().create_server(asyncio.Protocol, *address, start_serving=False)).close()
        if credentials:
            server.add_secure_port(join(*address), credentials)
        else:
            server.add_insecure_port(join(*address))
    except (OSError, RuntimeError) as error:
        raise UserError(f"cannot serve xDS on {join(*address)} ({error}); see {flag}") from None
    await server.start()
    stack.push_async_callback(server.stop, None)  # Streams never end by themselves; proxies keep their config.


async def listen_http(
    stack: AsyncExitStack, address: Address, flag: str, app: web.Application, tls: ssl.SSLContext | None = None
) -> None:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, auto_decompress=False)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    # A pod may have an address of either family, and gRPC takes 0.0.0.0 to mean both.
    host = None if address[0] == "0.0.0.0" else address[0]
    try:
        await web.TCPSite(runner, host, address[1], ssl_context=tls).start()
    except OSError as error:
        raise UserError(f"cannot listen on {join(*address)} ({error}); see {flag}") from None


async def listen_http_in_thread(stack: AsyncExitStack, address: Address, flag: str, app: web.Application) -> None:
    """The app runs on an event loop of its own, so it answers while this one is busy."""
    loop, own = uvloop.new_event_loop(), AsyncExitStack()
    stack.callback(loop.close)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    stack.callback(thread.join)
    stack.callback(loop.call_soon_threadsafe, loop.stop)

    async def in_thread(work: Coroutine[None, None, None]) -> None:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))

    stack.push_async_callback(lambda: in_thread(own.aclose()))
    await in_thread(listen_http(own, address, flag, app))


class ServerCertificate:
    """The certificate that the xDS and webhook ports present, kept current for gRPC and for HTTPS."""

    def __init__(self, ca: CaManager, names: Sequence[str]) -> None:
        self.https = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._certificate = RotatingCertificate(ca, names, _CERTIFICATE_LIFETIME, self._load)
        self._load()

    def close(self) -> None:
        self._certificate.close()

    def grpc_credentials(self) -> grpc.ServerCredentials:
        offered = self._for_grpc

        # gRPC calls this on a thread of its own, for every handshake.
        def renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal offered
            if offered is self._for_grpc:
                return None
            offered = self._for_grpc
            return offered

        return grpc.dynamic_ssl_server_credentials(offered, renewed)  # type: ignore[arg-type]

    def _load(self) -> None:
        pair = self._certificate.key_pair
        self._for_grpc = grpc.ssl_server_certificate_configuration([(pair.key, pair.chain)])
        with closing(PemFile(pair.chain)) as chain, closing(PemFile(pair.key)) as key:
            self.https.load_cert_chain(chain, key)
