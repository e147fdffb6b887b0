"""Many xDS clients at once, well and badly behaved, each on a connection of its own to the plaintext port."""

import asyncio
import contextlib
import struct
import threading

from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryRequest, DeltaDiscoveryResponse

from benchmarks.grpc_connection import INITIAL_WINDOW_SIZE, SETTINGS, GrpcConnection, _frame
from controlplane.xds.resources import CDS, LDS, RDS
from meshctl.demo.sandbox import HUB_V4
from tests.support.xds_stream import METHOD, request

_HEADERS = {":method": "POST", ":scheme": "http", ":path": METHOD, ":authority": "xds", "te": "trailers"}


class Client(GrpcConnection):
    """Asks for clusters and listeners, and acknowledges them."""

    def __init__(self, name):
        super().__init__(self._take)
        self.name, self.responses, self.ending = name, 0, None
        self._answered = asyncio.Event()

    async def run(self, host):
        await asyncio.get_running_loop().create_connection(lambda: self, host, 15010)
        try:
            await self.converse()
        finally:
            self.close()

    async def converse(self):
        self.ending = await self.open()

    def first_request(self, node_id):
        return request(CDS, node_id)

    def open(self):
        first = self.first_request(f"sidecar~10.244.9.9~{self.name}.book~book.svc.cluster.local")
        return self.call(_HEADERS | {"content-type": "application/grpc"}, first)

    def _take(self, content):
        self.responses += 1
        self._answered.set()
        self.answer(DeltaDiscoveryResponse.FromString(content))

    def answer(self, response, **fields):
        self.send(
            DeltaDiscoveryRequest(
                type_url=response.type_url, response_nonce=response.nonce, **fields
            ).SerializeToString()
        )
        if self.responses == 1:
            self.send(request(LDS))


class NeverSpeaks(Client):
    def send(self, _):
        """Not even a first request."""


class NeverAcknowledges(Client):
    def answer(self, _):
        """It reads, and that is all."""


class NeverReads(Client):
    def connection_made(self, transport):
        super().connection_made(transport)
        self._frames.append(_frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, 0)))


class NeverReadsRoutes(NeverReads):
    def first_request(self, node_id):
        return request(RDS, node_id, resource_names_subscribe=["9080"])


class RejectsEverything(Client):
    """And asks again, for as long as it is answered."""

    def answer(self, response):
        super().answer(response, error_detail={"message": "no"}, resource_names_subscribe=["*"])


class Reconnects(Client):
    async def run(self, host):
        while True:
            await super().run(host)
            responses = self.responses
            self.__init__(self.name)
            self.responses = responses

    async def converse(self):
        self.open()
        await self._answered.wait()
        self.close()
        await asyncio.sleep(0.001)


MISBEHAVING = (NeverReads, NeverAcknowledges, RejectsEverything, Reconnects)


async def run_all(clients, host):
    async with asyncio.TaskGroup() as tasks:
        for client in clients:
            tasks.create_task(client.run(host))


@contextlib.contextmanager
def running(mesh, clients):
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(run_all(clients, HUB_V4))
        thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([task]),))
        mesh.network.hub.call(thread.start)  # A thread is in the namespace of the one that starts it.
        try:
            yield
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.join()
        assert task.cancelled() or not task.exception()
