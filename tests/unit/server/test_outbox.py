import asyncio

from controlplane.server.outbox import LargeWrites, Outbox
from controlplane.xds.messages import Response
from controlplane.xds.resources import CDS, EDS, RDS, Resource

HUGE = 200_000


def response(kind, size=10):
    return Response(kind, "1", [Resource.of(kind, "name", b"x" * size)])


class Stream:
    def __init__(self, large_writes, *responses):
        self.written, self.wakes = [], 0
        self.outbox = Outbox(self._write, True, large_writes, self._wake)
        self.outbox.add(responses)

    async def _write(self, content):
        self.written += (kind.name for kind in (CDS, EDS, RDS) if kind.value.encode() in content)

    def _wake(self):
        self.wakes += 1


def with_every_turn_taken(test):
    async def run():
        large_writes = LargeWrites()
        await test(large_writes, [large_writes.join(HUGE, list) for _ in range(8)])

    return lambda: asyncio.run(run())


@with_every_turn_taken
async def test_endpoints_go_ahead_of_a_route_table_that_waits_for_its_turn(large_writes, turns):
    stream = Stream(large_writes, response(RDS, HUGE))
    await stream.outbox.flush()
    assert stream.written == [] and stream.outbox.takes_endpoints
    stream.outbox.add([response(EDS)])
    await stream.outbox.flush()
    assert (stream.written, stream.wakes) == (["EDS"], 0)
    turns[0].line.leave(turns[0])
    await stream.outbox.flush()
    assert (stream.written, stream.wakes) == (["EDS", "RDS"], 1)


@with_every_turn_taken
async def test_endpoints_never_go_ahead_of_clusters(large_writes, _):
    for responses in ([response(CDS, HUGE)], [response(RDS, HUGE), response(CDS)]):
        stream = Stream(large_writes, *responses, response(EDS))
        await stream.outbox.flush()
        assert stream.written == [] and not stream.outbox.takes_endpoints


@with_every_turn_taken
async def test_turns_come_in_order_and_a_stream_that_has_ended_gives_up_its_place(large_writes, turns):
    gone, first, second = streams = [Stream(large_writes, response(RDS, HUGE)) for _ in range(3)]
    for stream in streams:
        await stream.outbox.flush()
    gone.outbox.leave_line()
    turns[0].line.leave(turns[0])
    assert [stream.wakes for stream in streams] == [0, 1, 0]
    await first.outbox.flush()
    assert second.wakes == 1
