"""Measures meshctl under fleets of proxies, and istiod beside it if the variable ISTIOD names its binary."""

import argparse
import compileall
import ctypes
import itertools
import json
import os
import platform
import shutil
import subprocess
import time
import traceback
from datetime import UTC, datetime
from pathlib import Path

import uvloop

from benchmarks import command, tables
from benchmarks.cluster import ROOT, Failure, clear_logs, connected, private_api_server
from benchmarks.measure import Bench
from benchmarks.scenarios import SCENARIOS
from benchmarks.servers import ISTIOD, ISTIOD_TUNED
from controlplane import __version__

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, names = (
        parser.add_argument,
        ["table", *dict.fromkeys(scenario.name.partition("-")[0] for scenario in SCENARIOS)],
    )
    add("names", nargs="*", metavar="SCENARIO", help=f"{', '.join(names)} (default: all)")
    add("--scale", type=command.positive, default=1.0, help="multiplies the numbers of services and proxies")
    add("--changes", type=int, metavar="N", help="how many changes of each kind are timed")
    add("--pause", type=command.positive, default=0.5, metavar="SECONDS", help="after each change")
    add(
        "--quiet",
        type=command.positive,
        default=5.0,
        metavar="SECONDS",
        help="for how long a server must rest before changes",
    )
    add("--keep-status", action="store_true", help="leave the statuses of earlier scenarios: quicker, but unfair")
    options = command.parse(parser, "bench")
    if unknown := [word for word in options.names if not any(scenario.is_named(word) for scenario in SCENARIOS)]:
        parser.error(f"there is no scenario {unknown[0]}; choose from {', '.join(names)}")
    if options.scale > 10 or (options.changes is not None and options.changes < 1):
        parser.error("--scale must be at most 10, and --changes at least 1")
    flags = {name: getattr(options, name) for name in ("scale", "changes", "pause", "quiet", "keep_status")}
    options.unusual_flags = [
        f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value != parser.get_default(name)
    ]
    options.istiod = os.environ.get("ISTIOD")
    if options.istiod:
        if not (found := shutil.which(options.istiod)):
            parser.error(f"ISTIOD is {options.istiod}, which is not a program")
        options.istiod = Path(found).absolute()
    return options


def busy_cores(seconds=0.5):
    def idle():
        return sum(map(int, Path("/proc/stat").read_text().split()[4:6])) / os.sysconf("SC_CLK_TCK")

    before = idle()
    time.sleep(seconds)
    return max(0.0, os.cpu_count() - (idle() - before) / seconds)


def describe_run(options):
    def version(*argv):
        return subprocess.run(argv, capture_output=True, text=True, check=False).stdout.strip()

    others = [f"Envoy {version('envoy', '--version').split('/')[1]}"] if shutil.which("envoy") else []
    if options.istiod and (found := version(options.istiod, "version", "--short").rpartition(" ")[2]) != "unknown":
        others.append(f"istiod {found}")
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "cpu": models[0].partition(":")[2].strip() if models else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "busy_cores_before": round(busy_cores(), 2),
        "python": platform.python_version(),
        "meshctl": __version__,
        "kubernetes": version("kube-apiserver", "--version").rpartition(" ")[2],
        "others": others,
        "unusual_flags": options.unusual_flags,
    }


async def run_scenario(bench, scenario):
    options, size = bench.options, scenario.size.scaled(bench.options.scale)
    result = {**size._asdict(), "servers": {}, "errors": {}}
    peers = (ISTIOD, ISTIOD_TUNED) if options.istiod and scenario.beside_istiod else ()
    for name in (*peers, *scenario.servers):
        started = time.monotonic()
        try:
            result["servers"][name] = figures = await scenario.measure(bench, name, size)
            outcome = " ".join(f"{key}={value:.5g}" for key, value in figures.items() if isinstance(value, int | float))
        except Exception as error:  # The other scenarios are still worth having.
            outcome = result["errors"][name] = (
                f"failed: {error}" if isinstance(error, Failure) else traceback.format_exc()
            )
        print(f"{scenario.name}, {name} ({time.monotonic() - started:.0f} s): {outcome}\n", flush=True)
    return result


async def run_together(api, scenarios, options, run, results):
    async with connected(api, options.output) as cluster:
        bench = Bench(cluster, options)
        for scenario in scenarios:
            results[scenario.name] = await run_scenario(bench, scenario)
            (options.output / "results.json").write_text(json.dumps({"run": run, "results": results}, indent=1))


def run_all(options, run):
    chosen = [scenario for scenario in SCENARIOS if not options.names or any(map(scenario.is_named, options.names))]
    results = {}
    clear_logs(options.output)
    for _, scenarios in itertools.groupby(chosen, lambda scenario: scenario.has_own_cluster and scenario.name):
        with private_api_server() as api:
            uvloop.run(run_together(api, scenarios, options, run, results))
    return results


def main():
    options = parse_options()
    run = describe_run(options)
    for package in ("controlplane", "meshctl"):  # As pip does when it installs them.
        compileall.compile_dir(ROOT / package, quiet=1)
    # Or glibc returns the proxies' large buffers to the kernel, and page faults are most of their cost.
    for parameter in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(parameter, 2**25)
    results = run_all(options, run)
    print(*map(tables.markdown, tables.sections(results)), sep="\n")
    failed = [f"{scenario} ({name})" for scenario, result in results.items() for name in result["errors"]]
    print(f"The results and logs are in {options.output}.")
    if failed:
        raise Failure(f"could not measure {', '.join(failed)}")


if __name__ == "__main__":
    command.run(main)
