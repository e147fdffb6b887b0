"""Which pods the injection webhook is called for. The selectors in manifests/webhook.yaml say the same."""

from collections.abc import Mapping

OWN = "meshctl.io/injection"
ISTIO_INJECTION = "istio-injection"
REVISION = "istio.io/rev"
INJECT = "sidecar.istio.io/inject"

Labels = Mapping[str, str]


def asks_for_sidecar(namespace: str, namespace_labels: Labels, pod_labels: Labels) -> bool:
    """Where Istio is installed, the sidecar is Istio's unless the namespace has our own label."""
    if namespace == "kube-system" or pod_labels.get(INJECT) == "false":
        return False
    if (choice := namespace_labels.get(OWN, namespace_labels.get(ISTIO_INJECTION))) is not None:
        return choice == "enabled"
    return REVISION in namespace_labels or REVISION in pod_labels or pod_labels.get(INJECT) == "true"
