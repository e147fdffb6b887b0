"""Credentials that are read without the `kubernetes` library."""

import pytest
import yaml

from controlplane.errors import UserError
from controlplane.kube import access
from tests.support import certificates


@pytest.fixture
def roots(tmp_path, monkeypatch):
    for name in ("KUBECONFIG", "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return certificates.make(tmp_path, "ca", is_ca=True).certificate.rename(tmp_path / "ca.crt")


def test_a_pods_token_is_read_again_for_each_request(roots, monkeypatch):
    monkeypatch.setattr(access, "SERVICE_ACCOUNT", roots.parent)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    with pytest.raises(UserError, match="cannot load the credentials"):
        access.load_access(None, None)
    (roots.parent / "token").write_text("old\n")
    found = access.load_access(None, None)
    (roots.parent / "token").write_text("new\n")
    assert (found.server, found.headers()) == ("https://[fd00::1]:6443", [("authorization", "Bearer new")])


@pytest.mark.parametrize(
    ("more", "proxy"), [({}, None), ({"tls-server-name": "api"}, None), ({}, "http://127.0.0.1:1")]
)
def test_a_kubeconfig_means_the_same_as_to_the_library(roots, monkeypatch, more, proxy):
    content = {
        "current-context": "a",
        "contexts": [{"name": name, "context": {"cluster": "c", "user": name}} for name in "ab"],
        "clusters": [
            {"name": "c", "cluster": {"server": "https://k.test/", "certificate-authority": "ca.crt", **more}}
        ],
        "users": [{"name": name, "user": {"token": f"of-{name}"}} for name in "ab"],
    }
    (file := roots.parent / "kubeconfig").write_text(yaml.safe_dump(content))
    if proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
    ours, theirs = (
        (each.server, each.tls.get_ca_certs(), each.headers(), each.server_name, each.proxy)
        for each in (access.load_access(str(file), "b"), access._by_library(str(file), "b", is_in_pod=False))
    )
    assert ours == theirs and ours[2:] == ([("authorization", "Bearer of-b")], more.get("tls-server-name"), proxy)
