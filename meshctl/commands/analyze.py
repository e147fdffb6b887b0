"""`meshctl analyze`: what the control plane would say of some config, before or after it is applied."""

import argparse

from meshctl.arguments import add_all_namespaces_flag, add_filename_flag
from meshctl.inputs import flags
from meshctl.output.terminal import print_result

_SEVERITIES = ("error", "warning", "info")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("arguments", nargs="*", metavar="PATH", help="YAML or JSON files and folders, or - (default: the cluster)")
    add_filename_flag(parser, "PATH", "the same, as a flag")
    flags.add_input_flags(parser, "of objects in files that name none; for a cluster alone, the one to report on")
    add_all_namespaces_flag(parser, "report on every namespace of the cluster")
    add("-o", "--output", choices=["text", "json", "yaml"], default="text")
    add(
        "--fail-on",
        choices=[*_SEVERITIES, "never"],
        default="warning",
        help="the least severity that makes the exit code 1 (default: %(default)s)",
    )
    parser.set_defaults(error_status=2)
    parser.epilog = "Exits with 0 if all is well, 1 for findings, and 2 if the input cannot be read."


def run(args: argparse.Namespace) -> int:
    from controlplane.config.keys import NODE
    from controlplane.config.kinds import KINDS, SERVICE_ACCOUNTS
    from meshctl.inputs.loading import load
    from meshctl.kube import KubeCluster
    from meshctl.tools.analyze import analyze, as_document, text_lines
    from meshctl.tools.analyze.migration import read_unwatched

    args.paths = [*args.paths, *args.arguments]
    if args.all_namespaces and not args.paths:
        args.namespace = None
    # Two workloads of one name are most often a base and its overlay, and a rule may be meant for either.
    options = flags.input_options(args)._replace(keeps_namesakes=True, replaces_istio=True)
    inputs, unwatched = load(options, [kind for kind in (*KINDS, SERVICE_ACCOUNTS) if kind.group_kind != NODE]), {}
    if not options.paths:
        unwatched = read_unwatched(KubeCluster(options.kubeconfig, options.context), inputs.cluster, inputs.namespace)
    result = analyze(inputs, options, unwatched)
    print_result(result, args.output, text_lines, as_document)
    failing = () if args.fail_on == "never" else _SEVERITIES[: _SEVERITIES.index(args.fail_on) + 1]
    return int(any(finding.diagnostic.code.severity in failing for finding in result.findings))
