"""The Gateway API's CRDs and our classes over an installation's life, with the control plane's real rights."""

import json

import pytest

from controlplane.config.gatewayapi.gateway import CONTROLLER
from meshctl.install.objects import Ref
from tests.support.components import eventually
from tests.support.gateway_api import OLD_VERSION, install_crds
from tests.support.gateway_objects import GROUP, api_object, api_route, kubernetes_gateway, parent, rule, service_parent
from tests.support.installation import MERGE, made_up_istio

ISTIOS = "istio.io/gateway-controller"


def gateway_class(name, controller):
    return api_object("GatewayClass", name, None, controllerName=controller)


def read(site, *names):
    return json.loads(site.api.kubectl("get", "-o=json", *names))


def controllers(site):
    return {each["metadata"]["name"]: each["spec"]["controllerName"] for each in read(site, "gatewayclasses")["items"]}


def warnings(control_plane):
    """Without diagnostics, and without what the API server answers while it takes in a CRD."""
    events = (event for event in control_plane.events(level="warning") if "code" not in event)
    return [event["message"] for event in events if not event.get("error", "").startswith(("404", "410", "429"))]


@pytest.mark.slow
def test_classes_come_with_the_crds_and_go_with_meshctl(site, control_planes):
    site.install()
    control_plane = control_planes("istio-system")()
    assert warnings(control_plane) == []
    install_crds(site.api)
    eventually(lambda: controllers(site) == {"istio": CONTROLLER, "meshctl": CONTROLLER})
    site.api.apply(gateway_class("mine", CONTROLLER))
    assert site.meshctl("wait", "gc", "--all").out.count(" is live") == 3
    site.api.kubectl("delete", "gatewayclass/meshctl")
    eventually(lambda: "meshctl" in controllers(site))
    assert warnings(control_plane) == []
    assert "GatewayClass istio: deleted" in site.meshctl("uninstall").out
    assert controllers(site) == {"mine": CONTROLLER}


@pytest.mark.slow
def test_a_restart_rewrites_nothing(site, control_planes):
    site.install()
    install_crds(site.api)
    control_plane = (start := control_planes("istio-system"))()
    front, kinds = kubernetes_gateway(namespace="default", bound_to="absent.default"), "gc,gtw,httproute"
    route = api_route("shop", rule("absent"), parents=[parent(namespace="default")], namespace="default")
    site.api.apply(front, route)
    eventually(lambda: site.meshctl("wait", "httproute/shop", "gc/meshctl", "gc/istio").status == 0)
    eventually(lambda: read(site, "gtw/edge")["status"]["listeners"][0]["attachedRoutes"] == 1)
    control_plane.process.terminate()
    control_plane.process.wait()
    before = read(site, kinds)["items"]
    control_plane = start()
    site.api.apply(gateway_class("later", CONTROLLER))
    assert site.meshctl("wait", "gc/later").status == 0
    assert [each for each in read(site, kinds)["items"] if each["metadata"]["name"] != "later"] == before
    assert control_plane.metric("meshctl_status_writes_total") <= 1


@pytest.mark.slow
def test_beside_istio_its_class_is_not_made(site, control_planes):
    site.create(*made_up_istio())
    site.install()
    install_crds(site.api)
    control_planes("istio-system")()
    eventually(lambda: site.meshctl("wait", "gc/meshctl").status == 0)
    assert controllers(site) == {"meshctl": CONTROLLER}


@pytest.mark.slow
def test_a_class_that_istio_left_behind_stays_and_check_tells_of_it(site, control_planes):
    site.install()
    install_crds(site.api)
    site.api.apply(gateway_class("istio", ISTIOS))
    before = read(site, "gatewayclass/istio")
    control_planes("istio-system")()
    eventually(lambda: site.meshctl("wait", "gc/meshctl").status == 0)
    assert "warn  the GatewayClass istio names Istio's controller, which is gone" in site.meshctl("check").out
    site.meshctl("uninstall")
    assert read(site, "gatewayclasses")["items"] == [before]


@pytest.mark.slow
@pytest.mark.parametrize("channel", ["standard", "experimental"])
def test_older_crds_work_and_newer_ones_are_picked_up(site, control_planes, channel):
    site.install()
    install_crds(site.api, channel, OLD_VERSION)
    control_plane = control_planes("istio-system")()
    route = api_route("db", rule("db"), kind="TCPRoute", parents=[service_parent("db")], namespace="default")
    eventually(lambda: site.meshctl("wait", "gc/meshctl").status == 0)
    assert "supportedFeatures" not in read(site, "gatewayclass/meshctl")["status"]
    if channel == "experimental":
        site.api.apply(route | {"apiVersion": f"{GROUP}/v1alpha2"})
        eventually(lambda: read(site, "tcproute/db")["status"]["parents"])

    install_crds(site.api, channel)
    eventually(lambda: read(site, "gatewayclass/meshctl")["status"]["supportedFeatures"])
    route["spec"]["rules"] = [rule("other")]
    eventually(lambda: site.api.apply(route) or True)
    generation = read(site, "tcproute/db")["metadata"]["generation"]
    eventually(
        lambda: read(site, "tcproute/db")["status"]["parents"][0]["conditions"][0]["observedGeneration"] == generation
    )
    assert warnings(control_plane) == []


@pytest.mark.slow
def test_without_rights_to_the_gateway_api_it_is_ready_and_says_so_once(site, control_planes):
    site.install()
    install_crds(site.api)
    start, role = control_planes("istio-system"), Ref("ClusterRole", "meshctl")
    rules = site.find(*role)["rules"]
    site.patch(role, {"rules": [each for each in rules if GROUP not in each["apiGroups"]]}, media_type=MERGE)
    eventually(lambda: "may not" in site.meshctl("check").out)
    control_plane = start()
    site.patch(role, {"rules": rules}, media_type=MERGE)
    eventually(lambda: site.meshctl("wait", "gc/meshctl").status == 0, 60)
    assert warnings(control_plane) == ["no right to read an API; its objects are ignored until there is"]
