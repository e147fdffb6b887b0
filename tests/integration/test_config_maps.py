"""Which of a real cluster's ConfigMaps are read, and when."""

import asyncio
import contextlib
import copy

import pytest

from controlplane.config.keys import CONFIG_MAP, KUBERNETES_GATEWAY
from controlplane.config.kinds import CONFIG_MAPS, KINDS
from controlplane.kube.client import KubeClient
from controlplane.sources.kubernetes import KubernetesSource
from meshctl.inputs.cluster import read_cluster
from meshctl.kube import KubeCluster
from tests.support.control_plane import Host
from tests.support.gateway_api import crds, install_crds
from tests.support.objects import manifest

KINDS_READ = [CONFIG_MAPS, *(kind for kind in KINDS if kind.group_kind == KUBERNETES_GATEWAY)]
ROOTS, OTHER = CONFIG_MAP.key("default", "roots"), CONFIG_MAP.key("default", "other")
GATEWAY = manifest("gateway.networking.k8s.io/v1", "Gateway", "front", "default") | {
    "spec": {
        "gatewayClassName": "meshctl",
        "listeners": [{"name": "http", "port": 80, "protocol": "HTTP"}],
        "infrastructure": {"parametersRef": {"group": "", "kind": "ConfigMap", "name": "other"}},
    }
}


def config_map(key, data):
    return manifest("v1", "ConfigMap", key.name, key.namespace, data=data)


@pytest.fixture(scope="module")
def _crds(_cluster):
    install_crds(_cluster.api)
    yield
    _cluster.api.delete(*crds())


@pytest.fixture
def api(_crds, cluster):
    objects = [config_map(ROOTS, {"ca.crt": "first", "notes": "long"}), config_map(OTHER, {"count": "1"})]
    cluster.api.apply(*objects)
    yield cluster.api
    cluster.api.delete(GATEWAY, *objects)


@contextlib.asynccontextmanager
async def following(kubeconfig):
    """Yields a list of what is published about ConfigMaps, once the source has loaded."""
    published, loaded = [], asyncio.Event()

    def publish(changes):
        published.extend(
            (key, parsed and parsed.value.entries) for key, parsed in changes.items() if key in (ROOTS, OTHER)
        )

    async with KubeClient(str(kubeconfig), None) as client, asyncio.timeout(60):
        running = asyncio.create_task(KubernetesSource(client, KINDS_READ).run(publish, loaded.set))
        await loaded.wait()
        yield published
        running.cancel()


async def until(check):
    while not check():
        await asyncio.sleep(0.02)


def test_none_is_read_until_one_is_named_and_then_only_what_matters(api):
    first = [(OTHER, ()), (ROOTS, (("ca.crt", "first"),))]
    inside = copy.copy(api)
    inside.namespace = Host()  # The scenario is already in the namespace.

    async def scenario():
        async with following(api.kubeconfig) as published:
            assert published == []
            inside.apply(GATEWAY)
            await until(lambda: published)
            assert sorted(published) == first
            published.clear()
            inside.apply(config_map(OTHER, {"count": "2"}), config_map(ROOTS, {"ca.crt": "second"}))
            await until(lambda: published)
            assert published == [(ROOTS, (("ca.crt", "second"),))]
        async with following(api.kubeconfig) as published:
            assert len(published) == 2, "a server that starts is not ready without them"

    api.namespace.call(lambda: asyncio.run(scenario()))


def test_a_server_that_may_not_read_them_is_still_ready(api):
    api.apply(GATEWAY)
    api.kubectl("create", "serviceaccount", "gateways")
    api.kubectl("create", "clusterrole", "gateways", "--verb=list,watch", "--resource=gtw")
    api.kubectl(
        "create", "clusterrolebinding", "gateways", "--clusterrole=gateways", "--serviceaccount=default:gateways"
    )
    kubeconfig = api.write_kubeconfig("gateways", api.kubectl("create", "token", "gateways").strip())

    async def scenario():
        async with following(kubeconfig) as published:
            return published

    assert api.namespace.call(lambda: asyncio.run(scenario())) == []


def test_the_cli_lists_them_only_if_one_is_named(api):
    def listed():
        return api.namespace.call(lambda: read_cluster(KubeCluster(str(api.kubeconfig), None), KINDS_READ, [], "mesh"))

    assert ROOTS not in listed().objects
    api.apply(GATEWAY)
    assert listed().raw[ROOTS]["data"] == {"ca.crt": "first", "notes": ""}
