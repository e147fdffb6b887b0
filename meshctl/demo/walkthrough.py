"""The walk-through: each rule, the pages to load under it as a browser would, and the counts that it must produce."""

import asyncio
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp

from meshctl.demo.bookshop import COOKIE, Json
from meshctl.demo.machine import DemoFolder
from meshctl.errors import CommandError

USER = "ada"
# Just under the two seconds of delay.yaml, since two clocks measure them.
DELAYED_SECONDS = 1.9


@dataclass(frozen=True)
class Trial:
    """Load the page `requests` times and sort the answers with `outcome`."""

    label: str
    requests: int
    outcome: Callable[[Json], str]
    expected: Mapping[str, tuple[int, int]]  # The least and the most of each outcome. Any other outcome fails.
    user: str = ""
    at_once: int = 4
    lookup_ms: int = 0

    def accepts(self, counts: Mapping[str, int]) -> bool:
        within = all(least <= counts.get(name, 0) <= most for name, (least, most) in self.expected.items())
        return within and counts.keys() <= self.expected.keys()


@dataclass(frozen=True)
class WalkthroughStep:
    title: str
    example: str | None
    # Repeated until it passes, which it cannot do under the step before. The trials then run once.
    probe: Trial
    trials: tuple[Trial, ...]


def reviews(book: Json) -> str:
    answer = book["reviews"]
    return f"reviews {answer.get('version', answer['status'])}"


def ratings(book: Json) -> str:
    answer = book["reviews"].get("ratings")
    if not answer or reviews(book) != "reviews v2":
        return reviews(book)
    if "stars" not in answer:
        return f"ratings {answer['status']}"
    return "ratings delayed" if answer["seconds"] >= DELAYED_SECONDS else "ratings prompt"


def details(book: Json) -> str:
    answer = book["details"]
    return f"details {answer['status']}" + (" overflow" if "overflow" in answer.get("error", "") else "")


def _always(name: str, outcome: Callable[[Json], str], requests: int, user: str = "", at_once: int = 4) -> Trial:
    label = f"as {user}" if user else "one at a time" if at_once == 1 and requests > 1 else "signed out"
    return Trial(label, requests, outcome, {name: (requests, requests)}, user, at_once)


# Where chance decides, a working mesh misses the bounds less than once in ten million runs.
_EVERY_VERSION = Trial("signed out", 60, reviews, {f"reviews v{n}": (1, 58) for n in (1, 2, 3)})
_BURST = Trial(
    "all at once", 20, details, {"details 200": (1, 19), "details 503 overflow": (1, 19)}, at_once=20, lookup_ms=500
)
# A stalled machine may make one page look delayed.
_OTHERS_PROMPT = Trial("signed out", 20, ratings, {"ratings prompt": (16, 20), "ratings delayed": (0, 4)})

HALF_AND_HALF = WalkthroughStep(
    "Shift half of the traffic to v3",
    "half-and-half.yaml",
    Trial("signed out", 60, reviews, {"reviews v1": (1, 59), "reviews v3": (1, 59)}),
    (Trial("signed out", 400, reviews, {"reviews v1": (145, 255), "reviews v3": (145, 255)}),),
)
STEPS = (
    WalkthroughStep("With no rule, every version of reviews answers", None, _EVERY_VERSION, (_EVERY_VERSION,)),
    WalkthroughStep(
        "Send everyone to v1",
        "all-to-v1.yaml",
        _always("reviews v1", reviews, 30),
        (_always("reviews v1", reviews, 60),),
    ),
    WalkthroughStep(
        f"Route by user: {USER} gets v2",
        "by-user.yaml",
        _always("reviews v2", reviews, 1, USER),
        (_always("reviews v2", reviews, 30, USER), _always("reviews v1", reviews, 30)),
    ),
    HALF_AND_HALF,
    WalkthroughStep(
        f"Delay {USER}'s calls to ratings by 2 s",
        "delay.yaml",
        _always("ratings delayed", ratings, 1, USER),
        (_always("ratings delayed", ratings, 10, USER, at_once=10), _OTHERS_PROMPT),
    ),
    WalkthroughStep(
        f"Abort {USER}'s calls to ratings with 500",
        "abort.yaml",
        _always("ratings 500", ratings, 1, USER),
        (_always("ratings 500", ratings, 20, USER), _OTHERS_PROMPT),
    ),
    WalkthroughStep(
        "Time out: with ratings slow again, give up on reviews after 0.5 s",
        "timeout.yaml",
        _always("reviews 504", reviews, 1, USER),
        (_always("reviews 504", reviews, 10, USER, at_once=10),),
    ),
    WalkthroughStep(
        "Break the circuit: details takes one request, and one more may wait",
        "circuit-breaker.yaml",
        _BURST,
        (_always("details 200", details, 20, at_once=1), _BURST),
    ),
)


class Measurement(NamedTuple):
    counts: Counter[str]
    median_seconds: float

    def __str__(self) -> str:
        return ", ".join(f"{name}: {count}" for name, count in sorted(self.counts.items()))


class Walkthrough:
    def __init__(self, url: str, folder: DemoFolder, timeout_seconds: float = 60) -> None:
        self._url = url
        self._folder = folder
        self._timeout_seconds = timeout_seconds

    async def run(self) -> None:
        for number, step in enumerate(STEPS, 1):
            print(f"\n{number}. {step.title}" + (f"  ({step.example})" if step.example else ""))
            await self.show(step)
        print(f"\nAll {len(STEPS)} steps showed what they should.")

    async def show(self, step: WalkthroughStep) -> None:
        await self.put_in_force(step)
        for trial in step.trials:
            seen = await self._measure(trial)
            pages = f"{trial.requests:>3} pages {trial.label}"
            print(f"   {pages:<24} {seen!s:<48} median {seen.median_seconds * 1000:>4.0f} ms")
            if not trial.accepts(seen.counts):
                raise CommandError(f"step failed: {step.title}: {_mismatch(trial, seen)}")

    async def put_in_force(self, step: WalkthroughStep) -> None:
        if step.example:
            self._folder.apply(step.example)
        deadline = time.monotonic() + self._timeout_seconds
        while not step.probe.accepts((seen := await self._measure(step.probe)).counts):
            if time.monotonic() > deadline:
                waited = f"after {self._timeout_seconds:g} s"
                raise CommandError(f"step failed: {step.title}: {waited}, {_mismatch(step.probe, seen)}")
            await asyncio.sleep(0.05)

    async def _measure(self, trial: Trial) -> Measurement:
        turns = asyncio.Semaphore(trial.at_once)

        async def load(session: aiohttp.ClientSession) -> tuple[str, float]:
            async with turns:
                started = time.monotonic()
                try:
                    async with session.get(f"{self._url}api/book", params={"lookup_ms": trial.lookup_ms}) as page:
                        outcome = trial.outcome(await page.json()) if page.ok else f"page {page.status}"
                except (aiohttp.ClientError, TimeoutError):
                    outcome = "no page"
                return outcome, time.monotonic() - started

        headers = {"Cookie": f"{COOKIE}={trial.user}"}
        async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(30)) as session:
            outcomes, seconds = zip(*await asyncio.gather(*(load(session) for _ in range(trial.requests))), strict=True)
        return Measurement(Counter(outcomes), statistics.median(seconds))


def _mismatch(trial: Trial, seen: Measurement) -> str:
    expected = ", ".join(
        f"{name}: {least}" + (f" to {most}" if most > least else "") for name, (least, most) in trial.expected.items()
    )
    return f"expected [{expected}] but measured [{seen}]"
