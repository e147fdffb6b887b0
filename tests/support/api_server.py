"""A real etcd and kube-apiserver in a network namespace, driven with real kubectl."""

import secrets

import yaml

from meshctl.errors import CommandError
from tests.support.components import eventually, require, require_namespaces


def _documents(manifests):
    return yaml.dump_all(manifests, Dumper=yaml.CSafeDumper)


class ApiServer:
    def __init__(self, namespace, folder):
        require("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl")
        require_namespaces()
        self.namespace, self.folder = namespace, folder
        self.url, self.ca_bundle = "https://127.0.0.1:6443", folder / "pki/apiserver.crt"
        self.token = token = secrets.token_hex(16)
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig("admin", token)
        namespace.run("openssl", "genrsa", "-out", f"{folder}/accounts.key", "2048")
        namespace.spawn(["etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync"], folder / "etcd.log")
        self.start()

    def write_kubeconfig(self, name, token):
        cluster = {"server": self.url, "certificate-authority": str(self.ca_bundle)}
        content = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(content))
        return path

    def start(self):
        flags = {
            "etcd-servers": "http://127.0.0.1:2379",
            "cert-dir": self.folder / "pki",
            "bind-address": "127.0.0.1",
            "advertise-address": "10.244.0.1",
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "token-auth-file": self.folder / "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://test",
            "service-account-key-file": self.folder / "accounts.key",
            "service-account-signing-key-file": self.folder / "accounts.key",
            "disable-admission-plugins": "ServiceAccount",
        }
        argv = ["kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())]
        self.process = self.namespace.spawn(argv, self.folder / "kube-apiserver.log")
        eventually(lambda: self.succeeds("get", "--raw", "/readyz"), 120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def run_endpoint_slice_controller(self):
        flags = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        argv = ["kube-controller-manager", *flags, "--controllers=endpointslice-controller"]
        self.namespace.spawn(argv, self.folder / "kube-controller-manager.log")

    def kubectl(self, *arguments, stdin=""):
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        return self.namespace.run("env", "NO_PROXY=*", "kubectl", *flags, *map(str, arguments), stdin=stdin)

    def succeeds(self, *arguments):
        try:
            self.kubectl(*arguments)
        except CommandError:
            return False
        return True

    def apply(self, *manifests):
        self.kubectl("apply", "-f", "-", stdin=_documents(manifests))
        # There is no kubelet to report on pods.
        if pods := [each for each in manifests if each["kind"] == "Pod"]:
            flags = ["--server-side", "--force-conflicts", "--subresource=status"]
            self.kubectl("apply", *flags, "-f", "-", stdin=_documents(pods))

    def delete(self, *manifests):
        self.kubectl("delete", "--ignore-not-found", "-f", "-", stdin=_documents(manifests))

    def install_crds(self, manifests):
        self.kubectl("apply", "-f", manifests / "crds.yaml")
        eventually(lambda: self.succeeds("wait", "--for=condition=Established", "crd", "--all"))
