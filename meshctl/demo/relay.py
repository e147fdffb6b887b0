"""Ports on the host's loopback address that lead into a namespace, as `kubectl port-forward` leads into a pod."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

from meshctl.addresses import HostPort
from meshctl.demo.sandbox import Namespace

Handler = Callable[[socket.socket], Awaitable[None]]


async def serve(listener: socket.socket, handle: Handler) -> None:
    """Handle each connection until cancelled. One that breaks ends alone."""

    async def handle_and_close(connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            await handle(connection)

    listener.setblocking(False)
    async with asyncio.TaskGroup() as connections:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # Out of descriptors, until some connection ends.
                await asyncio.sleep(0.1)
            else:
                connections.create_task(handle_and_close(connection))


async def connect(namespace: Namespace, target: HostPort) -> socket.socket:
    connection = namespace.socket()
    connection.setblocking(False)
    try:
        await asyncio.get_running_loop().sock_connect(connection, target)
    except BaseException:
        connection.close()
        raise
    return connection


def relay_to(namespace: Namespace, target: HostPort) -> Handler:
    async def relay(outside: socket.socket) -> None:
        with await connect(namespace, target) as inside:
            for end in (outside, inside):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.TaskGroup() as directions:
                directions.create_task(_copy(outside, inside))
                directions.create_task(_copy(inside, outside))

    return relay


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    finished = socket.SHUT_WR  # An answer may still come the other way.
    try:
        while data := await loop.sock_recv(source, 65536):
            await loop.sock_sendall(sink, data)
    except OSError:
        finished = socket.SHUT_RDWR
    with contextlib.suppress(OSError):
        sink.shutdown(finished)
