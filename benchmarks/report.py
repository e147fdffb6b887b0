"""Writes a run's figures into docs/operations/performance.md, and draws docs/operations/performance.svg."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import plot, tables
from benchmarks.cluster import ROOT

BEGIN, END = "<!-- figures: begin -->", "<!-- figures: end -->"


def _provenance(run):
    hardware = f"{run['cores']} cores ({run['cpu']}) with {run['memory_gib']} GiB"
    versions = f"meshctl {run['meshctl']} on Python {run['python']}, Kubernetes {run['kubernetes']}"
    lines = [
        f"Measured on {run['date']}, on {hardware}.",
        versions + "".join(f", {version}" for version in run["others"]) + ".",
    ]
    if run["unusual_flags"]:
        lines.append(f"**The run had unusual flags: `{' '.join(run['unusual_flags'])}`.**")
    if run["busy_cores_before"] > 0.5:
        lines.append(f"**Other work kept {run['busy_cores_before']:.1f} cores busy as the run began.**")
    return "\n".join(lines) + "\n"


def write(files, page):
    saved = [json.loads(file.read_text()) for file in files]
    results = {name: result for run in saved for name, result in run["results"].items()}
    before, begin, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise ValueError(f"{page} lacks the lines {BEGIN} and {END}")
    picture = page.with_suffix(".svg")
    parts = [*dict.fromkeys(_provenance(run["run"]) for run in saved), f"![meshctl beside istiod]({picture.name})\n"]
    parts += map(tables.markdown, tables.sections(results))
    picture.write_text(plot.svg(results))
    page.write_text("\n".join([before + BEGIN + "\n", *parts, END + after]))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    default = [ROOT / "dist/bench/results.json"]
    parser.add_argument("files", nargs="*", type=Path, default=default, help="for each scenario, the last one counts")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/operations/performance.md")
    options = parser.parse_args()
    try:
        write(options.files, options.page)
    except (OSError, ValueError) as error:
        sys.exit(f"report: {error}")
    except (KeyError, TypeError) as error:
        sys.exit(f"report: these are not the results of this benchmark ({error!r})")


if __name__ == "__main__":
    main()
