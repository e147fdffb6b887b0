"""`meshctl wait`: polls objects until each is live or cannot be."""

import sys
import time

from meshctl.errors import CommandError
from meshctl.kube import KubeCluster
from meshctl.output.terminal import Style, Styler, counted, printable, tell
from meshctl.tools.wait import gateway_api, istio
from meshctl.tools.wait.rollout import RolloutState, RolloutStatus
from meshctl.tools.wait.targets import WaitTarget, read

FAILED, TIMED_OUT = 1, 3
POLL_SECONDS = 0.2
# An edit to another object, made just before, may be about to end a rejection, or to start a pod with a proxy.
REJECTION_SECONDS = 2.0

_DONE = (RolloutState.LIVE, RolloutState.NOT_OURS)


def rollout_status(cluster: KubeCluster, target: WaitTarget) -> RolloutStatus:
    if (resource := read(cluster, target)) is None:
        raise CommandError(f"there is no {target}")
    if target.kind.is_gateway_api:
        return gateway_api.rollout_status(cluster, target, resource)
    return istio.rollout_status(target, resource)


def wait(cluster: KubeCluster, targets: list[WaitTarget], timeout: int) -> int:
    """Reports on each target as it becomes live or cannot, and returns the exit status."""
    started, waiting, live = time.monotonic(), targets, 0
    while waiting:
        elapsed = time.monotonic() - started
        statuses = {target: rollout_status(cluster, target) for target in waiting}
        final = {
            target: status
            for target, status in statuses.items()
            if status.state is not RolloutState.PENDING
            and (elapsed >= min(REJECTION_SECONDS, timeout) or not status.may_change)
        }
        for target, status in final.items():
            if status.state is RolloutState.NOT_OURS:
                tell("note", f"{target} is another controller's")
            elif status.state is RolloutState.LIVE:
                live += 1
                print(f"{target} is", Styler(sys.stdout)("live", Style.GREEN), flush=True)
                for line in status.details:
                    tell("warning", f"{target}: {line}")
        failed = [target for target, status in final.items() if status.state not in _DONE]
        waiting = [target for target in waiting if target not in final]
        if failed or (waiting and elapsed >= timeout):
            for target in failed or waiting:
                _explain(target, statuses[target])
            count = f"{len(failed or waiting)} of {counted(len(targets), 'object')}"
            tell("error", f"{count} " + ("cannot become live" if failed else f"not live after {timeout} s"))
            return FAILED if failed else TIMED_OUT
        time.sleep(POLL_SECONDS if waiting else 0)
    if not live:
        raise CommandError("none of the objects is meshctl's")
    return 0


def _explain(target: WaitTarget, status: RolloutStatus) -> None:
    heading = Styler(sys.stderr)(f"{target} is {status.state.name.lower().replace('_', ' ')}", Style.BOLD)
    print(heading, *(f"  {printable(line)}" for line in status.details), sep="\n", file=sys.stderr)
