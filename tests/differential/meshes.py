"""The cast behind real Envoys, fed from files or from a real API server, with stand-ins for DNS and kube-proxy."""

import contextlib
import json

import yaml

from controlplane.model.demand import is_demand_cluster
from controlplane.xds.resources import CDS
from meshctl.demo.sandbox import HUB_V4
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import load
from meshctl.inputs.mesh import CompiledMesh
from tests.differential import cast, gateway_api
from tests.differential.application import any_protocol
from tests.support.components import eventually
from tests.support.dns import name_server
from tests.support.gateway_api import install_crds
from tests.support.mesh import BookMesh
from tests.support.secure_mesh import SecureMesh
from tests.support.workload import Workload

_KINDS = f"vs,dr,gateways.networking.istio.io,se,we,sidecars,ap,pa,ra,{gateway_api.KINDS}"


def _lingers(cluster):
    return "|" in cluster and not is_demand_cluster(cluster)


class _Stage:
    """`replace(rules)` puts these in force in place of the last, and gives the mesh as a user's command reads it."""

    def add_cast(self, labels_of):
        self._name_servers = contextlib.ExitStack()
        for pod in cast.PODS:
            labels = pod.labels | labels_of(pod)
            self._join(Workload(self, pod.name, [pod.address], labels, pod.namespace, pod.proxy))
        self.outside = Workload(self, "", cast.ELSEWHERE, {}, None, None)
        self._join(self.outside)
        del self.workloads[""]
        hub, settings = self.network.hub, "/proc/sys/net/ipv4"
        quiet = f"echo 0 | tee {settings}/conf/all/send_redirects {settings}/conf/bridge0/send_redirects"
        hub.run("sh", "-ec", f"echo 1 > {settings}/ip_forward; {quiet}")
        # A pod may be picked for its own call.
        for link in json.loads(hub.run("ip", "-json", "link", "show", "master", "bridge0")):
            hub.run("ip", "link", "set", link["ifname"], "type", "bridge_slave", "hairpin", "on")
        hub.run("ip", "route", "add", "10.96.0.0/16", "dev", "bridge0")
        hub.run("iptables-restore", stdin=cast.kube_proxy_rules())

    def _join(self, workload):
        self.workloads[workload.name] = workload
        # Answers must come back through the hub, which undoes its translation of cluster IPs.
        workload.netns.run("ip", "route", "add", "10.244.0.0/20", "via", HUB_V4)
        for port in cast.APPLICATION_PORTS if workload.proxy != "gateway" else ():
            workload.listen(port, any_protocol(self._tls))
        if workload.proxy:
            names = dict.fromkeys(cast.FOREIGN_NAMES + cast.EDGE_NAMES, cast.ELSEWHERE[0])
            self._name_servers.enter_context(name_server(workload, names, delay=0))

    def pod_manifest(self, workload):
        member = next(pod for pod in cast.PODS if pod.name == workload.name)
        return workload.manifest(ready=member.is_ready, node=member.node)

    def wait_until_settled(self, mesh):
        """Until then an edit may be held, a deleted cluster may linger, and a connection may be under older rules."""
        eventually(lambda: not self.control_plane.metric("meshctl_held_edits"))
        self.wait_until_synced()
        for each in self.proxies:
            compiled = set(mesh.rendered(mesh.proxy_of(mesh.find_pod(each.name, each.namespace))).names(CDS))
            eventually(lambda each=each, compiled=compiled: not any(map(_lingers, each.cluster_names() - compiled)))
        unsettled = "_manager.*(warming|draining)"
        eventually(lambda: not any(count for proxy in self.proxies for count in proxy.stats(unsettled).values()))
        events = self.control_plane.events()
        assert [each for each in events if each["message"] == "a proxy rejected an update" or "traceback" in each] == []

    def close(self):
        self.workloads[""] = self.outside
        self._name_servers.close()
        super().close()


class OnFiles(_Stage, BookMesh):
    has_identities = False

    def start(self):
        self.add_cast(lambda pod: {} if pod.proxy else {"sidecar.istio.io/inject": "false"})
        self.base = [*map(self.pod_manifest, self.workloads.values()), *cast.NODES, *cast.SERVICES]
        self.config = self.folder / "config"
        self.config.mkdir()
        self.write(*self.base)
        self.serve("--config", self.config)

    def replace(self, rules):
        self.apply(*rules, wait=False)
        mesh = CompiledMesh(load(InputOptions((str(self.config),))))
        self.wait_until_settled(mesh)
        return mesh


class InCluster(_Stage, SecureMesh):
    has_identities = True

    def start(self):
        self.add_cast(lambda pod: {"meshctl.io/proxy": pod.proxy} if pod.proxy else {})
        self.start_with((*cast.NODES, *cast.SERVICES), sotw=["shop-v2"])

    def start_control_plane(self):
        install_crds(self.api, "experimental")
        return super().start_control_plane()

    def pod(self, workload):
        result = self.pod_manifest(workload)
        result["spec"]["serviceAccountName"] = workload.name
        return result

    def replace(self, rules):
        self.api.kubectl("delete", f"{_KINDS},referencegrants", "--all", "--all-namespaces", "--wait=false")
        self.api.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(rules))

        def all_have_a_status():
            objects = json.loads(self.api.kubectl("get", _KINDS, "--all-namespaces", "-o=json"))["items"]
            # The CRD of a Gateway gives it a status, which is of no generation.
            return all("observedGeneration" in str(each.get("status")) for each in objects)

        eventually(all_have_a_status, 60)
        mesh = CompiledMesh(self.network.hub.call(lambda: load(InputOptions(kubeconfig=str(self.api.kubeconfig)))))
        self.wait_until_settled(mesh)
        return mesh
