"""Churns namespaces, objects and proxies under meshctl as it is installed, and fails if its memory drifts."""

import argparse
import asyncio
import collections
import contextlib
import time

import uvloop

from benchmarks import command, world
from benchmarks.cluster import Failure, clear_logs, collection, connected, in_parallel, path_of, private_api_server
from benchmarks.fleet import Fleet, Target, tls_trusting
from benchmarks.installed import accounts_of, installed_server, tokens_of
from benchmarks.servers import metric
from benchmarks.tenants import Tenant
from controlplane.ports import XDS_PLAINTEXT, XDS_TLS
from tests.support import certificates

SERVICES, TENANTS = 40, 5
SAMPLES, BASELINE_SAMPLE, TOLERANCE = 30, 5, 0.1


class Churn:
    """Tenants come and go. A few proxies stay throughout, and see every tenant's services."""

    def __init__(self, cluster, secure, plain):
        self._cluster, self._secure, self._plain = cluster, secure, plain
        self._key_pair = certificates.make(cluster.api.folder, "*.example.com")
        self.count = 0

    async def run(self, interval):
        await self._plain.join(world.spread_pods(SERVICES, 4))
        living = collections.deque()
        while True:
            started = time.monotonic()
            self.count += 1
            living.append(await self._add(Tenant(self.count, self._key_pair)))
            for manifest in living[len(living) // 2][0].edits():
                await self._cluster.put(manifest)
            if len(living) > TENANTS:
                await self._remove(*living.popleft())
            await asyncio.sleep(started + interval - time.monotonic())

    async def _add(self, tenant):
        contents = [*accounts_of(tenant.pods), *tenant.contents()]
        await in_parallel(self._cluster.create, tenant.surroundings())
        await in_parallel(self._cluster.create, contents)
        await self._secure.join(tenant.pods, await tokens_of(self._cluster, tenant.pods))
        await self._plain.join(tenant.sidecars[:1])
        return tenant, contents

    async def _remove(self, tenant, contents):
        cluster, (namespace, node) = self._cluster, tenant.surroundings()
        await self._secure.leave(self._secure.in_namespace(tenant.name))
        await cluster.delete(namespace)
        # What the namespace controller would do.
        contents += await cluster.items(collection("v1", "ConfigMap", tenant.name))
        await in_parallel(cluster.delete, [*contents, node])
        await cluster.call(
            "PUT", f"{path_of(namespace)}/finalize", await cluster.call("GET", path_of(namespace)) | {"spec": {}}
        )
        await self._plain.leave(self._plain.in_namespace(tenant.name))  # This one outlives its pod.


async def _sample(server, churn, churning, minutes):
    started, memory = time.monotonic(), []
    for number in range(1, SAMPLES + 1):
        minute = minutes * number / SAMPLES
        if (await asyncio.wait([churning], timeout=started + 60 * minute - time.monotonic()))[0]:
            churning.result()
        memory.append(server.mib("RssAnon") + server.mib("VmSwap"))  # The kernel drops pages of files as it likes.
        share = server.cpu_seconds() / (time.perf_counter() - server.started)
        print(
            f"minute {minute:4.3g}: {memory[-1]:.1f} MiB, {churn.count} namespaces so far, {share:.0%} CPU", flush=True
        )
    return memory


async def soak(api, options):
    clear_logs(options.output)
    async with connected(api, options.output) as cluster:
        await world.World(cluster).prepare(SERVICES, scoped=False, mutual_tls=True)
        async with (
            installed_server(cluster, options.meshctl) as (server, roots),
            contextlib.aclosing(Fleet(Target(XDS_TLS, tls_trusting(roots)))) as secure,
            contextlib.aclosing(Fleet(Target(XDS_PLAINTEXT))) as plain,
        ):
            churn = Churn(cluster, secure, plain)
            churning = asyncio.create_task(churn.run(options.interval))
            try:
                memory = await _sample(server, churn, churning, options.minutes)
            finally:
                churning.cancel()
            errors = await metric("meshctl_compiler_errors_total")
    drift, minute = memory[-1] / memory[BASELINE_SAMPLE - 1] - 1, options.minutes * BASELINE_SAMPLE / SAMPLES
    print(f"Memory ended {drift:+.1%} from where it stood at minute {minute:.3g}.")
    if abs(drift) > TOLERANCE:
        raise Failure(f"that is more than {TOLERANCE:.0%}")
    if errors:
        raise Failure(f"the compiler raised {errors:.0f} times; see {server.log}")
    if churn.count <= TENANTS:
        raise Failure("the run was too short for any namespace to be deleted")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=command.positive, default=30, help="the baseline is taken after a sixth")
    parser.add_argument("--interval", type=command.positive, default=3, metavar="SECONDS", help="between namespaces")
    options = command.parse(parser, "soak")
    with private_api_server() as api:
        uvloop.run(soak(api, options))


if __name__ == "__main__":
    command.run(main)
