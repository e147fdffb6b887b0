"""How long the commands that compile the mesh take to answer, from launching the process to its exit."""

import asyncio
import shutil
import statistics
import time

import yaml

from benchmarks import world
from benchmarks.cluster import ROOT, Failure
from tests.support import objects

COLUMNS = {
    "trace": "`trace`",
    "diff": "`diff` of a route",
    "diff_policy": "of a namespace's policy",
    "diff_mesh_policy": "of the mesh's policy",
    "test": "`test`",
    "analyze": "`analyze`",
}
DEMO = ROOT / "meshctl/demo/files"
DEMO_RUNS = 3  # A command on the large mesh takes seconds, and one run tells enough.


def _write(path, *manifests):
    path.write_text(yaml.dump_all(manifests, Dumper=yaml.CSafeDumper))
    return path


def _routing_test(caller, url):
    case = {"name": "to v1", "from": caller, "request": {"url": url}, "expect": {"subset": "v1"}}
    return objects.manifest("meshctl.io/v1", "RoutingTest", "bench", None, spec={"cases": [case]})


def _arguments(folder, caller, url, change, paths=(), cluster=()):
    """For each column its command, and the exit code and a text by which to know that it did its work."""
    files = [f"--filename={path}" for path in paths]
    tests = _write(folder / "tests.yaml", _routing_test(caller, url))
    live = ["--live", *cluster] if cluster else []
    policy = _write(folder / "policy.yaml", objects.security("AuthorizationPolicy", "closed", caller.partition(".")[2]))
    mesh_policy = _write(folder / "mesh-policy.yaml", objects.security("AuthorizationPolicy", "closed", "istio-system"))
    base = [*(f"--base={path}" for path in paths), *cluster]
    return {
        "trace": (["trace", "--from", caller, url, *files, *cluster], 0, "Reaches"),
        "diff": (["diff", "-f", change, *base], 1, "v1 100% -> v1 50%"),
        "diff_policy": (["diff", "-f", policy, *base], 1, "allowed -> denied"),
        "diff_mesh_policy": (["diff", "-f", mesh_policy, *base], 1, "allowed -> denied"),
        "test": (["test", "-f", tests, *files, *live], 0, "1 passed"),
        "analyze": (["analyze", *paths, *cluster], 0, "No problems"),
    }


async def _seconds(bench, runs, arguments, status, text):
    argv, times = [*bench.options.meshctl, *map(str, arguments)], []
    for _ in range(bench.options.changes or runs):
        started = time.perf_counter()
        process = await asyncio.create_subprocess_exec(
            *argv, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
        output = (await process.communicate())[0].decode()
        times.append(time.perf_counter() - started)
        if process.returncode != status or text not in output:
            raise Failure(f"{' '.join(argv)} exited with {process.returncode} and said: {output[-1000:]}")
    return statistics.median(times)


async def measure(bench, _name, size):
    folder, figures = bench.cluster.api.folder / "commands", {}
    folder.mkdir(exist_ok=True)

    async def time_all(source, *question, runs=1, **inputs):
        for column, run in _arguments(folder, *question, **inputs).items():
            figures[f"{source}_{column}_s"] = await _seconds(bench, runs, *run)

    demo = [DEMO / "workloads.yaml", DEMO / "rules", DEMO / "examples/all-to-v1.yaml"]
    question = "productpage-v1.book", "http://reviews:9080/", DEMO / "examples/half-and-half.yaml"
    await time_all("demo", *question, runs=DEMO_RUNS, paths=demo)

    # The changed Service is in the namespace that every proxy imports.
    shift = world.rule(0)
    shift["spec"]["http"][1] = {"route": [objects.to("s0", subset, weight=50) for subset in ("v1", "v2")]}
    caller = world.pod(size.services - 1, 1)
    question = f"{caller.name}.{caller.namespace}", f"http://s0.n0:{world.PORT}/", _write(folder / "shift.yaml", shift)
    mesh = [manifest for service in range(size.services) for manifest in world.objects_of(service)]
    wide = [_write(folder / "mesh.yaml", *(manifest for manifest in mesh if manifest["kind"] != "EndpointSlice"))]
    for shape, paths in (("wide", wide), ("scoped", [*wide, _write(folder / "scope.yaml", world.SCOPE)])):
        await time_all(f"{shape}_files", *question, paths=paths)
        await bench.world.prepare(size.services, scoped=shape == "scoped", mutual_tls=True, keep_status=True)
        await time_all(f"{shape}_cluster", *question, cluster=[f"--kubeconfig={bench.cluster.api.kubeconfig}"])
    shutil.rmtree(folder)
    return figures
