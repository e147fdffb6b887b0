"""Writes a stream's responses in order. Large ones take turns, since gRPC copies each, and endpoints may go ahead."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable

from controlplane.server import metrics
from controlplane.xds.messages import Response, response_parts
from controlplane.xds.resources import CDS, EDS, SDS, AliasType, ResourceType

LARGE_BYTES = 8 * 2**10
_HUGE_BYTES = 128 * 2**10
_TURN_SECONDS = 0.25  # A proxy that reads slowly keeps its own copy, and gives up its turn after this long.
_BEFORE_ENDPOINTS = (SDS, CDS, EDS)
_COUNTERS = {
    kind: (metrics.RESPONSES.labels(kind.name), metrics.RESPONSE_BYTES.labels(kind.name))
    for kind in (*ResourceType, *AliasType)
}


class _Turn:
    """One stream's place in a `_Line`. `wake` is called if it has had to wait."""

    __slots__ = ("line", "timer", "wake")

    def __init__(self, line: "_Line", wake: Callable[[], None]) -> None:
        self.line, self.wake = line, wake
        self.timer: asyncio.TimerHandle | None = None  # Set once the turn has come.


class _Line:
    def __init__(self, at_once: int) -> None:
        self._at_once, self._writing = at_once, set[_Turn]()
        self._waiting = OrderedDict[_Turn, None]()

    def join(self, wake: Callable[[], None]) -> _Turn:
        turn = _Turn(self, wake)
        if len(self._writing) < self._at_once:
            self._start(turn)
        else:
            self._waiting[turn] = None
        return turn

    def leave(self, turn: _Turn) -> None:
        self._waiting.pop(turn, None)
        if turn.timer and turn in self._writing:
            turn.timer.cancel()
            self._writing.remove(turn)
            if following := next(iter(self._waiting), None):
                del self._waiting[following]
                self._start(following)
                following.wake()

    def _start(self, turn: _Turn) -> None:
        self._writing.add(turn)
        turn.timer = asyncio.get_running_loop().call_later(_TURN_SECONDS, self.leave, turn)


class LargeWrites:
    """The limits on large responses in flight. Without them, a push to every proxy would hold as many copies."""

    def __init__(self) -> None:
        self._large, self._huge = _Line(48), _Line(8)

    def join(self, size: int, wake: Callable[[], None]) -> _Turn:
        return (self._large if size < _HUGE_BYTES else self._huge).join(wake)


class Outbox:
    """Call `flush` after `add`, and again after each `wake`. It never waits for a turn."""

    def __init__(
        self,
        write: Callable[[bytes], Awaitable[None]],
        delta: bool,
        large_writes: LargeWrites,
        wake: Callable[[], None],
    ) -> None:
        self._write, self._delta, self._large_writes, self._wake = write, delta, large_writes, wake
        self.unsent: list[tuple[ResourceType | AliasType, list[bytes], int]] = []  # With the parts' size.
        self._turn: _Turn | None = None

    @property
    def takes_endpoints(self) -> bool:
        """Whether endpoints would go ahead of all that is unsent. If not, newer responses could only pile up."""
        return not any(kind in _BEFORE_ENDPOINTS for kind, _, _ in self.unsent)

    def add(self, responses: Iterable[Response]) -> None:
        for response in responses:
            parts = response_parts(response, self._delta)
            self.unsent.append((response.kind, parts, sum(map(len, parts))))

    async def flush(self) -> None:
        while self.unsent and (at := self._next()) is not None:
            kind, parts, size = self.unsent.pop(at)
            await self._write(b"".join(parts))
            if self._turn and at == 0:
                self.leave_line()
            responses, response_bytes = _COUNTERS[kind]
            responses.inc()
            response_bytes.inc(size)

    def leave_line(self) -> None:
        if self._turn:
            self._turn.line.leave(self._turn)
            self._turn = None

    def _next(self) -> int | None:
        """The position of a response that can be written now."""
        if (size := self.unsent[0][2]) < LARGE_BYTES:
            return 0
        self._turn = self._turn or self._large_writes.join(size, self._wake)
        if self._turn.timer:
            return 0
        for at, (kind, _, size) in enumerate(self.unsent):
            if kind in _BEFORE_ENDPOINTS:
                return at if kind is EDS and size < LARGE_BYTES else None
        return None
