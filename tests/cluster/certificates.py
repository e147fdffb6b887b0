"""The certificates and roots that proxies hold, and a root to replace them with."""

import base64
import json
import uuid

from cryptography import x509

from tests.cluster.workloads import PATIENCE
from tests.support.components import eventually


def certificates(workloads):
    """What each sidecar holds now, by Envoy's own account: (its certificate, the roots that it trusts)."""
    held = []
    for pod in sorted(workloads.pods()):
        _, dump = workloads.fetch(pod, "http://127.0.0.1:15000/config_dump?resource=dynamic_active_secrets")
        secrets = {each["name"]: each["secret"] for each in json.loads(dump)["configs"]}
        chain = _decode(secrets["default"]["tls_certificate"]["certificate_chain"])
        held.append((chain[0], set(_decode(secrets["ROOTCA"]["validation_context"]["trusted_ca"]))))
    return held


def _decode(source):
    pem = source["inline_string"].encode() if "inline_string" in source else base64.b64decode(source["inline_bytes"])
    return x509.load_pem_x509_certificates(pem)


def make_authority(node, folder):
    options = ["-x509", "-noenc", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "365"]
    names = ["-subj", "/O=The next root", "-addext", "keyUsage=critical,keyCertSign"]
    node.namespace.run("openssl", "req", *options, *names, "-keyout", f"{folder}/key", "-out", f"{folder}/cert")
    return (folder / "cert").read_text(), (folder / "key").read_text()


def _roots_folder(workloads, pod):
    spec = workloads.get("pod", pod)["spec"]
    [volume] = [each["name"] for each in spec["volumes"] if each.get("configMap", {}).get("name") == "meshctl-ca-root"]
    [proxy] = [each for each in spec["initContainers"] + spec["containers"] if each["name"] == "istio-proxy"]
    return next(mount["mountPath"] for mount in proxy["volumeMounts"] if mount["name"] == volume)


def await_mounted(workloads, pem):
    """A proxy checks the control plane's certificate against a file, which the kubelet keeps up to date."""
    eventually(lambda: pem in workloads.get("configmap", "meshctl-ca-root")["data"]["root-cert.pem"], PATIENCE)

    def mounted(pod):
        # A change to the pod makes the kubelet look now, and not within the next minute or two.
        workloads.kubectl("annotate", "--overwrite", "pod", pod, f"touched={uuid.uuid4()}")
        read = f'echo "$(<{_roots_folder(workloads, pod)}/root-cert.pem)"'
        return pem in workloads.kubectl("exec", pod, "-c", "istio-proxy", "--", "bash", "-c", read)

    for pod in workloads.pods("--selector=app.kubernetes.io/name!=meshctl"):
        eventually(lambda pod=pod: mounted(pod), PATIENCE)
