"""One compiled state of the mesh, and the document that the page is sent for it."""

import threading

from meshctl import kube
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import LoadedInputs
from meshctl.inputs.mesh import CompiledMesh, pod_name
from meshctl.inputs.synthetic_pods import is_synthetic
from meshctl.tools.analyze import analyze, as_document
from meshctl.tools.dashboard.graph import nodes_of
from meshctl.tools.dashboard.places import GraphPod, graph_pods


class MeshView:
    """The mesh compiles more as it is asked, so whoever asks holds the `lock`."""

    def __init__(self, inputs: LoadedInputs, options: InputOptions) -> None:
        def runs_proxy(graph_pod: GraphPod) -> bool:
            """Whether its proxy runs. A pod that only files describe does not, unless they are all, as in the demo."""
            pod = graph_pod.pod
            exists = pod.key in inputs.cluster.objects if options.uses_cluster else not is_synthetic(pod.addresses[0])
            return exists and graph_pod.proxy is not None

        self.lock = threading.Lock()
        self.mesh = CompiledMesh(inputs)
        self.pods = graph_pods(self.mesh)
        self.nodes = nodes_of(self.mesh, self.pods)
        running = filter(runs_proxy, self.pods)
        self.proxies = {kube.PodRef(own.pod.key.name, own.pod.key.namespace): own.place for own in running}
        # Unlike `analyze --live`, the page shows what was wrong in the cluster already.
        self.document = as_document(analyze(inputs, options._replace(is_live=False, namespace=None))) | {
            "nodes": [node.as_document(self.mesh) for _, node in sorted(self.nodes.items())],
            "pods": [
                {"pod": pod_name(own.pod), "namespace": own.pod.key.namespace, "runs_proxy": runs_proxy(own)}
                for own in self.pods
            ],
        }
