"""`meshctl wait`: blocks until objects' `Programmed` conditions hold for their current generations."""

import argparse
import sys
import time
from typing import TYPE_CHECKING

from meshctl.arguments import add_cluster_flags, duration_seconds, namespace_name
from meshctl.errors import CommandError
from meshctl.output.terminal import Style, Styler, counted, printable, tell

if TYPE_CHECKING:
    from meshctl.kube import KubeCluster
    from meshctl.tools.wait import WaitTarget

FAILED, TIMED_OUT = 1, 3
POLL_SECONDS = 0.2
# An edit to another object, made just before, may be about to end a rejection, or to start a pod with a proxy.
REJECTION_SECONDS = 2.0


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("objects", nargs="*", metavar="OBJECT", help="KIND/NAME... or KIND NAME..., such as vs/reviews")
    add(
        "-f",
        "--filename",
        action="append",
        default=[],
        metavar="FILE",
        help="wait for the Istio objects in this file or folder; - is standard input; repeatable",
    )
    add("-n", "--namespace", type=namespace_name, help="default: the kubeconfig context's")
    add("--timeout", type=duration_seconds, default=60, metavar="DURATION", help="0 looks once (default: 60s)")
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    from meshctl.kube import KubeCluster
    from meshctl.tools.wait import from_arguments, from_files

    if not (args.objects or args.filename):
        raise CommandError("name what to wait for, such as vs/reviews or -f rules.yaml")
    named = from_arguments(args.objects, args.namespace or "")
    named += from_files(args.filename, args.namespace or "") if args.filename else []
    if not named:
        raise CommandError("the files hold no Istio objects")
    cluster = KubeCluster(args.kubeconfig, args.context)
    cluster.get("/version", "the server's version")  # Elsewhere, a 404 is taken for a kind that is not installed.
    placed = (target._replace(namespace=target.namespace or cluster.default_namespace) for target in named)
    return _wait(cluster, list(dict.fromkeys(placed)), args.timeout)


def _explain(heading: str, details: list[str]) -> None:
    print(
        Styler(sys.stderr)(heading, Style.BOLD),
        *(f"  {printable(line)}" for line in details),
        sep="\n",
        file=sys.stderr,
    )


def _wait(cluster: "KubeCluster", targets: "list[WaitTarget]", timeout: int) -> int:
    from meshctl.tools.wait import RolloutState, rollout_status

    started, waiting = time.monotonic(), targets
    while waiting:
        elapsed = time.monotonic() - started
        statuses = {target: rollout_status(cluster, target) for target in waiting}
        for target, (state, details) in statuses.items():
            if state is RolloutState.LIVE:
                print(f"{target} is", Styler(sys.stdout)("live", Style.GREEN), flush=True)
                for line in details:
                    tell("warning", f"{target}: {line}")
        waiting = [target for target in waiting if statuses[target].state is not RolloutState.LIVE]
        final = {RolloutState.NOT_ACCEPTED}
        if elapsed >= min(REJECTION_SECONDS, timeout):
            final |= {RolloutState.REJECTED, RolloutState.NOT_ENFORCED}
        failed = [target for target in waiting if statuses[target].state in final]
        if failed or (waiting and elapsed >= timeout):
            for target in failed or waiting:
                state, details = statuses[target]
                _explain(f"{target} is {state.name.lower().replace('_', ' ')}", details)
            count = f"{len(failed or waiting)} of {counted(len(targets), 'object')}"
            tell("error", f"{count} " + ("cannot become live" if failed else f"not live after {timeout} s"))
            return FAILED if failed else TIMED_OUT
        time.sleep(POLL_SECONDS if waiting else 0)
    return 0
