"""Finding the API server and our credentials for it, in a pod and from a kubeconfig."""

import subprocess
import sys

import pytest
import yaml

from controlplane.errors import UserError
from controlplane.kube import access
from controlplane.kube.proxy import ProxyUrl
from tests.support import certificates


@pytest.fixture
def ca_bundle(tmp_path, monkeypatch):
    for name in ("KUBECONFIG", "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return certificates.make(tmp_path, "ca", is_ca=True).certificate.rename(tmp_path / "ca.crt")


def test_a_pods_token_is_read_again_for_each_request(ca_bundle, monkeypatch):
    monkeypatch.setattr(access, "SERVICE_ACCOUNT", ca_bundle.parent)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    with pytest.raises(UserError, match="cannot load the credentials"):
        access.load_access(None, None)
    (ca_bundle.parent / "token").write_text("old\n")
    found = access.load_access(None, None)
    (ca_bundle.parent / "token").write_text("new\n")
    assert (found.server, found.headers()) == ("https://[fd00::1]:6443", [("authorization", "Bearer new")])


@pytest.mark.parametrize(
    ("more", "proxy"), [({}, None), ({"tls-server-name": "api"}, None), ({}, "http://127.0.0.1:1")]
)
def test_a_kubeconfig_is_read(ca_bundle, monkeypatch, more, proxy):
    content = {
        "current-context": "a",
        "contexts": [{"name": name, "context": {"cluster": "c", "user": name}} for name in "ab"],
        "clusters": [
            {"name": "c", "cluster": {"server": "https://k.test/", "certificate-authority": "ca.crt", **more}}
        ],
        "users": [{"name": name, "user": {"token": f"of-{name}"}} for name in "ab"],
    }
    (file := ca_bundle.parent / "kubeconfig").write_text(yaml.safe_dump(content))
    if proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
    found = access.load_access(str(file), "b")
    assert (found.server, found.headers()) == ("https://k.test", [("authorization", "Bearer of-b")])
    assert (found.server_name, found.proxy and str(found.proxy)) == (more.get("tls-server-name"), proxy)
    assert len(found.tls.get_ca_certs()) == 1


@pytest.fixture
def in_pod(ca_bundle, monkeypatch):
    monkeypatch.setattr(access, "SERVICE_ACCOUNT", ca_bundle.parent)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "10.96.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    (ca_bundle.parent / "token").write_text("token")


@pytest.mark.parametrize(("no_proxy", "proxy"), [("10.96.0.0/12", None), ("10.0.0.0/16", "http://127.0.0.1:1")])
def test_a_pod_heeds_its_proxy_settings(in_pod, monkeypatch, no_proxy, proxy):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert access.load_access(None, None).proxy == (proxy and ProxyUrl.parse(proxy))


def test_a_server_in_a_pod_does_not_import_the_kubernetes_library(in_pod):
    program = f"""
import pathlib, sys
import controlplane.app
from controlplane.kube import access
access.SERVICE_ACCOUNT = pathlib.Path({str(access.SERVICE_ACCOUNT)!r})
print(access.load_access(None, None).server, "kubernetes" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).startswith("https://10.96.0.1:443 False")
