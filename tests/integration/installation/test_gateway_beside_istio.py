"""A gateway of ours would serve Istio's Gateways, without the policies that select Istio's pods."""

import yaml

from meshctl.install.objects import Ref, is_ours
from tests.support.installation import made_up_istio

SERVICE = Ref("Service", "meshctl-ingressgateway", "istio-system")


def gateway_objects(site):
    found = ((kind, each) for kind in ("Deployment", "Service", "ServiceAccount") for each in site.list(kind))
    return [kind for kind, each in found if is_ours(each) and "gateway" in each["metadata"]["name"]]


def test_there_is_none_until_it_is_asked_for_and_then_it_is_not_public(site):
    site.namespace("istio-system")
    _, *running = site.create(*made_up_istio())
    printed = yaml.safe_load_all(site.meshctl("install", "--dry-run").out)
    assert [each["kind"] for each in printed if "ingressgateway" in each["metadata"]["name"]] == []
    assert "--with gateway" in site.install()
    assert gateway_objects(site) == []
    assert "gateway" not in site.meshctl("check").out

    for each in running:
        site.delete(*Ref.to(each))
    site.install()
    assert gateway_objects(site) == []

    site.create(made_up_istio()[-1])
    site.install("--with", "gateway")
    site.delete(*Ref.to(running[-1]))
    site.install()
    assert gateway_objects(site) == ["Deployment", "Service", "ServiceAccount"]
    assert site.find(*SERVICE)["spec"]["type"] == "ClusterIP"

    site.patch(SERVICE, {"spec": {"type": "LoadBalancer"}})
    site.install()
    assert site.find(*SERVICE)["spec"]["type"] == "LoadBalancer"


def test_one_that_is_serving_stays_when_istio_arrives_and_one_that_was_removed_stays_away(site):
    site.install()
    site.create(made_up_istio()[-1])
    site.install()
    assert site.find("Service", "istio-ingressgateway", "istio-system")["spec"]["type"] == "LoadBalancer"

    site.delete(*Ref.to(made_up_istio()[-1]))
    assert site.meshctl("uninstall", "--only", "gateway").status == 0
    site.install()
    assert gateway_objects(site) == [] and site.find("Deployment", "meshctl", "istio-system")
