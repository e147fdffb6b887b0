"""Real Envoys that prove who they are to `meshctl serve --xds-tls`, with tokens from a real API server."""

import asyncio
import contextlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from meshctl.addresses import HostPort
from meshctl.demo import sandbox
from meshctl.demo.sandbox import HUB_V4
from tests.support import ROOT
from tests.support.api_server import ApiServer
from tests.support.components import eventually
from tests.support.control_plane import ControlPlane
from tests.support.mesh import XDS, Mesh
from tests.support.objects import manifest, port, service

XDS_TLS = f"{HUB_V4}:15012"
MANIFESTS = ROOT / "manifests"
SIDECAR = {"meshctl.io/proxy": "sidecar"}


class SecureMesh(Mesh):
    """Each pod has a service account of its own name. `shop` speaks state-of-the-world xDS, and the rest delta."""

    def start(self):
        self.add("client", 11, {"app": "client", **SIDECAR})
        self.add("reviews-v1", 21, {"app": "reviews", "version": "v1", **SIDECAR})
        self.add("shop", 41, {"app": "shop", **SIDECAR}, namespace="other")
        self.add("legacy", 51, {"app": "legacy"}, proxy=None)
        edge = {"istio": "ingressgateway", "meshctl.io/proxy": "gateway"}
        self.add("gateway", 61, edge, namespace="istio-system", proxy="gateway")
        ports = [port("http", 9080), port("tcp", 9000), port("tls", 8443), port("unnamed", 8080), port("grpc", 7070)]
        services = [service("reviews", "10.96.0.20", ports), service("legacy", "10.96.0.50")]
        self.start_with(services, sotw=["shop"])
        eventually(
            lambda: self["client"].get("http://reviews:9080/").pod and self["client"].get("http://legacy:9080/").pod
        )

    def start_with(self, objects, sotw):
        """Start everything, for the pods that have been added."""
        self.api = ApiServer(self.network.hub, self.folder)
        self.api.install_crds(MANIFESTS)
        self.api.run_endpoint_slice_controller()
        self._applied, self._sotw = [], sotw
        self.learn_addresses(objects)
        namespaces = [manifest("v1", "Namespace", name, None) for name in ("book", "other", "istio-system")]
        pods = [self.pod(workload) for workload in self.workloads.values()]
        accounts = [manifest("v1", "ServiceAccount", each.name, each.namespace) for each in self.workloads.values()]
        self.api.apply(*namespaces, manifest("v1", "Node", "node-a", None), *accounts, *pods, *objects)

        self.control_plane = self.start_control_plane()
        self.control_plane.wait_until_ready()
        (self.folder / "trust").mkdir()
        self.mount_roots()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(self._start_envoy, self.proxies))
        for workload in self.proxies:
            workload.wait_until_ready()

    @contextlib.contextmanager
    def for_one_test(self):
        """Deletes what the test applied, and fails it if a proxy rejected an update or the control plane raised."""
        earlier = len(self.control_plane.events())
        yield
        self.reset()
        events = self.control_plane.events()[earlier:]
        faults = [event for event in events if event["message"] == "a proxy rejected an update" or "traceback" in event]
        assert faults == [], faults

    def start_control_plane(self):
        flags = ["--kubeconfig", self.api.kubeconfig, "--xds-tls", XDS_TLS, "--certificate-lifetime", "20s"]
        return ControlPlane(self.network.hub, self.folder, XDS, *flags)

    def pod(self, workload):
        result = workload.manifest()
        result["spec"]["serviceAccountName"] = workload.name
        return result

    def token(self, workload, audience="meshctl", bound=True):
        binding = ["--bound-object-kind=Pod", f"--bound-object-name={workload.name}"] if bound else []
        flags = ["-n", workload.namespace, f"--audience={audience}", *binding]
        return self.api.kubectl("create", "token", workload.name, *flags).strip()

    def roots(self, namespace="book"):
        found = eventually(
            lambda: self.api.kubectl("get", "-n", namespace, "cm/meshctl-ca-root", "-o=json", "--ignore-not-found")
        )
        return json.loads(found)["data"]["root-cert.pem"]

    def mount_roots(self):
        """What a kubelet does with the ConfigMap."""
        (self.folder / "trust/next").write_text(self.roots())
        (self.folder / "trust/next").replace(self.folder / "trust/root-cert.pem")

    def _start_envoy(self, workload):
        token = self.folder / workload.name / "token"
        token.parent.mkdir()
        token.write_text(self.token(workload))
        flags = [f"--xds-ca={self.folder}/trust/root-cert.pem", f"--xds-token={token}"]
        workload.start_envoy(XDS_TLS, workload.name in self._sotw, *flags)

    def apply(self, *manifests):
        self._applied += manifests
        self.api.apply(*manifests)

    def reset(self):
        if self._applied:
            self.api.delete(*self._applied)
        self._applied = []
        self.wait_until_synced()

    @contextlib.contextmanager
    def forwarded(self, address):
        """The address of a port on this machine's loopback that leads to one in the hub."""
        host, _, number = address.rpartition(":")
        handler = sandbox.relay_to(self.network.hub, HostPort(host, int(number)))
        with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.closing(asyncio.new_event_loop()) as loop:
            serving = loop.create_task(sandbox.serve(listener, handler))
            thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([serving]),))
            thread.start()
            try:
                yield f"127.0.0.1:{listener.getsockname()[1]}"
            finally:
                loop.call_soon_threadsafe(serving.cancel)
                thread.join()
