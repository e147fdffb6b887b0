"""The real control plane, with the shipped arguments and rights, in what `meshctl install` makes."""

from meshctl.installation.objects import WEBHOOKS, Ref
from tests.lab.components import eventually
from tests.lab.control_plane import ControlPlane


def call_webhooks_on_loopback(site):
    """No kube-proxy stands behind the Service."""
    webhooks = [
        {"name": each["name"], "clientConfig": {"service": None, "url": f"https://127.0.0.1:15017{service['path']}"}}
        for each in site.find(WEBHOOKS, "meshctl")["webhooks"]
        for service in [each["clientConfig"]["service"]]
    ]
    site.patch(Ref(WEBHOOKS, "meshctl"), {"webhooks": webhooks})


def test_it_passes_the_check_and_cannot_undo_an_uninstall(site, tmp_path):
    site.namespace("book", {"meshctl.io/injection": "enabled"})
    site.namespace("shop", {"istio-injection": "enabled"})
    site.install("-n", "mesh")
    call_webhooks_on_loopback(site)
    for name in ("meshctl", "istio-ingressgateway"):
        site.finish_rollout(name, "mesh")
    eventually(lambda: "has the permissions" in site.meshctl("check").out)
    kubeconfig = site.api.write_kubeconfig("meshctl", site.api.kubectl("create", "token", "meshctl", "-n", "mesh"))
    [container] = site.find("Deployment", "meshctl", "mesh")["spec"]["template"]["spec"]["containers"]
    flags = [each.replace("0.0.0.0", "127.0.0.1") for each in container["args"][1:]]
    flags += ["--kubeconfig", kubeconfig, "--namespace", "mesh"]

    def passes():
        outcome = site.meshctl("check")
        assert outcome.status == 0, outcome.out
        return outcome.out

    control_plane = ControlPlane(site.api.namespace, tmp_path, "127.0.0.1:15010", *flags)
    try:
        control_plane.wait_until_ready()
        report = eventually(passes, 60)
        assert all(f"ok    new pods in namespace {name} get a sidecar" in report for name in ("book", "shop")), report
        assert "forbidden" not in control_plane.log.read_text().lower()

        assert site.meshctl("uninstall").status == 0
        eventually(lambda: control_plane.events(message="cannot claim the Lease"))
        assert "meshctl-ca-root" not in {each["metadata"]["name"] for each in site.list("ConfigMap")}
        assert not site.list("Lease", "mesh") and site.find("Secret", "meshctl-ca", "mesh")
    finally:
        control_plane.kill()
