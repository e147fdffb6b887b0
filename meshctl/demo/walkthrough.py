"""Runs the steps against the URL that a browser would open, and prints what it measured."""

import asyncio
import statistics
import time
from collections import Counter
from typing import NamedTuple

import aiohttp

from meshctl.demo.bookshop.services import COOKIE
from meshctl.demo.folder import DemoFolder
from meshctl.demo.steps import STEPS, Trial, WalkthroughStep
from meshctl.errors import CommandError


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
