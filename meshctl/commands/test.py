"""`meshctl test`: checks that requests go where RoutingTests say that they should."""

import argparse
from functools import partial
from pathlib import Path

from meshctl.arguments import add_filename_flag
from meshctl.errors import CommandError
from meshctl.inputs import flags
from meshctl.output.terminal import print_result


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("arguments", nargs="*", metavar="PATH", help="files and folders that hold the tests, rules and workloads, or -")
    add_filename_flag(parser, "PATH", "the same, as a flag")
    flags.add_input_flags(parser, "of tests and objects that name none", takes_complete=False)
    add("-v", "--verbose", action="store_true", help="print the trace of a case that passes, too")
    add("-o", "--output", choices=["text", "json", "yaml"], default="text")
    add("--junit", type=Path, metavar="FILE", help="also write the results to this file as JUnit XML")
    parser.set_defaults(error_status=2)
    parser.epilog = "Exits with 0 if every case passes, 1 if one fails, and 2 if the input is wrong or holds no test."


def run(args: argparse.Namespace) -> int:
    from meshctl.inputs.loading import load
    from meshctl.tools.test import output
    from meshctl.tools.test.cases import with_test_files
    from meshctl.tools.test.runner import CaseStatus, run_tests

    args.paths = with_test_files([*args.paths, *args.arguments])
    if not args.paths:
        raise CommandError("name the files or folders that hold the tests, such as: meshctl test rules/")
    result = run_tests(load(flags.mesh_options(args)))
    if args.junit:
        try:
            args.junit.write_bytes(output.as_junit(result))
        except OSError as error:
            raise CommandError(f"cannot write {args.junit}: {error.strerror}") from None
    print_result(result, args.output, partial(output.text_lines, is_verbose=args.verbose), output.as_document)
    return 2 if result.problems else int(result.count(CaseStatus.FAILED) > 0)
