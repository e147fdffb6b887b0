"""The monitoring port: health, readiness and metrics. It has a thread of its own, as a compile holds the event loop."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic

import prometheus_client
from aiohttp import web

# A replica whose loop is held for this long serves no proxy and no webhook, so clients should go to another.
UNREADY_SECONDS = 15
# No compile that fits in memory comes near this. A restart would only begin the same compile again.
HUNG_SECONDS = 300


class _LoopProbe:
    """Tells another thread how long a loop has left it waiting."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._asked_at: float | None = None

    def busy_seconds(self) -> float:
        if (asked_at := self._asked_at) is None:
            asked_at = self._asked_at = monotonic()
            self._loop.call_soon_threadsafe(self._answer)
        return monotonic() - asked_at

    def _answer(self) -> None:
        self._asked_at = None


async def _collect() -> bytes:
    return prometheus_client.generate_latest()


def monitoring_app(obstacles: Callable[[], Sequence[str]]) -> web.Application:
    """Make it on the loop that it is about. `obstacles` gives the reasons for not being ready, on any thread."""
    loop = asyncio.get_running_loop()
    probe = _LoopProbe(loop)

    def busy_for(limit: float) -> list[str]:
        seconds = probe.busy_seconds()
        return [f"the event loop has been busy for {seconds:.0f} s"] if seconds > limit else []

    def verdict(word: str, reasons: Sequence[str]) -> web.Response:
        if not reasons:
            return web.Response(text=f"{word}\n")
        lines = (reason if reason.isprintable() else repr(reason) for reason in reasons)
        return web.Response(status=503, text="".join(f"{line}\n" for line in (f"not {word}", *lines)))

    async def health(_: web.Request) -> web.Response:
        return verdict("ok", busy_for(HUNG_SECONDS))

    async def readiness(_: web.Request) -> web.Response:
        return verdict("ready", [*obstacles(), *busy_for(UNREADY_SECONDS)])

    async def metrics(_: web.Request) -> web.Response:
        # Gauges read the loop's state, which is whole only between its callbacks.
        body = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_collect(), loop))
        return web.Response(body=body, headers={"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    for path, handler in {"/healthz": health, "/ready": readiness, "/readyz": readiness, "/metrics": metrics}.items():
        app.router.add_get(path, handler)
    return app
