"""The leader works for as long as the Lease is its own, and no longer."""

import asyncio
import contextlib

import pytest

from controlplane.kube import lease
from controlplane.kube.api import ApiError
from controlplane.kube.client import KubeClient

PATH = "/apis/coordination.k8s.io/v1/namespaces/book/leases/meshctl"


class Replica:
    """Its requests to the real API server first take the `faults` in turn, and all fail while it `is_cut_off`."""

    def __init__(self, client, name, history, has_ca):
        self.faults, self.is_cut_off, self.writes, self.reads = [], False, 0, 0
        self._client, self._name, self._history = client, name, history
        self.task = asyncio.create_task(lease.Lease(self, "book", name, has_ca).run(self._work))

    async def send(self, method, *arguments):
        fault = "silence" if self.is_cut_off else self.faults.pop(0) if self.faults else None
        if fault == "silence":
            await asyncio.Future()
        if fault:
            raise ApiError(fault, "a fault")
        answer = await self._client.send(method, *arguments)
        self.writes += method != "GET"
        self.reads += method == "GET"
        return answer

    async def _work(self):
        self._history.append(f"{self._name} starts")
        try:
            await asyncio.Future()
        finally:
            self._history.append(f"{self._name} stops")


async def until(check):
    while not check():
        await asyncio.sleep(0.01)


@pytest.fixture
def play(secure_mesh, monkeypatch):
    for name in vars(lease):
        if name.endswith("_SECONDS"):
            monkeypatch.setattr(lease, name, type(getattr(lease, name))(getattr(lease, name) / 3))

    async def run(scenario):
        history, replicas = [], []

        def start(name, has_ca=True):
            replicas.append(Replica(client, name, history, has_ca))
            return replicas[-1]

        async with KubeClient(str(secure_mesh.api.kubeconfig), None) as client, asyncio.timeout(60):
            try:
                await scenario(start, history, client)
                return list(history)
            finally:
                for replica in replicas:
                    replica.task.cancel()
                await asyncio.wait([replica.task for replica in replicas])
                with contextlib.suppress(ApiError):
                    await client.send("DELETE", PATH)

    return lambda scenario: secure_mesh.network.hub.call(lambda: asyncio.run(run(scenario)))


@pytest.mark.slow
def test_work_outlasts_failed_renewals_and_ends_before_another_replica_takes_over(play):
    async def scenario(start, history, _):
        first = start("first")
        await until(lambda: history)
        start("second")
        for faults in ([500], [None, 409], ["silence"], [429, 503]):
            writes, first.faults = first.writes, faults
            await until(lambda writes=writes: first.writes > writes)
        assert history == ["first starts"]
        first.is_cut_off = True
        await until(lambda: "second starts" in history)

    assert play(scenario) == ["first starts", "first stops", "second starts"]


def test_a_replica_with_a_ca_starts_only_once_one_without_has_stopped(play):
    async def scenario(start, history, _):
        start("plain", has_ca=False)
        await until(lambda: history)
        start("secure")
        await until(lambda: "secure starts" in history)

    assert play(scenario) == ["plain starts", "plain stops", "secure starts"]


def test_a_lease_that_is_deleted_stays_with_its_holder(play):
    async def scenario(start, history, client):
        first = start("first")
        await until(lambda: history)
        second = start("second")
        await until(lambda: second.reads)
        writes, first.faults = first.writes, ["silence"]
        await client.send("DELETE", PATH)
        await until(lambda: first.writes > writes or second.writes)

    assert play(scenario) == ["first starts"]
