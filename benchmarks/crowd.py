"""A fleet in a process of its own, so that its handshakes do not hold up the proxies that are being timed."""

import asyncio
import contextlib
import pickle
import sys

import uvloop

from benchmarks.cluster import ROOT, Failure
from benchmarks.fleet import Fleet, Target, tls_trusting
from controlplane.ports import XDS_TLS
from meshctl.demo.sandbox import tethered


@contextlib.asynccontextmanager
async def crowd(proxies, target):
    """Yields, as they begin to connect, a task that ends when they all have their config."""
    pods, tokens = [proxy.pod for proxy in proxies], {proxy.pod.name: proxy.token for proxy in proxies}
    roots = b"".join(target.tls.get_ca_certs(binary_form=True))
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *tethered([sys.executable, "-m", __name__]), stdin=pipe, stdout=pipe, cwd=ROOT
    )

    async def next_step():
        if not await process.stdout.readline():
            raise Failure("the crowd of proxies did not get its config")

    try:
        process.stdin.write(pickle.dumps((pods, tokens, roots)))
        await next_step()
        yield asyncio.create_task(next_step())
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _connect(pods, tokens, roots):
    fleet = Fleet(Target(XDS_TLS, tls_trusting(roots)))
    print("connecting", flush=True)
    await fleet.join(pods, tokens)
    print("configured", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_connect(*pickle.load(sys.stdin.buffer)))
