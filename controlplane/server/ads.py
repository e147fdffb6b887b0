"""The aggregated discovery service: moves bytes between gRPC streams and sessions."""

import asyncio
import contextlib
import functools
import logging
import random
import secrets
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import grpc
from envoy.config.core.v3 import base_pb2

from controlplane.config.kinds import is_security_policy
from controlplane.server import metrics
from controlplane.server.outbox import LargeWrites, Outbox
from controlplane.server.stream_auth import AuthorizedStream, Client, StreamAuthenticator, StreamRefused
from controlplane.server.stream_limits import PushRateLimiter, TooManyStreams
from controlplane.xds import messages
from controlplane.xds.progress import Drains, Progress
from controlplane.xds.resources import LDS, RDS, TYPES_BY_URL, VHDS, AliasType, Resource, ResourceType
from controlplane.xds.session import Session, Sync, TypeStatus

log = logging.getLogger(__name__)

FIRST_REQUEST_SECONDS = 10.0

Context = grpc.aio.ServicerContext[bytes, bytes]
_KINDS: dict[str, ResourceType | AliasType] = {**TYPES_BY_URL, VHDS.value: VHDS}
_REJECTIONS = {kind: metrics.REJECTIONS.labels(kind.name) for kind in _KINDS.values()}  # increase() needs to see a 0.


class AdsConnection:
    """One proxy's stream. While a write waits on a slow proxy nothing queues up: it later gets the newest snapshot."""

    turns = 0  # Of all connections together. While this stands still, no push is under way.

    def __init__(
        self,
        context: Context,
        node: base_pb2.Node,
        stream: AuthorizedStream,
        wake: asyncio.Event,
        delta: bool,
        large_writes: LargeWrites,
        on_unsettled: Callable[["AdsConnection"], None] | None,
    ) -> None:
        self._outbox = Outbox(context.write, delta, large_writes, wake.set)
        self._on_unsettled = on_unsettled
        self.proxy = stream.proxy
        self.config = stream.config
        self.node_id = node.id
        self.envoy_version = messages.envoy_version(node)
        self.delta = delta
        self.connected_at = datetime.now(UTC)
        self._context = context
        self._authorized = stream
        self._loop = asyncio.get_running_loop()
        self._wake, self._rate_limiter = wake, PushRateLimiter(self._loop, wake.set)
        self._has_warned = False
        self._polled_at = 0.0
        # After a reconnect Envoy repeats its last nonce, which must not be taken for an answer to one of ours.
        self._session = Session(stream.snapshot(), delta, nonce_prefix=f"{secrets.token_hex(4)}-")
        drains = Drains(messages.drain_seconds(node), is_security_policy)
        self.progress = Progress(self._session, self.config.value, self.config.serial, self._loop.time(), drains)
        self.config.on_change = self._take_change

    def _take_change(self) -> None:
        edits = self.config.causes
        if self._on_unsettled:
            self.progress.expect(self.config.value, self.config.serial, edits)
            if edits:
                self._on_unsettled(self)
        if edits:  # Somebody may be waiting for an edit. Only pod, endpoint and node churn is rate-limited.
            self._wake.set()
        else:
            self._rate_limiter.push_soon()

    def status(self, kind: ResourceType) -> TypeStatus:
        # While a write is blocked, the session has not been shown the newest snapshot.
        with contextlib.suppress(StreamRefused):
            self._session.snapshot = self._authorized.snapshot()
        return self._session.status(kind)

    def _has_its_listeners(self) -> bool:
        return self.status(LDS).sync is Sync.SYNCED and self.status(RDS).sync in (Sync.SYNCED, Sync.NOT_SUBSCRIBED)

    @property
    def is_on_demand(self) -> bool:
        return bool(self._authorized.demand and self._authorized.demand.is_on_demand)

    def sent(self) -> dict[ResourceType, list[Resource]]:
        return {kind: subscription.sent() for kind, subscription in self._session.subscriptions.items()}

    async def run(self) -> None:
        reader = asyncio.create_task(self._read())
        reader.add_done_callback(lambda _: self._wake.set())
        try:
            while not reader.done():
                await self._write()
                await self._sleep()
            reader.result()
            await self._write()
            while self._outbox.unsent:
                await self._sleep()
                await self._write()
        finally:
            reader.cancel()
            self._outbox.leave_line()

    async def _read(self) -> None:
        while isinstance(content := await self._context.read(), bytes):
            AdsConnection.turns += 1
            self.receive(messages.decode_request(content, self.delta))
            if not self._session.is_idle:
                self._wake.set()

    def receive(self, request: messages.Request) -> None:
        if demand := self._authorized.demand:
            demand.receive(request)
        is_served = self.progress.receive(request, self._loop.time())
        if demand and demand.awaits_listeners and self._has_its_listeners():
            demand.listeners_acknowledged()
        if self._on_unsettled and not self.progress.is_settled:
            self._on_unsettled(self)
        if not is_served:
            if not self._has_warned:
                self._has_warned = True
                details = {"proxy": self.node_id, "type": request.type_url[:200]}
                log.warning("a proxy asked for a type that meshctl does not serve", extra=details)
        elif request.error is not None:
            kind = _KINDS[request.type_url]
            _REJECTIONS[kind].inc()
            details = {"proxy": self.node_id, "type": kind.name, "error": request.error[:2000]}
            log.error("a proxy rejected an update", extra=details)

    async def _write(self) -> None:
        self._wake.clear()
        AdsConnection.turns += 1
        outbox = self._outbox
        if outbox.unsent:
            await outbox.flush()
        self._polled_at = self._loop.time()
        if not outbox.unsent or outbox.takes_endpoints:
            self._session.snapshot, self._session.serial = self._authorized.snapshot(), self.config.serial
            if responses := self._session.poll(self._polled_at):
                outbox.add(responses)
                await outbox.flush()

    async def _sleep(self) -> None:
        deadline = self._session.deadline(self._polled_at)
        # uvloop's clock counts milliseconds, and may otherwise wake us just short of the deadline.
        timer = None if deadline is None else self._loop.call_at(deadline + 0.002, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            if timer:
                timer.cancel()


async def _first_request(context: Context, delta: bool) -> messages.Request | None:
    try:
        async with asyncio.timeout(FIRST_REQUEST_SECONDS):
            content = await context.read()
    except TimeoutError:
        raise messages.ProtocolError(f"the stream sent no request in {FIRST_REQUEST_SECONDS:.0f} s") from None
    return messages.decode_request(content, delta) if isinstance(content, bytes) else None


class AdsService:
    """The gRPC service. With `tracks_acks`, it remembers which edits each proxy has yet to acknowledge, for status.

    A stream is ended in the second half of `lifetime`, if `may_rotate`, and its proxy picks a replica afresh. That
    also bounds what is remembered for a proxy that never answers.
    """

    def __init__(
        self, ready: asyncio.Event, lifetime: float, may_rotate: Callable[[], bool], tracks_acks: bool
    ) -> None:
        self._ready, self._lifetime, self._may_rotate = ready, lifetime, may_rotate
        self._connections: dict[AdsConnection, asyncio.Future[None]] = {}
        self._unsettled: set[AdsConnection] = set()
        self._on_unsettled = self._unsettled.add if tracks_acks else None
        self._large_writes = LargeWrites()
        metrics.PROXIES.set_function(lambda: len(self._connections))

    @property
    def activity(self) -> int:
        return AdsConnection.turns

    def connections(self) -> Iterator[AdsConnection]:
        return iter(self._connections)

    def unsettled(self) -> list[AdsConnection]:
        """Those that owe an answer or have rejected something. The rest of the fleet is not looked at."""
        self._unsettled -= {connection for connection in self._unsettled if connection.progress.is_settled}
        return list(self._unsettled)

    async def wait_closed(self) -> None:
        if self._connections:
            await asyncio.wait(self._connections.values(), timeout=1)

    def handler(self, authenticate: StreamAuthenticator) -> grpc.GenericRpcHandler:
        # With no serializers, gRPC passes our ready-made bytes through.
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            name: grpc.stream_stream_rpc_method_handler(functools.partial(self._stream, authenticate, delta))
            for name, delta in (("DeltaAggregatedResources", True), ("StreamAggregatedResources", False))
        }
        return grpc.method_handlers_generic_handler("envoy.service.discovery.v3.AggregatedDiscoveryService", methods)

    async def _stream(self, authenticate: StreamAuthenticator, delta: bool, _: object, context: Context) -> None:
        try:
            await self._admit(authenticate, delta, context)
        except messages.ProtocolError as error:
            metrics.BAD_STREAMS.inc()
            log.warning("ending a stream for a malformed request", extra={"peer": context.peer(), "error": str(error)})
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except (StreamRefused, TooManyStreams) as error:
            metrics.REFUSED_STREAMS.inc()
            log.warning("refusing a stream", extra={"peer": context.peer(), "error": str(error)})
            code = error.code if isinstance(error, StreamRefused) else grpc.StatusCode.RESOURCE_EXHAUSTED
            await context.abort(code, str(error))

    async def _admit(self, authenticate: StreamAuthenticator, delta: bool, context: Context) -> None:
        if (first := await _first_request(context, delta)) is None:
            return
        if first.node is None:
            raise messages.ProtocolError("the first request of a stream must have a node")
        client, wake = Client(messages.proxy_of(first.node), delta, messages.drain_seconds(first.node)), asyncio.Event()
        authorization = dict(context.invocation_metadata() or ()).get("authorization", "")
        await self._ready.wait()
        # If headers went with a first response that is never read, gRPC could not end the stream.
        with contextlib.suppress(grpc.aio.InternalError):
            await context.send_initial_metadata(())
        async with authenticate(str(authorization), client, wake.set) as stream:
            connection = AdsConnection(context, first.node, stream, wake, delta, self._large_writes, self._on_unsettled)
            try:
                connection.receive(first)
                del first  # After a reconnect it lists all that the proxy holds, and would last as long as the stream.
                await self._serve(connection)
            finally:
                self._unsettled.discard(connection)

    async def _serve(self, connection: AdsConnection) -> None:
        self._connections[connection] = asyncio.get_running_loop().create_future()
        log.info("proxy connected", extra={"proxy": connection.node_id})
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def rotate() -> None:
            nonlocal timer
            if self._may_rotate():
                age.reschedule(loop.time())
            else:
                timer = loop.call_later(self._lifetime * random.uniform(0.1, 1), rotate)

        timer = loop.call_later(self._lifetime * random.uniform(0.5, 1), rotate)
        try:
            async with asyncio.timeout(None) as age:
                await connection.run()
        except TimeoutError:
            metrics.ROTATED_STREAMS.inc()
        except grpc.aio.InternalError:
            pass  # What gRPC raises for a read or a write on a stream whose peer has gone.
        finally:
            timer.cancel()
            self._connections.pop(connection).set_result(None)
            log.info("proxy disconnected", extra={"proxy": connection.node_id})
