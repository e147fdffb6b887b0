"""All the checks, causes before their effects."""

from collections.abc import Iterator

from meshctl.install import survey
from meshctl.kube import Cluster, RefusedError
from meshctl.tools.check import components, injection, policies, proxies, trust, validation
from meshctl.tools.check.findings import CheckResult, failure

_CHECKS = (
    components.objects_exist,
    components.permissions,
    components.control_plane,
    trust.root_certificate,
    components.gateway,
    components.add_ons,
    injection.namespaces,
    validation.mistakes_are_refused,
    proxies.envoy_image,
    proxies.connected,
    policies.enforced,
)


def run_checks(cluster: Cluster) -> Iterator[CheckResult]:
    yield components.kubernetes_version(cluster)
    namespace = survey.installed_namespace(cluster)
    if namespace is None:
        yield failure("meshctl is not installed: there is no ClusterRoleBinding meshctl", "run `meshctl install`")
        return
    for check in _CHECKS:
        try:
            yield from check(cluster, namespace)
        except RefusedError as error:
            yield failure(str(error), "this check did not finish; run it as an administrator of the cluster")
