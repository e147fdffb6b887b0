"""Many simulated proxies, and waiting until something has reached all of them."""

import asyncio
import collections
import contextlib
import ssl
import time
from typing import NamedTuple

from benchmarks.cluster import Failure
from benchmarks.proxy import Proxy
from benchmarks.references import References

PATIENCE_SECONDS = 240


class Target(NamedTuple):
    port: int
    tls: ssl.SSLContext | None = None

    async def connect(self, protocol):
        tls = {"ssl": self.tls, "server_hostname": "meshctl.istio-system.svc"} if self.tls else {}
        return (await asyncio.get_running_loop().create_connection(protocol, "127.0.0.1", self.port, **tls))[1]


def tls_trusting(roots):
    context = ssl.create_default_context(cadata=roots)
    context.set_alpn_protocols(["h2"])
    return context


class _Arrival:
    def __init__(self, proxies):
        self.waiting, self.at = set(proxies), asyncio.get_running_loop().create_future()

    def reach(self, proxy):
        self.waiting.discard(proxy)
        if not self.waiting and not self.at.done():
            self.at.set_result(time.perf_counter())


class Fleet:
    def __init__(self, target):
        self.target = target
        self.proxies = {}  # With the task of each.
        self.references = References()
        self.bytes = 0
        self.failures = collections.Counter()
        self.broken_streams = 0
        self._joining, self._expected = [], {}

    async def join(self, pods, tokens=None, calls=None):
        """Connects them all at once. Returns the time at which the last had its whole config."""
        proxies = [Proxy(self, pod, tokens and tokens[pod.name], calls and calls[pod.name]) for pod in pods]
        self._joining.append(arrival := _Arrival(proxies))
        self.proxies |= {proxy: asyncio.create_task(proxy.run()) for proxy in proxies}
        try:
            return await self._await(arrival, "their config")
        finally:
            self._joining.remove(arrival)

    async def leave(self, proxies):
        tasks = [self.proxies.pop(proxy) for proxy in list(proxies)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def aclose(self):
        await self.leave(self.proxies)

    def check_streams(self):
        if self.broken_streams:
            raise Failure(f"{self.broken_streams} streams broke: {self.failures.most_common(3)}")

    def in_namespace(self, namespace):
        return [proxy for proxy in self.proxies if proxy.pod.namespace == namespace]

    @contextlib.contextmanager
    def expecting(self, kind, text, proxies):
        """Yields a function that returns the time at which the last of them was sent this text."""
        arrival = self._expected[kind, text.encode()] = _Arrival(proxies)
        try:
            yield lambda: self._await(arrival, text)
        finally:
            del self._expected[kind, text.encode()]

    async def _await(self, arrival, what):
        try:
            return await asyncio.wait_for(arrival.at, PATIENCE_SECONDS)
        except TimeoutError:
            problem = f"{len(arrival.waiting)} proxies lack {what} after {PATIENCE_SECONDS} s"
            raise Failure(f"{problem}; streams ended with {self.failures.most_common(3)}") from None

    def received(self, proxy, kind, content):
        self.bytes += len(content)
        for (expected_kind, text), arrival in self._expected.items():
            if kind == expected_kind and proxy in arrival.waiting and text in content:
                arrival.reach(proxy)

    def configured(self, proxy):
        for arrival in self._joining:
            arrival.reach(proxy)

    def lost(self, proxy, reason):
        self.failures[reason] += 1
        self.broken_streams += proxy.is_configured
