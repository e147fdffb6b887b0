"""The CPU that the injected init container costs a pod."""

import contextlib
import resource
import statistics

from benchmarks import world
from controlplane.injection import Template, inject
from controlplane.ports import XDS_TLS
from meshctl.demo.sandbox import Namespace
from tests.support.kubelet_arguments import expanded_arguments

RUNS = 5


def _children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


async def measure(bench, _name, _size):
    pod, template = world.pod(0, 1), Template("meshctl", "envoy", f"meshctl.{world.SYSTEM}.svc:{XDS_TLS}")
    written = {"metadata": {"labels": pod.labels}, "spec": {"containers": [{"name": "app"}]}}
    container = inject(written, template, workload=pod.account).pod["spec"]["initContainers"][0]
    (volume := bench.cluster.api.folder / "init").mkdir(exist_ok=True)
    variables = {each["name"]: each.get("value") for each in container["env"]}
    variables |= {"POD_NAME": pod.name, "POD_NAMESPACE": pod.namespace, "POD_IPS": pod.address}
    argv = ["env", *map("=".join, variables.items()), *bench.options.meshctl]
    argv += expanded_arguments(container, None, **variables)
    argv = [word.replace(container["volumeMounts"][0]["mountPath"], str(volume)) for word in argv]
    costs = []
    for _ in range(bench.options.changes or RUNS):
        with contextlib.closing(Namespace()) as network:
            before = _children_cpu_seconds()
            network.run(*argv)
            costs.append((_children_cpu_seconds() - before) * 1000)
    return {"cpu_ms": statistics.median(costs), "cpu_samples_ms": costs}
