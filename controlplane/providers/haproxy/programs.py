"""Runs the programs that the agent needs, and logs what they say."""

import asyncio
import contextlib
import logging
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections import deque
from collections.abc import Callable
from pathlib import Path

log = logging.getLogger(__name__)

_RUN_SECONDS = 60


class ProgramError(Exception):
    """A program has failed. Its text is shown on the Ingress."""


def _gist(lines: list[str]) -> str:
    alerts = [line.partition(" : ")[2] for line in lines if line.startswith("[ALERT]")]
    return " ".join(" ".join(alerts[:2] or lines[-2:]).split())[:400]


async def _spawn(argv: tuple[str, ...], folder: Path | None, errors: int) -> Process:
    tethered = ("setpriv", "--pdeathsig", "KILL", *argv)
    return await asyncio.create_subprocess_exec(
        *tethered, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=errors, start_new_session=True
    )


async def run(*argv: str, folder: Path | None = None) -> bytes:
    process = await _spawn(argv, folder, PIPE)
    try:
        async with asyncio.timeout(_RUN_SECONDS):
            output, errors = await process.communicate()
    except TimeoutError:
        raise ProgramError(f"{argv[0]} has not finished in {_RUN_SECONDS} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise ProgramError(f"{argv[0]} refuses: {_gist(errors.decode(errors='replace').splitlines())}")
    return output


class Daemon:
    """A program and its children. `on_event` is called when the program says something, and when it ends."""

    def __init__(self, name: str, process: Process, address: str, on_event: Callable[[], None]) -> None:
        self._name, self._process, self._address, self._on_event = name, process, address, on_event
        self._output = deque[str](maxlen=20)
        self._reading = asyncio.create_task(self._read())
        self._ending = asyncio.create_task(process.wait())
        self._ending.add_done_callback(lambda _: on_event())

    @classmethod
    async def start(cls, *argv: str, folder: Path, on_event: Callable[[], None]) -> "Daemon":
        return cls(argv[0], await _spawn(argv, folder, STDOUT), folder.name, on_event)

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    @property
    def last_output(self) -> str:
        return _gist([*self._output])

    def check(self) -> None:
        if not self.is_running:
            raise ProgramError(f"{self._name} has ended with status {self._process.returncode}: {self.last_output}")

    async def await_output(self, text: str, seconds: float) -> None:
        """Gives up without complaint, for another version may put it differently."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.is_running and not any(text in line for line in self._output):
                    await asyncio.sleep(0.02)

    def send(self, number: signal.Signals) -> None:
        self._output.clear()
        with contextlib.suppress(ProcessLookupError):
            self._process.send_signal(number)

    async def stop(self, number: signal.Signals, seconds: float) -> None:
        """Asks with this signal, and then kills whatever is left."""
        if not self._reading.done():  # Every child holds the pipe, so until it closes the group's id is theirs.
            self.send(number)
            await asyncio.wait([self._reading], timeout=seconds)
        if not self._reading.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        await asyncio.wait([self._ending])

    async def _read(self) -> None:
        assert self._process.stdout
        async for line in self._process.stdout:
            self._output.append(text := line.decode(errors="replace").strip())
            log.info(text, extra={"program": self._name, "address": self._address})
            self._on_event()
