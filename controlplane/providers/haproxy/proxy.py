"""One HAProxy. New servers go through its runtime socket, and new rules through a check and a reload."""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
from collections.abc import Callable
from pathlib import Path

from controlplane.providers.haproxy import programs
from controlplane.providers.haproxy.haproxy_config import CONFIG, JAIL, SOCKET, Worker, files, server_options
from controlplane.providers.haproxy.plan import Routing
from controlplane.providers.haproxy.programs import Daemon, ProgramError

log = logging.getLogger(__name__)

ANSWER_SECONDS = 5
LOAD_SECONDS = 20
DRAIN_SECONDS = 2
PID_FILE = "haproxy.pid"


class HaproxyProcess:
    """A running HAProxy. Each load has its own folder and socket, so no command reaches a worker that is leaving."""

    def __init__(self, folder: Path, address: str, worker: Worker, on_event: Callable[[], None]) -> None:
        self._folder, self._address, self._worker, self._on_event = folder, address, worker, on_event
        self._daemon: Daemon | None = None
        self._routing: Routing | None = None
        self._loads = self._current = 0
        self._disabled: set[tuple[str, str]] = set()

    @property
    def is_loaded(self) -> bool:
        return self._routing is not None

    async def check(self) -> None:
        """Raises if it has ended or hangs."""
        if self._daemon:
            self._daemon.check()
            await self._ask("show version")
            for backend, server in list(self._disabled):
                if "deleted" in await self._ask(f"del server {backend}/{server}"):  # Not while it has connections.
                    self._disabled.remove((backend, server))

    async def apply(self, routing: Routing) -> None:
        """If this raises, the rules that ran before still do."""
        if routing == self._routing:
            return
        if self._routing and routing.rules == self._routing.rules:
            try:
                await self._change_servers(self._routing, routing)
                return
            except ProgramError as failure:
                log.warning("reloading instead", extra={"address": self._address, "error": str(failure)})
        try:
            await self._load(routing)
        except ProgramError:
            if self._routing:  # Or the rules that stay would go on sending to pods that have gone.
                await self._change_servers(self._routing, _with_servers_of(self._routing, routing))
            raise

    async def stop(self) -> None:
        if self._daemon:
            await self._daemon.stop(signal.SIGUSR1, DRAIN_SECONDS)
        self._daemon = self._routing = None

    def _write(self, routing: Routing, load: int) -> Path:
        (folder := self._folder / str(load)).mkdir(exist_ok=True)
        for name, content in files(routing, self._address, folder.name, self._worker).items():
            (folder / name).write_bytes(content)
        return folder / CONFIG

    async def _load(self, routing: Routing) -> None:
        self._loads += 1
        (self._folder / JAIL).mkdir(exist_ok=True)
        try:
            config = self._write(routing, self._loads)
            await programs.run("haproxy", "-c", "-f", f"{self._loads}/{CONFIG}", folder=self._folder)
            (link := self._folder / "next").symlink_to(config.relative_to(self._folder))
            link.replace(self._folder / CONFIG)
            if self._daemon:
                self._daemon.send(signal.SIGUSR2)
            else:
                argv = ("haproxy", "-W", "-db", "-p", PID_FILE, "-f", CONFIG)
                self._daemon = await Daemon.start(*argv, folder=self._folder, on_event=self._on_event)
            await self._await_worker(self._daemon)
            self._current, self._routing, self._disabled = self._loads, routing, set()
        finally:
            for folder in self._folder.glob("[0-9]*"):
                if folder.name != str(self._current):
                    shutil.rmtree(folder)

    async def _await_worker(self, daemon: Daemon) -> None:
        """A reload that fails is not announced, so all that we see is that no new worker answers."""
        deadline = asyncio.get_running_loop().time() + LOAD_SECONDS
        while asyncio.get_running_loop().time() < deadline:
            daemon.check()
            with contextlib.suppress(ProgramError):
                await self._ask("show version", self._loads)
                return
            await asyncio.sleep(0.02)
        raise ProgramError(f"haproxy has not loaded the rules: {daemon.last_output}")

    async def _change_servers(self, old: Routing, new: Routing) -> None:
        """The new ones first, so that a backend is never empty in between."""
        options = {backend.name: server_options(backend) for backend in new.rules.backends}
        for backend, server in sorted({*new.servers} - {*old.servers}):
            if (backend, server) not in self._disabled:
                await self._order(f"add server {backend}/{server} {server}{options[backend]}", "New server registered.")
                self._disabled.add((backend, server))
            await self._order(f"enable server {backend}/{server}")
            self._disabled.remove((backend, server))
        for backend, server in {*old.servers} - {*new.servers}:
            await self._order(f"disable server {backend}/{server}")
            self._disabled.add((backend, server))
        self._write(new, self._current)  # For a reload that is not ours.
        self._routing = new

    async def _order(self, command: str, expected: str = "") -> None:
        if (answer := await self._ask(command)) != expected:
            raise ProgramError(f"haproxy answers `{command}` with: {answer}")

    async def _ask(self, command: str, load: int | None = None) -> str:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                reader, writer = await _connect(self._folder / str(load or self._current))
                with contextlib.closing(writer):
                    writer.write(f"{command}\n".encode())
                    return (await reader.read()).decode(errors="replace").strip()
        except OSError as error:
            raise ProgramError(f"haproxy does not answer: {str(error) or 'it hangs'}") from None


async def _connect(folder: Path) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """By way of a descriptor, for a socket's path may have only 107 bytes."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        return await asyncio.open_unix_connection(f"/proc/self/fd/{descriptor}/{SOCKET}")
    finally:
        os.close(descriptor)


def _with_servers_of(old: Routing, new: Routing) -> Routing:
    """The old rules, with new servers for the backends that both have."""
    shared = {backend.name for backend in old.rules.backends} & {backend.name for backend in new.rules.backends}
    kept = [server for server in old.servers if server[0] not in shared]
    return Routing(old.rules, (*kept, *(server for server in new.servers if server[0] in shared)))
