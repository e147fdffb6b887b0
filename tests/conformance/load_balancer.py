"""Gives each Service of type LoadBalancer an address, as a cloud would. kube-proxy then forwards its TCP and UDP."""

import contextlib
import ipaddress
import json
import threading
from collections import defaultdict

POOL = ipaddress.ip_network("10.201.0.0/16")
# Addresses are handed out from the start of the pool, so its end is free to be asked for.
USABLE_ADDRESS = str(POOL[-2])
UNUSABLE_ADDRESS = "192.0.2.1"


@contextlib.contextmanager
def load_balancer(node):
    """Serves the Services that are made from now on. Their addresses can be reached from `node.outside`."""
    node.outside.namespace.run("ip", "route", "add", str(POOL), "via", node.address)
    version = json.loads(node.kubectl("get", "--raw", "/api/v1/services"))["metadata"]["resourceVersion"]
    # With no timeout, the API server ends a watch after 30 to 60 minutes.
    services = f"/api/v1/services?watch=true&resourceVersion={version}&timeoutSeconds=1000000"
    with node.start("kubectl", "get", "--raw", services, stderr=None) as watch:
        assigner = threading.Thread(target=_assign_addresses, args=(node, watch.stdout))
        assigner.start()
        try:
            yield
        finally:
            watch.kill()
            assigner.join()


def _assign_addresses(node, events):
    free = map(str, POOL.hosts())
    assigned = defaultdict(lambda: next(free))
    for event in map(json.loads, events):
        assert event["type"] != "ERROR", event
        service = event["object"]
        if event["type"] == "DELETED" or service["spec"]["type"] != "LoadBalancer":
            continue
        metadata = service["metadata"]
        address = service["spec"].get("loadBalancerIP") or assigned[metadata["uid"]]
        ingress = [{"ip": address, "ipMode": "VIP"}] if ipaddress.ip_address(address) in POOL else None
        if service["status"]["loadBalancer"].get("ingress") != ingress:
            patch = json.dumps({"status": {"loadBalancer": {"ingress": ingress}}})
            target = [f"service/{metadata['name']}", f"--namespace={metadata['namespace']}", "--subresource=status"]
            done = node.run("kubectl", "patch", *target, "--type=merge", f"--patch={patch}")
            if done.returncode and "NotFound" not in done.stderr:
                print(done.stderr, end="")
