"""`meshctl check`: tests an installation."""

import argparse
import sys
from collections import Counter

from meshctl.arguments import add_cluster_flags
from meshctl.output.terminal import Style, Styler, printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    from meshctl.kube import KubeCluster
    from meshctl.tools.check.components import CheckStatus
    from meshctl.tools.check.suite import run_checks

    styled = Styler(sys.stdout)
    styles = {CheckStatus.OK: Style.GREEN, CheckStatus.WARNING: Style.YELLOW, CheckStatus.FAILURE: Style.RED}
    counts: Counter[CheckStatus] = Counter()
    for result in run_checks(KubeCluster(args.kubeconfig, args.context)):
        counts[result.status] += 1
        print(f"{styled(f'{result.status:6}', styles[result.status])}{printable(result.message)}", flush=True)
        if result.hint:
            print(f"      {styled('hint:', Style.BOLD)} {printable(result.hint)}", flush=True)
    print(
        f"\n{counts[CheckStatus.OK]} passed, {counts[CheckStatus.WARNING]} warned, {counts[CheckStatus.FAILURE]} failed"
    )
    return 1 if counts[CheckStatus.FAILURE] else 0
