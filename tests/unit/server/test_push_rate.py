"""Pushes to one proxy are spaced out while changes keep coming."""

import asyncio
from types import SimpleNamespace

import pytest
from envoy.config.core.v3 import base_pb2

from controlplane.server.ads import AdsConnection
from controlplane.server.outbox import LargeWrites
from controlplane.server.stream_auth import AuthorizedStream
from controlplane.server.stream_limits import BURST, GAP_SECONDS, PushRateLimiter
from controlplane.xds.resources import ResourceType, View
from tests.support.compiled import SIDECAR, Compiled
from tests.support.objects import pod, route, service, virtual_service

CONTEXT = SimpleNamespace(write=None)


class Loop:
    def __init__(self):
        self.now, self.timers = 0.0, []

    def time(self):
        return self.now

    def call_at(self, due, callback):
        self.timers.append((due, callback))

    def run_until(self, end):
        while self.timers and self.timers[0][0] <= end:
            self.now, callback = self.timers.pop(0)
            callback()
        self.now = end


def pushes_for(changes):
    loop, pushes = Loop(), []
    pace = PushRateLimiter(loop, lambda: pushes.append(loop.now))
    for change in changes:
        loop.run_until(change)
        pace.push_soon()
    loop.run_until(changes[-1] + 60)
    return pushes


def test_changes_that_are_a_gap_apart_never_wait():
    changes = [number * GAP_SECONDS for number in range(200)]
    assert pushes_for(changes) == changes


def test_a_burst_goes_at_once_and_again_after_a_rest():
    pushes = pushes_for([0] * 20 + [1] * 20)
    assert pushes == pytest.approx([0] * BURST + [GAP_SECONDS] + [1] * BURST + [1 + GAP_SECONDS])


def test_in_a_storm_each_change_waits_at_most_a_gap():
    changes = [number / 300 for number in range(3000)]
    pushes = pushes_for(changes)
    assert len(pushes) == pytest.approx(10 / GAP_SECONDS + BURST, abs=1)
    assert max(next(push for push in pushes if push >= change) - change for change in changes) < GAP_SECONDS + 1e-6


def test_an_edited_rule_does_not_wait_behind_pod_churn(monkeypatch):
    loop, wake, snapshot = Loop(), asyncio.Event(), dict.fromkeys(ResourceType, View())
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: loop)
    config = SimpleNamespace(value=snapshot, serial=1, causes=frozenset())
    AdsConnection(
        CONTEXT,
        base_pb2.Node(),
        AuthorizedStream(None, lambda: snapshot, config),
        wake,
        True,
        LargeWrites(),
        lambda _: None,
    )

    def wakes():
        wake.clear()
        config.on_change()
        return wake.is_set()

    assert [wakes() for _ in range(BURST + 1)] == [True] * BURST + [False]
    loop.run_until(GAP_SECONDS * 1.1)
    assert wake.is_set() and not wakes()
    config.causes = frozenset(["a VirtualService"])
    assert wakes()


@pytest.mark.parametrize("tracks_acks", [False, True])
def test_what_changed_decides_whether_a_push_waits(monkeypatch, tracks_acks):
    """With files no status is tracked. The clock stands still, so all that is rate-limited waits after one burst."""
    loop, wake, compiled = Loop(), asyncio.Event(), Compiled(service("reviews", "10.96.0.20"))
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: loop)
    config = compiled.compiler.watch(SIDECAR)
    stream = AuthorizedStream(SIDECAR, lambda: config.value, config)
    AdsConnection(
        CONTEXT, base_pb2.Node(), stream, wake, True, LargeWrites(), (lambda _: None) if tracks_acks else None
    )

    def pushes(manifests):
        count = 0
        for manifest in manifests:
            wake.clear()
            compiled.apply(manifest)
            count += wake.is_set()
        return count

    assert pushes(virtual_service("reviews", route("reviews", timeout=f"{n}s")) for n in range(1, 21)) == 20
    assert pushes(pod(f"reviews-{n}", f"10.244.1.{n}", {"app": "reviews"}) for n in range(1, 21)) == BURST
    assert pushes([virtual_service("reviews", route("reviews"))]) == 1
