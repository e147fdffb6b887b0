"""All the checks, causes before their effects."""

from collections.abc import Iterator

from meshctl.install.objects import installed_namespace
from meshctl.kube import KubeCluster, RefusedError
from meshctl.tools.check import capture, components, images, workloads
from meshctl.tools.check.components import CheckResult, failure

_CHECKS = (
    components.objects_exist,
    components.permissions,
    components.control_plane,
    components.root_certificate,
    components.gateway,
    components.gateway_classes,
    components.add_ons,
    capture.pods_captured,
    workloads.injection,
    workloads.validation,
    images.images,
    workloads.proxies_connected,
    workloads.policies_enforced,
)


def run_checks(cluster: KubeCluster) -> Iterator[CheckResult]:
    yield components.kubernetes_version(cluster)
    namespace = installed_namespace(cluster)
    if namespace is None:
        yield failure("meshctl is not installed: there is no ClusterRoleBinding meshctl", "run `meshctl install`")
        return
    for check in _CHECKS:
        try:
            yield from check(cluster, namespace)
        except RefusedError as error:
            yield failure(str(error), "this check did not finish; run it as an administrator of the cluster")
