"""Whether mistakes are refused. The API server admits everything that the webhook does not answer for, silently."""

from collections.abc import Iterator

from meshctl import defaults
from meshctl.install.objects import Ref, collection
from meshctl.kube import Cluster, RefusedError
from meshctl.tools.check.findings import CheckResult, ok, warning


def mistakes_are_refused(cluster: Cluster, namespace: str) -> Iterator[CheckResult]:
    """Tries broken settings, which are not stored: those are reviewed beside Istio too."""
    settings = Ref("ConfigMap", defaults.NAME, namespace)
    broken = {"metadata": {"name": settings.name}, "data": {"mesh": "[meshctl check"}}
    method, path = ("PUT", settings.path) if settings.find(cluster) else ("POST", collection("ConfigMap", namespace))
    try:
        cluster.write(method, f"{path}?dryRun=All", broken, f"try a change to {settings}")
    except RefusedError as error:
        if "validate.meshctl.io" not in str(error):
            raise
        yield ok("`kubectl apply` refuses config that has errors")
    else:
        hint = f"the API server must reach Service {namespace}/meshctl on 443, and so its pods on 15017"
        yield warning("`kubectl apply` admits config that has errors", hint)
