"""An Ingress of meshctl.io/haproxy in the two-node cluster, and what can befall the node that holds its address."""

import contextlib
import http.client
import json

from controlplane.providers.haproxy.store import NAMESPACE
from tests.cluster import objects
from tests.cluster.installation import meshctl, system
from tests.cluster.workloads import PATIENCE, Workloads, injected_namespace
from tests.haproxy.lab import CONTROLLER, await_condition, settings
from tests.support.components import eventually
from tests.support.node_build import MESHCTL
from tests.support.objects import backend, ingress, ingress_class

ADDRESS = "10.200.0.200"


class Pair:
    def __init__(self, cluster, workloads):
        self.cluster, self.workloads, self.agents = cluster, workloads, Workloads(cluster, NAMESPACE)

    def holders(self):
        hosts = self.cluster.hosts.items()
        return [name for name, host in hosts if host.namespace.run("ip", "address", "show", "to", ADDRESS)]

    def settle(self, away_from=None):
        """Waits until one node is active and the other can take over. Returns the active one."""
        [active] = eventually(lambda: len(found := self.holders()) == 1 and found != [away_from] and found, PATIENCE)
        saying = f"active on {active}, standby"
        assert await_condition(lambda: self.workloads.get("ingress", "web"), saying=saying) == ADDRESS
        return active

    def get(self, timeout=20):
        """From the machine outside, on a new connection."""
        with contextlib.closing(http.client.HTTPConnection(ADDRESS)) as client:
            client.sock = self.cluster.outside.namespace.socket()
            client.sock.settimeout(timeout)
            client.sock.connect((ADDRESS, 80))
            client.request("GET", "/")
            response = client.getresponse()
            response.read()
            return response

    def agent(self, node):
        [pod] = self.agents.pods(f"--field-selector=spec.nodeName={node}")
        return pod

    def shell(self, node, script):
        """In the agent's container, in the folder of the address."""
        script = f"cd /run/meshctl-haproxy/{ADDRESS} && {script}"
        return self.agents.kubectl("exec", self.agent(node), "--", "sh", "-c", script)

    def kill_haproxy(self, node):
        """The master and its worker."""
        self.shell(node, 'kill -s KILL -- "-$(cat haproxy.pid)"')

    def delete_agent(self, node):
        self.agents.kubectl("delete", "pod", self.agent(node))

    def unplug(self, node):
        """Until the other node has the address."""
        switch = self.cluster.outside.namespace
        switch.run("ip", "link", "set", node, "down")
        try:
            eventually(lambda: set(self.holders()) - {node}, PATIENCE)
        finally:
            switch.run("ip", "link", "set", node, "up")


@contextlib.contextmanager
def installed_pair(cluster):
    meshctl(cluster, "install", "--image", MESHCTL, "--with", "haproxy")
    try:
        with serving_pair(cluster) as pair:
            yield pair
    finally:
        meshctl(cluster, "uninstall", "--only", "haproxy")


@contextlib.contextmanager
def serving_pair(cluster, **other_settings):
    """The backend is on the first node, like the API server, so that the second can be unplugged."""
    account, server = objects.pod("web", objects.server("http", 8080), labels=objects.NO_SIDECAR)
    server["spec"]["nodeName"] = "node1"
    # With no request it would get next to no CPU while an agent starts beside it.
    server["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "500m"}}
    web = ingress("web", of_class="metal", namespace="metal", defaultBackend=backend("web", 8080))
    config_map = settings(f"addresses: [{ADDRESS}]")
    config_map["data"] |= other_settings
    shared = json.dumps(config_map) + json.dumps(ingress_class("metal", CONTROLLER))
    system(cluster).kubectl("apply", "-f", "-", stdin=shared)
    try:
        with injected_namespace(cluster, "metal", account, server, objects.service("web", http=8080), web) as workloads:
            pair = Pair(cluster, workloads)
            pair.settle()
            eventually(lambda: pair.get().status == 200, PATIENCE)
            yield pair
    finally:
        system(cluster).kubectl("delete", "-f", "-", stdin=shared)
