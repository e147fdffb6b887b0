"""meshctl.io/haproxy as the manifests install it, called from a machine outside the cluster."""

import pytest

from tests.cluster.haproxy import installed_pair
from tests.cluster.installation import meshctl, system
from tests.cluster.workloads import PATIENCE
from tests.support.components import eventually
from tests.support.load import steady_load
from tests.support.objects import host_rule, path

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def pair(mesh):
    with installed_pair(mesh) as pair:
        yield pair


@pytest.mark.parametrize("fault", ["kill_haproxy", "delete_agent"])
def test_a_fault_moves_the_address_there_and_back(pair, fault):
    active = pair.settle()
    for _ in range(2):
        getattr(pair, fault)(active)
        active = pair.settle(away_from=active)
        assert pair.get().status == 200


def test_the_worker_has_no_privileges(pair):
    worker = '/proc/$(grep -ls "^PPid:.$(cat haproxy.pid)$" /proc/[0-9]*/status | cut -d/ -f3)'
    assert pair.shell("node1", f"grep -E '^(Uid|CapEff)' {worker}/status | cut -f2").split() == ["65532", "0" * 16]


def test_new_rules_and_a_new_control_plane_fail_no_request(pair):
    active = pair.settle()
    # A new agent serves before its first probe.
    assert "the haproxy provider is ready" in eventually(lambda: meshctl(pair.cluster, "check"), PATIENCE)
    with steady_load(pair.get, threads=2, pause=0.02) as outcomes:
        system(pair.cluster).kubectl("rollout", "restart", "deployment/meshctl")
        system(pair.cluster).wait("rollout", "status", "deployment/meshctl")
        for number in range(5):
            web = pair.workloads.get("ingress", "web")
            web["spec"]["rules"] = [host_rule(f"host-{number}.test", path("/", "web", port=8080))]
            pair.workloads.apply(web | {"metadata": {"name": "web"}})
            eventually(lambda host=f"host-{number}": host in pair.shell(active, "cat */hosts.map || :"), PATIENCE)
    assert set(outcomes) == {200}
    assert pair.settle() == active


def test_deleting_the_ingress_removes_its_address_and_its_plan(pair):
    pair.workloads.kubectl("delete", "ingress", "web")
    eventually(lambda: not pair.holders() and not pair.agents.get("secrets")["items"], PATIENCE)
    for node in pair.cluster.hosts:
        running = ["exec", pair.agent(node), "--", "sh", "-c", "cat /proc/[0-9]*/comm || :"]
        eventually(lambda argv=running: not {"haproxy", "keepalived"} & set(pair.agents.kubectl(*argv).split()))
