"""What a cluster already holds of meshctl and of Istio."""

import itertools

from meshctl import defaults
from meshctl.install.manifests import Settings, render_folder
from meshctl.install.objects import WEBHOOKS, Ref, is_ours, list_all
from meshctl.kube import Cluster, Object


def installed_namespace(cluster: Cluster) -> str | None:
    """Read from the binding, which an install makes before anything runs and an uninstall removes last."""
    binding = Ref("ClusterRoleBinding", defaults.NAME).find(cluster)
    return str(binding["subjects"][0]["namespace"]) if binding and is_ours(binding) else None


def istio_injectors(cluster: Cluster) -> list[Object]:
    webhooks = (each for configuration in list_all(cluster, WEBHOOKS) for each in configuration.get("webhooks", ()))
    return [each for each in webhooks if each["name"].endswith("sidecar-injector.istio.io")]


def has_istio(cluster: Cluster) -> bool:
    """CRDs alone do not count: removing Istio leaves them behind."""
    return bool(istio_injectors(cluster) or list_all(cluster, "Deployment", labelSelector="app=istiod"))


def gateway_name(cluster: Cluster, namespace: str, *, beside_istio: bool = False) -> str:
    """A gateway that we have installed keeps its name, and so its load balancer's address."""
    if is_ours(Ref("Service", defaults.GATEWAY_BESIDE_ISTIO, namespace).find(cluster)):
        return defaults.GATEWAY_BESIDE_ISTIO
    holders = [Ref(kind, defaults.GATEWAY, namespace).find(cluster) for kind in ("Service", "Deployment")]
    is_available = all(is_ours(each) for each in holders if each) if any(holders) else not beside_istio
    return defaults.GATEWAY if is_available else defaults.GATEWAY_BESIDE_ISTIO


def installed_gateway(cluster: Cluster, namespace: str) -> str | None:
    name = gateway_name(cluster, namespace)
    return (
        name if any(is_ours(Ref(kind, name, namespace).find(cluster)) for kind in ("Service", "Deployment")) else None
    )


def images_of(deployment: Object | None) -> tuple[str, str]:
    """meshctl's and Envoy's, as the control plane's flags name them."""
    containers = deployment["spec"]["template"]["spec"]["containers"] if deployment and is_ours(deployment) else ()
    words = [part for each in containers for word in each.get("args", ()) for part in word.split("=", 1)]
    following = dict(itertools.pairwise(words))
    return following.get("--image", defaults.IMAGE), following.get("--envoy-image", defaults.ENVOY_IMAGE)


def installed_add_ons(cluster: Cluster, namespace: str) -> dict[str, Ref]:
    """The DaemonSet of each."""
    shipped = ((name, each) for name in defaults.ADD_ONS for each in render_folder(Settings(namespace), name))
    refs = {name: Ref.to(each) for name, each in shipped if each["kind"] == "DaemonSet"}
    return {name: ref for name, ref in refs.items() if is_ours(ref.find(cluster))}
