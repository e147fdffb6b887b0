"""A sidecar and a gateway for each xDS protocol, to be served anything. They have no route out of their own bridge."""

import contextlib

import yaml

from controlplane.config.keys import CONFIG_MAP
from controlplane.config.kinds import KINDS
from controlplane.config.label_selector import NAME_LABEL
from meshctl.kube import KubeCluster, RefusedError
from tests.support.compiled import parsed
from tests.support.components import eventually
from tests.support.mesh import XDS, Mesh
from tests.support.random_objects import NAMES
from tests.support.secure_mesh import SIDECAR, SecureMesh

_SOTW = ["sidecar-sotw", "gateway-sotw"]
_KINDS = {kind.name: kind for kind in KINDS}


def _add_twins(mesh, gateway_labels):
    sidecar = {"app": NAMES[0], "version": "v1", **SIDECAR}
    edge = {"istio": "ingressgateway", "app": NAMES[0], "meshctl.io/proxy": "gateway"}
    for number, protocol in ((11, "delta"), (21, "sotw")):
        mesh.add(f"sidecar-{protocol}", number, sidecar, dual_stack=True)
        mesh.add(f"gateway-{protocol}", number + 1, edge | gateway_labels, dual_stack=True, proxy="gateway")
    for workload in mesh.proxies:
        while workload.servers:
            workload.servers.pop().stop()  # It could hold a port that the proxy is told to bind.
        # A look-up could go nowhere, but would keep its cluster warming until it timed out.
        workload.netns.run("ip", "rule", "add", "dport", "53", "prohibit")


def by_key(manifests):
    return {parsed(each).key: each for each in manifests}


class TwinsOnFiles(Mesh):
    """A file can hold anything, but its proxies get no keys."""

    def start(self, base, gateway_labels=None):
        (self.folder / "objects.yaml").write_text("{apiVersion: v1, kind: List, items: []}")
        self.serve("--config", self.folder / "objects.yaml")
        _add_twins(self, gateway_labels or {})
        self._base = by_key([*base, *(each.manifest() for each in self.proxies)])
        for workload in self.proxies:
            workload.start_envoy(XDS, workload.name in _SOTW)
        for workload in self.proxies:
            workload.wait_until_ready()

    def replace(self, batch):
        """Make the config the base and this batch. Returns those of the batch that the control plane has read."""
        commits = self.control_plane.metric("meshctl_commit_seconds_count")
        (self.folder / "next").write_text(yaml.dump_all((self._base | batch).values(), Dumper=yaml.CSafeDumper))
        (self.folder / "next").replace(self.folder / "objects.yaml")
        eventually(lambda: self.control_plane.metric("meshctl_commit_seconds_count") > commits)
        return list(batch.values())


class TwinsInCluster(SecureMesh):
    """With no webhook, so only the CRDs' schemas stand in the way. Its proxies get mutual TLS and Secrets."""

    def start(self, base, gateway_labels=None):
        _add_twins(self, gateway_labels or {})
        self.start_with(base, _SOTW)
        self._cluster = KubeCluster(str(self.api.kubeconfig), None)
        self._base, self._last = by_key(base), {}

    def replace(self, batch):
        """The same, one object at a time. Kubernetes' own kinds stay as they are: it would refuse most changes."""
        batch = {key: each for key, each in batch.items() if _suits_a_cluster(key, each)}
        return self.network.hub.call(lambda: self._replace(batch))

    def _replace(self, batch):
        stored = {}
        for key, manifest in batch.items():
            with contextlib.suppress(RefusedError):
                stored[key] = self._write(key, manifest)
        for key in sorted(self._last.keys() - stored.keys()):
            if key in self._base:
                self._write(key, self._base[key])
            else:
                self._cluster.delete(_path(key), str(key))
        self._last = stored
        for key in stored:
            if _KINDS[key.kind].is_mesh_config and key.namespace != "other":  # The settings may hide that namespace.
                eventually(lambda key=key: _is_observed(self._cluster.get(_path(key), str(key))), 60)
        return list(stored.values())

    def _write(self, key, manifest):
        manifest = manifest | {"metadata": {"name": key.name, "namespace": key.namespace}}
        path = f"{_path(key)}?fieldManager=test&force=true"
        return self._cluster.write("PATCH", path, manifest, f"apply {key}", "application/apply-patch+yaml")


def _suits_a_cluster(key, manifest):
    if key.is_a(CONFIG_MAP):  # A proxy whose own pod is hidden is refused.
        settings = parsed(manifest).value
        return not settings or settings.discovery.selects(frozenset({(NAME_LABEL, "book")}))
    return key.kind in _KINDS and _KINDS[key.kind].is_mesh_config


def _path(key):
    kind = _KINDS[key.kind]
    return f"{f'/apis/{kind.group}' if kind.group else '/api'}/v1/namespaces/{key.namespace}/{kind.plural}/{key.name}"


def _is_observed(stored):
    conditions = stored.get("status", {}).get("conditions", ())
    return any(each["observedGeneration"] == stored["metadata"]["generation"] for each in conditions)


def rejections(control_plane):
    return sorted({event["error"] for event in control_plane.events(message="a proxy rejected an update")})


def wait_until_in_force(twins):
    def has_settled():
        control_plane = twins.control_plane
        if control_plane.metric("meshctl_held_edits") or "STALE" in control_plane.proxy_status():
            return False
        return not any(count for proxy in twins.proxies for count in proxy.stats("_manager.*warming").values())

    eventually(lambda: rejections(twins.control_plane) or has_settled(), 60)


def serve(twins, batch):
    """Replaces the last batch, and fails if Envoy or the control plane minds. Returns those that were taken."""
    # YAML cannot carry half of a surrogate pair.
    taken = twins.replace(by_key(each for each in batch if "\\ud800" not in repr(each).lower()))
    wait_until_in_force(twins)
    assert rejections(twins.control_plane) == []
    assert [event["traceback"] for event in twins.control_plane.events() if "traceback" in event][:1] == []
    for proxy in twins.proxies:
        assert not any(proxy.stats("listener_create_failure|update_rejected|deprecated_feature_use").values())
    return taken
