"""An upgrade leaves the HAProxy agents running. There is no controller, so the tests write each status."""

import pytest
import yaml

from meshctl.install.chart import render
from meshctl.install.installed import enabling
from meshctl.install.objects import CRD, Ref
from meshctl.tools.check.components import add_ons

AGENTS = Ref("DaemonSet", "meshctl-haproxy", "meshctl-haproxy")
STRATEGY = "providers.haproxy.updateStrategy"
AS_AN_INSTALL = ("--server-side", "--field-manager=meshctl-install")

pytestmark = pytest.mark.slow


def apply(site, flags, strategy):
    manifests = {Ref.to(each): each for each in render(enabling("haproxy", "")) if each["kind"] != CRD}
    manifests[AGENTS]["spec"]["updateStrategy"] = strategy
    site.api.kubectl("apply", *flags, "-f-", stdin=yaml.safe_dump_all(manifests.values()))


def strategy_after_install(site, *flags):
    site.install("--image", "team/meshctl:next", *flags)
    return site.find(*AGENTS)["spec"]["updateStrategy"]["type"]


@pytest.mark.parametrize("flags", [AS_AN_INSTALL, ()], ids=["meshctl", "kubectl"])
def test_the_first_releases_rolling_update_ends_until_a_value_asks_for_it(site, flags):
    apply(site, flags, {"rollingUpdate": {"maxUnavailable": 1}})
    assert strategy_after_install(site) == "OnDelete"
    assert strategy_after_install(site, "--set", f"{STRATEGY}=RollingUpdate") == "RollingUpdate"
    assert strategy_after_install(site) == "RollingUpdate"
    assert strategy_after_install(site, "--set", f"{STRATEGY}=OnDelete") == "OnDelete"


def test_a_rolling_update_that_the_operator_chose_stays(site):
    apply(site, (), {"type": "RollingUpdate"})
    assert strategy_after_install(site) == "RollingUpdate"


def test_an_old_agent_is_ready_with_a_warning_unless_it_is_to_be_replaced(site):
    def checked(updated, available):
        status = {"desiredNumberScheduled": 2, "currentNumberScheduled": 2, "numberReady": available}
        status |= {"updatedNumberScheduled": updated, "numberAvailable": available}
        status["observedGeneration"] = site.find(*AGENTS)["metadata"]["generation"]
        site.patch(AGENTS, {"status": status}, "/status")
        results = site.inside(lambda: list(add_ons(site.cluster, "istio-system")))
        return [f"{result.status} {result.message}" for result in results]

    ready, not_ready = "ok the haproxy provider is ready", "FAIL the haproxy provider is not ready: its pod is"
    old = "warn daemonset/meshctl-haproxy in namespace meshctl-haproxy needs a restart: it is out of date on"
    site.install("--with", "haproxy")
    assert checked(updated=2, available=2) == [ready]
    assert checked(updated=0, available=2) == [ready, f"{old} 2 nodes"]
    assert checked(updated=1, available=1) == [
        f"{not_ready} ready on 1 of 2 nodes, and an old pod is replaced only when you delete it",
        f"{old} 1 node",
    ]

    site.install("--set", f"{STRATEGY}=RollingUpdate")
    assert checked(updated=1, available=2) == [f"{not_ready} up to date and ready on 1 of 2 nodes"]
