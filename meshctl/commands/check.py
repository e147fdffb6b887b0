import argparse
import sys
from collections import Counter

from meshctl.install.flags import add_cluster_flags
from meshctl.output.terminal import Painter, Style, printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    from meshctl.install.checks.findings import Verdict
    from meshctl.install.checks.suite import findings
    from meshctl.kube import Cluster

    paint = Painter(sys.stdout)
    styles = {Verdict.OK: Style.GREEN, Verdict.WARNING: Style.YELLOW, Verdict.FAILURE: Style.RED}
    counts: Counter[Verdict] = Counter()
    for finding in findings(Cluster(args.kubeconfig, args.context)):
        counts[finding.verdict] += 1
        print(f"{paint(f'{finding.verdict:6}', styles[finding.verdict])}{printable(finding.message)}", flush=True)
        if finding.hint:
            print(f"      {paint('hint:', Style.BOLD)} {printable(finding.hint)}", flush=True)
    print(f"\n{counts[Verdict.OK]} passed, {counts[Verdict.WARNING]} warned, {counts[Verdict.FAILURE]} failed")
    return 1 if counts[Verdict.FAILURE] else 0
