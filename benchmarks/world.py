"""The mesh that is measured: each service has two pods, a DestinationRule and a VirtualService."""

import ipaddress
from typing import NamedTuple

from benchmarks.cluster import collection, in_parallel, path_of
from tests.support import objects, policies

PER_NAMESPACE = 20
PORT = 9080
POD_NETWORK = ipaddress.ip_network("10.245.0.0/16")
SYSTEM = "istio-system"
VENDOR = "vendor.example.com"
# Every scoped proxy imports the namespace of the first twenty services.
SCOPE = objects.sidecar("default", "./*", "n0/*", namespace=SYSTEM)
# How each server knows that a pod has a sidecar.
INJECTED = {"meshctl.io/proxy": "sidecar", "security.istio.io/tlsMode": "istio"}
RULES = [collection("networking.istio.io/v1", kind) for kind in ("VirtualService", "DestinationRule")]
POLICIES = [
    collection("networking.istio.io/v1", "Sidecar"),
    collection("security.istio.io/v1", "PeerAuthentication"),
]


class Pod(NamedTuple):
    name: str
    namespace: str
    address: str
    labels: dict
    node_name: str = "node-a"

    @property
    def account(self):
        return self.labels.get("app", "default")

    def manifest(self, ready=True):
        result = objects.pod(self.name, self.address, self.labels, self.namespace, ready, node=self.node_name)
        result["spec"]["serviceAccountName"] = self.account
        return result

    def endpoint(self, ready=True):
        reference = {"kind": "Pod", "name": self.name, "namespace": self.namespace}
        origin = {"nodeName": self.node_name, "targetRef": reference}
        return {"addresses": [self.address], "conditions": {"ready": ready}, **origin}

    def node(self):
        """How its proxy introduces itself."""
        role = "router" if self.labels.get("meshctl.io/proxy") == "gateway" else "sidecar"
        return {
            "id": f"{role}~{self.address}~{self.name}.{self.namespace}~{self.namespace}.svc.cluster.local",
            "cluster": self.name,
            "metadata": {"NAMESPACE": self.namespace, "LABELS": self.labels, "CLUSTER_ID": "Kubernetes"},
        }


def namespace_of(service):
    return f"n{service // PER_NAMESPACE}"


def host(service):
    return f"s{service}.{namespace_of(service)}.svc.cluster.local"


def services_in(namespace_number):
    return range(namespace_number * PER_NAMESPACE, (namespace_number + 1) * PER_NAMESPACE)


def pod(service, version):
    labels = {"app": f"s{service}", "version": f"v{version}", **INJECTED}
    return Pod(f"s{service}-v{version}", namespace_of(service), str(POD_NETWORK[2 * service + version]), labels)


def spread_pods(services, count):
    """So many pods, from all over the mesh."""
    numbers = (number * 2 * services // count for number in range(count))
    return [pod(number // 2, number % 2 + 1) for number in numbers]


def rule(service, mark="none"):
    name = f"s{service}"
    marked = objects.route(name, "v2", match=[{"headers": {"x-mark": {"exact": mark}}}])
    return objects.virtual_service(name, marked, objects.route(name, "v1"), namespace=namespace_of(service))


def rule_by_caller(service, caller):
    result = rule(service)
    result["spec"]["http"][0]["match"] = [{"sourceLabels": {"app": f"s{caller}"}}]
    return result


def vendor_entry():
    return objects.service_entry("vendor", VENDOR, endpoints=["10.247.0.1"], namespace="n0")


def vendor_rule(name, service, **more):
    """A DestinationRule for the outside host, in this service's namespace and like no other."""
    policy = {"connectionPool": {"tcp": {"maxConnections": 10 + service}}}
    return objects.destination_rule(name, host=VENDOR, namespace=namespace_of(service), trafficPolicy=policy, **more)


def endpoint_slice(service, *more, second_is_ready=True):
    name, endpoints = f"s{service}", [pod(service, 1).endpoint(), pod(service, 2).endpoint(second_is_ready)]
    endpoints += [{"addresses": [address], "conditions": {"ready": True}} for address in more]
    return objects.endpoint_slice(name, name, [objects.port("http", PORT)], endpoints, namespace_of(service))


def namespace(name):
    return objects.manifest("v1", "Namespace", name, None)


def objects_of(service):
    name, home = f"s{service}", namespace_of(service)
    yield objects.service(name, namespace=home)
    yield from (pod(service, version).manifest() for version in (1, 2))
    yield endpoint_slice(service)
    yield objects.destination_rule(name, "v1", "v2", namespace=home)
    yield rule(service)


class World:
    """It only grows, so scenarios run from the smallest to the largest."""

    def __init__(self, cluster):
        self.cluster, self.services = cluster, 0
        self._edited, self._added, self._namespaces = set(), [], set()

    async def prepare(self, services, scoped, mutual_tls=False, keep_status=False, on_demand=False):
        """Leaves the same objects, whatever ran before."""
        await in_parallel(self.cluster.delete, self._added)
        self._added.clear()
        await self._grow(services)
        cluster, mode = self.cluster, "STRICT" if mutual_tls else "DISABLE"
        await cluster.put(objects.security("PeerAuthentication", "default", SYSTEM, mtls={"mode": mode}))
        await (cluster.put if scoped else cluster.delete)(SCOPE)
        await in_parallel(self._restore, self._edited)
        self._edited.clear()
        leftovers = await cluster.items(collection("coordination.k8s.io/v1", "Lease", SYSTEM))
        leftovers += await cluster.items(
            collection("v1", "ConfigMap") + "?fieldSelector=metadata.namespace!=kube-system"
        )
        await in_parallel(cluster.delete, leftovers)
        if on_demand:
            await cluster.create(policies.mesh_settings(outboundDiscovery="ON_DEMAND"))
        if keep_status:
            return
        for path in (*RULES, *POLICIES):
            await in_parallel(self._clear_status, [item for item in await cluster.items(path) if "status" in item])

    def will_edit(self, services):
        self._edited.update(services)

    async def replace_rules(self, rules):
        """Takes VirtualServices by service."""
        self.will_edit(rules)
        await in_parallel(self.cluster.update, rules.values())

    async def add(self, manifests):
        """They last until the next `prepare`."""
        await self.create_namespaces({manifest["metadata"].get("namespace") for manifest in manifests} - {None})
        self._added += manifests
        await in_parallel(self.cluster.create, manifests)

    async def add_teams_rules(self):
        """What teams write over time. Each rule concerns one host, and sets a few proxies apart from the rest."""
        firsts = range(0, self.services, PER_NAMESPACE)
        await self.add([vendor_entry(), *(vendor_rule("vendor", service) for service in firsts)])
        await self.replace_rules({service: rule_by_caller(service, service + 10) for service in firsts[1:]})

    async def create_namespaces(self, names):
        await in_parallel(self.cluster.create, map(namespace, names - self._namespaces))
        self._namespaces |= names

    async def _grow(self, services):
        assert services >= self.services
        added = range(self.services, services)
        await self.cluster.put(objects.manifest("v1", "Node", "node-a", None))
        await self.create_namespaces({SYSTEM, *map(namespace_of, added)})
        await in_parallel(self.cluster.create, (manifest for service in added for manifest in objects_of(service)))
        self.services = services

    async def _restore(self, service):
        await self.cluster.update(rule(service))
        await self.cluster.update(endpoint_slice(service))
        await self.cluster.update_status(pod(service, 2).manifest())

    async def _clear_status(self, manifest):
        await self.cluster.call("PATCH", f"{path_of(manifest)}/status", {"status": None})
