"""One compiled state of the mesh, and the document that the page is sent for it."""

import threading

from meshctl import kube
from meshctl.inputs.flags import Inputs
from meshctl.inputs.loading import World
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.synthetic_pods import is_stand_in
from meshctl.tools.analyze import analyze, as_document
from meshctl.tools.dashboard.graph import nodes_of
from meshctl.tools.dashboard.places import Resident, residents


class Picture:
    """The mesh compiles more as it is asked, so whoever asks holds the `lock`."""

    def __init__(self, world: World, inputs: Inputs) -> None:
        def runs_proxy(resident: Resident) -> bool:
            """A pod that only files describe does not run, unless the files are all there is, as in the demo."""
            pod = resident.pod
            exists = pod.key in world.cluster.objects if inputs.uses_cluster else not is_stand_in(pod.addresses[0])
            return exists and resident.proxy is not None

        self.lock = threading.Lock()
        self.mesh = CompiledMesh(world)
        self.residents = residents(self.mesh)
        self.nodes = nodes_of(self.mesh, self.residents)
        running = filter(runs_proxy, self.residents)
        self.proxies = {kube.Pod(each.pod.key.name, each.pod.key.namespace): each.place for each in running}
        # Unlike `analyze --live`, the page shows what was wrong in the cluster already.
        self.document = as_document(analyze(world, inputs._replace(is_live=False, namespace=None))) | {
            "nodes": [node.as_document(self.mesh) for _, node in sorted(self.nodes.items())],
            "pods": [
                {"pod": pod_name(each.pod), "namespace": each.pod.key.namespace, "runs_proxy": runs_proxy(each)}
                for each in self.residents
            ],
        }
