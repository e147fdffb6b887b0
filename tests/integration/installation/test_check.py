import base64
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from meshctl.cli import main
from meshctl.install.objects import VALIDATORS, Ref
from tests.support.components import eventually
from tests.support.installation import made_up_istio
from tests.support.objects import manifest
from tests.support.terminal import assert_colour_follows_the_terminal

ENABLED = {"meshctl.io/injection": "enabled"}


def root(days):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("O=test")
    end = datetime.now(UTC) + timedelta(days=days)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, end - timedelta(days=999), end)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def publish(site, pem, namespace="istio-system"):
    site.delete("ConfigMap", "meshctl-ca-root", namespace)
    site.create(manifest("v1", "ConfigMap", "meshctl-ca-root", namespace) | {"data": {"root-cert.pem": pem}})


@pytest.fixture
def healthy(site):
    """An installation, with what its controllers and its control plane would have written."""
    site.install()
    site.finish_rollout("meshctl")
    site.finish_rollout("istio-ingressgateway")
    publish(site, pem := root(365))
    site.set_ca_bundle(base64.b64encode(pem.encode()).decode())

    def passes():
        outcome = site.meshctl("check")
        assert outcome.status == 0, outcome.out
        return True

    eventually(passes)
    return site


def hints(site, *findings):
    """The hint that follows each of these, once the API server's caches have caught up."""

    def look():
        outcome = site.meshctl("check")
        lines = outcome.out.splitlines()
        assert all(finding in outcome.out for finding in findings), outcome
        assert outcome.status == ("FAIL" in outcome.out)
        return [next(lines[n + 1] for n, line in enumerate(lines) if finding in line) for finding in findings]

    return eventually(look)


def test_with_no_installation(site):
    assert hints(site, "FAIL  meshctl is not installed") == ["      hint: run `meshctl install`"]


def test_a_terminal_gets_colour(site):
    arguments = ["check", "--kubeconfig", str(site.api.kubeconfig)]
    assert_colour_follows_the_terminal(lambda: site.inside(lambda: main(arguments)), "FAIL")


def test_broken_components(healthy):
    healthy.install("--envoy-image", "envoyproxy/envoy:v1.31.0")
    healthy.patch(Ref("Deployment", "istio-ingressgateway", "istio-system"), {"spec": {"replicas": 0}})
    healthy.delete("RoleBinding", "meshctl", "istio-system")
    healthy.add_pod("meshctl-a", "istio-system", {"app.kubernetes.io/name": "meshctl"}, {"phase": "Pending"})
    missing, denied, rollout, scaled, version, _ = hints(
        healthy,
        "FAIL  missing: RoleBinding istio-system/meshctl",
        "FAIL  the control plane may not create secrets, create leases",
        "FAIL  the control plane is not ready",
        "FAIL  the gateway is scaled to 0",
        "FAIL  new sidecars get envoyproxy/envoy:v1.31.0, an untested Envoy version",
        "FAIL  replica meshctl-a.istio-system does not answer: it is Pending",
    )
    assert "meshctl install" in missing and "meshctl install" in denied
    assert "logs deployment/meshctl" in rollout and "scale" in scaled and "--envoy-image" in version


def test_a_validating_webhook_that_is_not_reached_or_not_trusted(healthy):
    [hint] = hints(healthy, "warn  `kubectl apply` admits config that has errors")
    assert "15017" in hint and not healthy.find("ConfigMap", "meshctl", "istio-system")
    healthy.set_ca_bundle(base64.b64encode(root(365).encode()).decode(), [VALIDATORS])
    hints(healthy, "FAIL  the webhook's caBundle is not the root certificate")


def test_roots(healthy):
    healthy.namespace("book")
    publish(healthy, root(365), "book")
    publish(healthy, root(10))
    hints(
        healthy,
        "warn  a root certificate is valid only until",
        "FAIL  ConfigMap meshctl-ca-root holds other roots in book",
        "FAIL  the webhook's caBundle is not the root certificate",
    )
    publish(healthy, root(-1))
    hints(healthy, "FAIL  the root certificate expired")
    publish(healthy, "not PEM")
    hints(healthy, "holds no root certificate")


def test_namespaces_that_cannot_have_sidecars(healthy):
    healthy.namespace("book")
    healthy.add_pod("old", "book", {}, {"phase": "Running"})
    healthy.add_pod("opted-out", "book", {"sidecar.istio.io/inject": "false"}, {"phase": "Running"})
    healthy.add_pod("cut-off", "book", {"meshctl.io/proxy": "sidecar"}, {"phase": "Running"})
    healthy.create(made_up_istio()[-1])
    healthy.namespace("book", ENABLED)
    healthy.namespace("both", ENABLED | {"istio-injection": "enabled"})
    healthy.namespace("guarded", ENABLED | {"pod-security.kubernetes.io/enforce": "baseline"})
    security, unreachable, both, restart, _ = hints(
        healthy,
        "FAIL  Pod Security in namespace guarded refuses NET_ADMIN",
        "FAIL  cannot create a pod in namespace book: Internal error occurred: failed calling webhook",
        "FAIL  namespace both is labelled for Istio too",
        "warn  pods in namespace book have no meshctl sidecar: old",
        "FAIL  proxies are not connected: cut-off.book",
    )
    assert "15017" in unreachable and "istio-injection=disabled" in both and "rollout restart" in restart
    assert len(healthy.list("Pod")) == 3

    assert "--with capture" in security and "capture.enabled=true" in security and "privileged" not in security


def test_a_user_without_rights_is_told_so(site):
    site.namespace("book")
    site.create(manifest("v1", "ServiceAccount", "nobody", "book"))
    kubeconfig = site.api.write_kubeconfig("nobody", site.api.kubectl("create", "token", "nobody", "-n", "book"))
    for command in ("install", "uninstall", "check", "proxy-status"):
        outcome = site.meshctl(command, kubeconfig=kubeconfig)
        [line] = outcome.err.splitlines()
        assert outcome.status == 1 and line.startswith("error: cannot read") and "forbidden" in line
