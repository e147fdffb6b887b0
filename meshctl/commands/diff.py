"""`meshctl diff`: what applying some files would do to the mesh."""

import argparse
from typing import TYPE_CHECKING

from meshctl.arguments import add_filename_flag
from meshctl.errors import CommandError
from meshctl.inputs import flags
from meshctl.output.terminal import print_result

if TYPE_CHECKING:
    from meshctl.inputs.loading import LoadedInputs


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = "what would be applied: a YAML or JSON file, a folder, or -; may be repeated"
    add_filename_flag(parser, "PATH", summary, required=True)
    add(
        "--base",
        action="append",
        default=[],
        metavar="PATH",
        help="files that hold the mesh as it is now; may be repeated (default: the running demo, or else the cluster)",
    )
    add("--prune", action="store_true", help="the files replace the base: what they lack is deleted")
    flags.add_input_flags(parser, "of objects in files that name none", takes_complete=False)
    add("-o", "--output", choices=["text", "json", "yaml"], default="text")
    parser.epilog = "Exits with 0 if there are no differences, 1 if there are, and 2 for an error."
    parser.set_defaults(error_status=2)


def run(args: argparse.Namespace) -> int:
    from meshctl.tools.diff import result
    from meshctl.tools.diff.comparison import compare

    diff = compare(*_both_inputs(args))
    print_result(diff, args.output, result.text_lines, result.as_document)
    return int(diff.has_differences)


def _both_inputs(args: argparse.Namespace) -> tuple["LoadedInputs", "LoadedInputs"]:
    from meshctl.tools.diff.comparison import over_cluster, over_files

    if args.base and (args.live or args.kubeconfig or args.context):
        raise CommandError(
            "--base takes the place of the cluster, so it cannot go with --live, --kubeconfig or --context"
        )
    if "-" in args.base and "-" in args.paths:
        raise CommandError("standard input can be read only once: give --base or -f a path")
    args.live = not args.base
    options = flags.input_options(args)
    if args.base:
        return over_files(options, tuple(args.base), args.prune)
    if demo := flags.demo_paths(options):
        return over_files(options, demo, args.prune, has_ages=False)
    if args.prune:
        raise CommandError("--prune needs --base: a cluster holds much that no files do, such as its pods")
    return over_cluster(options)
