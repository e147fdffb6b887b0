"""From counters to rates, and how much is asked of the proxies for that."""

import asyncio
import threading
from collections import Counter

import yaml

from meshctl.errors import CommandError
from meshctl.inputs.flags import InputOptions
from meshctl.inspect.admin import EnvoyAdmin
from meshctl.kube import PodRef
from meshctl.tools.dashboard import live
from meshctl.tools.dashboard.live import (
    READINGS_AT_ONCE,
    READINGS_PER_ROUND,
    History,
    LiveMesh,
    Series,
    TrafficMonitor,
    parse,
)
from meshctl.tools.dashboard.publisher import Publisher
from meshctl.tools.dashboard.rules import Place
from meshctl.tools.dashboard.watch import InputWatch
from tests.support.objects import pod

CLUSTER = "outbound|80|v1|db.internal"
REQUESTS = Series(CLUSTER, "requests")


def test_a_response_is_counted_once():
    page = f"""cluster.{CLUSTER}.external.upstream_rq_completed: 4
cluster.{CLUSTER}.internal.upstream_rq_completed: 3
cluster.{CLUSTER}.upstream_rq_completed: 7
http.metrics.no_route: 1
http.outbound_0.0.0.0_80.no_route: 2
http.outbound_0.0.0.0_81.no_route: 3
"""
    assert parse(page) == {REQUESTS: 7, Series("", "no_route"): 5}


def test_a_rate_needs_two_readings_of_one_run_of_the_proxy():
    history, rates = History(), []
    for time, count in ((0, 500), (2, 520), (4, 560), (20, 560), (22, 3), (24, 7)):
        history.add(time, Counter({REQUESTS: count}))
        rates.append(history.rates() and history.rates()[REQUESTS])
    assert rates == [None, 10, 15, 0, None, 2]


class Proxies(LiveMesh):
    """Far more than a test can start."""

    def __init__(self):
        super().__init__()
        self.has_counters = True
        self.asked, self.silent, self.broken, self.may_answer = [], set(), set(), threading.Event()

    def admin(self, pod):
        def request(*_):
            self.asked.append(pod)
            if pod in self.silent:
                self.may_answer.wait()
            if pod in self.broken:
                raise CommandError("it is gone")
            return f"cluster.{CLUSTER}.upstream_rq_completed: {len(self.asked)}\n".encode()

        return EnvoyAdmin("", request)


def watch(count):
    proxies, pods = Proxies(), [PodRef(f"p{number}", "book") for number in range(count)]
    reader = TrafficMonitor(proxies.admin)
    reader.follow(dict.fromkeys(pods, Place("shop")))
    return proxies, pods, reader


async def one_round(reader):
    async with asyncio.TaskGroup() as tasks:
        reader.start_round(tasks)


def test_a_large_mesh_is_read_in_turns_and_a_sum_says_what_it_lacks(monkeypatch):
    monkeypatch.setattr(live, "ROUND_SECONDS", 600)
    proxies, pods, reader = watch(3 * READINGS_PER_ROUND)
    seen = []
    for number in range(7):
        proxies.broken = {pods[0]} if number == 6 else set()
        asyncio.run(one_round(reader))
        assert len(proxies.asked) == (number + 1) * READINGS_PER_ROUND
        [call] = reader.as_document()["calls"]
        seen.append("none" if call["rates"] is None else "part" if call["is_partial"] else "all")
    assert seen == ["none", "none", "none", "part", "part", "all", "part"]
    assert reader.as_document()["failures"] == {"p0.book": "it is gone"}


def test_silent_proxies_hold_up_no_others_and_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(live, "ROUND_SECONDS", 600)
    proxies, pods, reader = watch(3 * READINGS_PER_ROUND)
    proxies.silent = {pods[0], *pods[READINGS_PER_ROUND:]}

    async def scenario():
        async with asyncio.TaskGroup() as tasks:
            _, *others = reader.start_round(tasks)
            await asyncio.wait(others)
            assert set(proxies.asked) >= set(pods[1:READINGS_PER_ROUND])
            assert len(reader.start_round(tasks)) == READINGS_AT_ONCE - 1
            await asyncio.sleep(0)
            assert reader.start_round(tasks) == []
            proxies.may_answer.set()

    asyncio.run(scenario())


def test_proxies_are_asked_only_while_a_page_is_open(monkeypatch, tmp_path):
    monkeypatch.setattr(live, "ROUND_SECONDS", 0.01)
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump(pod("shop", "10.0.0.1", {})))
    proxies = Proxies()

    async def scenario():
        publisher = Publisher(InputWatch(InputOptions((str(tmp_path),))), proxies)
        running = asyncio.create_task(publisher.run())
        await asyncio.sleep(0.2)
        assert proxies.asked == [] and "mesh" not in publisher.topics
        with publisher.page() as has_news:
            while b'"measured":1' not in publisher.topics.get("traffic", b""):
                has_news.clear()
                await has_news.wait()
        while "traffic" in publisher.topics:
            await asyncio.sleep(0.01)
        asked = len(proxies.asked)
        await asyncio.sleep(0.2)
        assert len(proxies.asked) <= asked + 1  # One may have been under way.
        running.cancel()

    asyncio.run(scenario())
