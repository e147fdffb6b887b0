"""What the benchmark's and the soak test's command lines share."""

import argparse
import math
import shlex
import signal
import sys
from pathlib import Path

from benchmarks.cluster import ROOT, Failure
from meshctl.errors import CommandError
from tests.support.control_plane import MESHCTL


def positive(text):
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def parse(parser, name):
    add = parser.add_argument
    add("--output", type=Path, default=ROOT / "dist" / name, metavar="FOLDER", help=f"default: dist/{name}")
    add("--meshctl", type=shlex.split, default=MESHCTL, metavar="COMMAND", help="runs meshctl, as under a profiler")
    options = parser.parse_args()
    options.output = options.output.absolute()
    return options


def run(main):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (Failure, CommandError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
