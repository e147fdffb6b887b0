"""Pods that ask for a revision of Istio get our sidecar once Istio is not installed."""

from meshctl.install.objects import Ref
from meshctl.kube import RefusedError
from tests.support.components import eventually
from tests.support.installation import made_up_istio

CANARY = {"istio.io/rev": "canary"}


def has_sidecar(site, namespace, labels=None):
    """Whether a new pod gets one."""
    pod = {
        "metadata": {"name": "try", "labels": labels},
        "spec": {"serviceAccountName": "a", "containers": [{"name": "app", "image": "app"}]},
    }
    path = f"/api/v1/namespaces/{namespace}/pods?dryRun=All"
    try:
        return "initContainers" in site.inside(lambda: site.cluster.write("POST", path, pod, "create"))["spec"]
    except RefusedError as error:
        raise AssertionError(error) from None


def test_a_revision_is_left_to_istio_and_followed_when_it_has_gone(site, control_planes):
    site.namespace("book", CANARY)
    site.namespace("shop")
    [injector] = site.create(made_up_istio()[-1])
    site.install()
    assert has_sidecar(site, "book") is has_sidecar(site, "shop", CANARY) is False
    assert "no webhook" not in site.meshctl("check").out

    site.delete(*Ref.to(injector))
    assert "FAIL  no webhook gives new pods a sidecar in book" in site.meshctl("check").out
    site.install()
    control_planes("istio-system")()
    eventually(lambda: has_sidecar(site, "book") and has_sidecar(site, "shop", CANARY))
    assert has_sidecar(site, "shop") is has_sidecar(site, "book", {"sidecar.istio.io/inject": "false"}) is False
    eventually(lambda: "ok    new pods in namespace book get a sidecar" in site.meshctl("check").out)
