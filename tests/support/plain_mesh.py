"""Real Envoys fed by a plain `meshctl serve --kubeconfig`, on a real API server."""

from tests.support.api_server import ApiServer
from tests.support.components import eventually
from tests.support.mesh import Mesh
from tests.support.objects import manifest, port, service
from tests.support.secure_mesh import MANIFESTS

URL = "http://reviews:9080/"
BOTH = {"reviews-v1", "reviews-v2"}


class PlainMesh(Mesh):
    """The control plane starts before any CRD exists, and its own namespace never does."""

    def start(self):
        self.api = ApiServer(self.network.hub, self.folder)
        self.api.run_endpoint_slice_controller()
        self.add("client", 11, {"app": "client"})
        self.add("reviews-v1", 21, {"app": "reviews", "version": "v1"})
        self.add("reviews-v2", 22, {"app": "reviews", "version": "v2"})
        self.add("gateway", 61, {"istio": "ingressgateway"}, proxy="gateway")
        ports = [port("http", 9080), port("http-web", 80, "web"), port("tcp", 9000)]
        reviews = service("reviews", "10.96.0.20", ports)
        self.learn_addresses([reviews])
        self.api.apply(
            manifest("v1", "Namespace", "book", None),
            manifest("v1", "Node", "node-a", None, labels={"topology.kubernetes.io/region": "north"}),
            reviews,
            *(workload.manifest() for workload in self.workloads.values()),
        )
        self.serve("--kubeconfig", self.api.kubeconfig)
        eventually(lambda: self["client"].pods_answering(URL) == BOTH)
        self.api.install_crds(MANIFESTS)

    def reset(self):
        self.api.kubectl("delete", "-n", "book", "vs,dr,gw", "--all")
        eventually(lambda: self["client"].pods_answering(URL, count=20) == BOTH)
