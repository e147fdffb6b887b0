"""Makes the database agree with the newest plan, whenever either changes."""

import contextlib
import os
import sys
import threading
import time

import msgspec

from controlplane.model.ovn import OvnOutcome, OvnPlan
from controlplane.providers.ovn.northbound.connection import NorthboundConnection, NorthboundError
from controlplane.providers.ovn.northbound.reconciling import Reconciliation

RETRY_SECONDS = 1.0
PAUSE_SECONDS = 0.05


class Parent:
    """The pipes to the server. `wakeup` becomes readable when `plan` changes."""

    def __init__(self) -> None:
        self.wakeup, self._wakeup_writer = os.pipe()
        for end in (self.wakeup, self._wakeup_writer):
            os.set_blocking(end, False)
        self._input = os.fdopen(os.dup(0), "rb")  # Python cannot exit while a thread reads sys.stdin.
        self.plan = msgspec.json.decode(self._input.readline(), type=OvnPlan)
        self._said: OvnOutcome | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            for line in self._input:
                self.plan = msgspec.json.decode(line, type=OvnPlan)
                with contextlib.suppress(BlockingIOError):
                    os.write(self._wakeup_writer, b".")
        finally:
            os._exit(0)  # An orphan would go on writing an old plan.

    def say(self, outcome: OvnOutcome) -> None:
        if outcome != self._said:
            self._said = outcome
            sys.stdout.buffer.write(msgspec.json.encode(outcome) + b"\n")
            sys.stdout.buffer.flush()


def _access(plan: OvnPlan) -> object:
    return plan.settings.northbound, plan.settings.owner, plan.credentials


def _follow(parent: Parent) -> None:
    first, done = parent.plan, None
    with contextlib.closing(NorthboundConnection(first.settings, first.credentials)) as database:
        while _access(plan := parent.plan) == _access(first) and not database.is_outdated:
            if database.is_current and done != (seen := (plan, database.idl.change_seqno)):
                work = Reconciliation(database.idl, plan)
                outcome = work.run()
                if database.commit(work.transaction):
                    done = seen
                    parent.say(outcome)
                time.sleep(PAUSE_SECONDS)
            else:
                database.wait(parent.wakeup)
                with contextlib.suppress(BlockingIOError):
                    os.read(parent.wakeup, 4096)
            database.receive()


def main() -> None:
    parent = Parent()
    while True:
        try:
            _follow(parent)
        except NorthboundError as failure:
            parent.say(OvnOutcome((failure.problem,), dict.fromkeys(parent.plan.services, ())))
            time.sleep(RETRY_SECONDS)


main()
