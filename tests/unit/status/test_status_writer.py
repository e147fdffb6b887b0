"""The status writer's queue and retries. Retries happen only when a test says so."""

import asyncio

import pytest

from controlplane.config.keys import SERVICE, GroupKind
from controlplane.kube.api import MERGE, ApiError
from controlplane.status import writer

ROUTE = GroupKind("example.test", "Route")


class Harness:
    """An object's path is its name. Writes to those in `refusals` fail with that status."""

    def __init__(self, monkeypatch):
        self.sent, self.results, self.refusals, self.version, self.generation = [], [], {}, 1, 1
        self._sleep, self._retry = asyncio.sleep, asyncio.Queue()
        monkeypatch.setattr(
            asyncio, "sleep", lambda seconds: self._retry.get() if seconds == writer.RETRY_SECONDS else self._sleep(0)
        )
        self.writer = writer.StatusWriter(self, self.results.append, lambda: self._sleep(0))
        self.runner = asyncio.Runner()
        self._task = self.runner.get_loop().create_task(self.writer.run())

    async def send(self, _method, path, _body, _media_type):
        self.sent.append(path)
        if path in self.refusals:
            raise ApiError(self.refusals[path], "no")

    def patch(self, key):
        assert key.name != "bug"
        return writer.StatusPatch(key.name, {}, MERGE, self.generation, self.version)

    def write(self, *names, kind=ROUTE):
        self.writer.enqueue([kind.key("book", name) for name in names], self.patch)
        return self._settle()

    def retry(self):
        self._retry.put_nowait(None)
        return self._settle()

    def _settle(self):
        for _ in range(200):
            self.runner.run(self._sleep(0))
        sent, self.sent = self.sent, []
        return sent


@pytest.fixture
def harness(monkeypatch):
    harness = Harness(monkeypatch)
    yield harness
    harness.runner.close()


def test_the_newest_is_written_first_and_a_bug_costs_one_object(harness, caplog):
    assert harness.write("a", "b", "bug", "c", "a") == ["a", "c", "b"]
    assert caplog.messages == ["a bug raised while reporting status"]


def test_a_patch_is_not_repeated_before_the_watch_shows_it(harness):
    assert (harness.write("a"), harness.write("a"), harness.retry(), harness.retry()) == (["a"], [], ["a"], [])


def test_a_status_that_is_undone_is_rewritten_only_so_often(harness):
    sent = []
    for harness.version in range(20):
        sent += harness.write("a")
    assert len(sent) == writer.MAX_REWRITES
    harness.generation += 1
    assert harness.write("a") == ["a"]


@pytest.mark.parametrize(
    ("status", "result", "goes_on"), [(409, "outdated", True), (422, "failed", True), (403, "failed", False)]
)
def test_only_a_refusal_holds_back_the_rest_of_its_kind(harness, status, result, goes_on):
    harness.refusals["a"] = status
    harness.write("a")
    assert harness.results == [result]
    assert harness.write("b") == ["b"] * goes_on
    assert harness.write("service", kind=SERVICE) == ["service"]
    assert harness.retry() == ["b"] * (not goes_on) + ["a"]


def test_objects_that_are_always_refused_do_not_starve_the_others(harness):
    harness.refusals = {f"bad-{number}": 403 for number in range(3 * writer.BATCH_SIZE)}
    sent = harness.write("good", *harness.refusals)
    for _ in range(4):
        sent += harness.retry()
    assert "good" in sent
