"""Checks of the proxies, as the control plane's replicas see them."""

import re
from collections.abc import Iterator, Sequence

from controlplane.api.introspection_pb2 import Proxy, TypeStatus
from meshctl import defaults
from meshctl.client import control_plane
from meshctl.client.control_plane import list_proxies
from meshctl.install.objects import Ref, list_all
from meshctl.kube import KubeCluster, is_running
from meshctl.output.words import some
from meshctl.tools.check.result import CheckResult, failure, ok, warning

_USE_TESTED_ENVOY = (
    f"meshctl is tested with Envoy {defaults.TESTED_ENVOY}: "
    f"run `meshctl install` with `--envoy-image {defaults.ENVOY_IMAGE}`, then restart injected pods"
)


def envoy_image(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    """Checks the image's tag, since an Envoy that is too old may never connect to report its version."""
    deployment = Ref("Deployment", defaults.NAME, namespace).find(cluster)
    arguments = deployment["spec"]["template"]["spec"]["containers"][0].get("args", ()) if deployment else ()
    match = re.search(r"--envoy-image[ =](\S+:(?:[a-z]+-)*v(1\.\d+)\S*)", " ".join(arguments))
    if match and match[2] != defaults.TESTED_ENVOY:
        yield failure(f"new sidecars get {match[1]}, an untested Envoy version", _USE_TESTED_ENVOY)


def connected(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    # Listed first, so that a pod which starts meanwhile is not taken for one that failed to connect.
    pods = list_all(cluster, "Pod", labelSelector=defaults.PROXY_LABEL)
    answers = control_plane.ask_replicas(cluster, control_plane.find_replicas(cluster, namespace), list_proxies)
    silent = [answer for answer in answers if answer.problem]
    for answer in silent:
        hint = "its proxies are not checked; asking it takes a running pod and the right to create pods/portforward"
        yield failure(f"replica {answer.replica} does not answer: {answer.problem}", hint)
    proxies = [proxy for answer in answers for proxy in answer.proxies]
    if not silent:
        running = (pod["metadata"] for pod in pods if is_running(pod) and "deletionTimestamp" not in pod["metadata"])
        expected = {f"{metadata['name']}.{metadata['namespace']}" for metadata in running}
        if absent := sorted(expected - set(map(_name, proxies))):
            hint = f"see the log of their istio-proxy container; they must reach meshctl.{namespace}.svc:15012"
            yield failure(f"proxies are not connected: {some(absent)}", hint)
    if proxies:
        yield _sync(proxies)
        yield _versions(proxies)


def _name(proxy: Proxy) -> str:
    return f"{proxy.name}.{proxy.namespace}"


def _sync(proxies: Sequence[Proxy]) -> CheckResult:
    def in_state(state: int) -> list[str]:
        return [_name(proxy) for proxy in proxies if any(status.state == state for status in proxy.types)]

    if rejecting := in_state(TypeStatus.REJECTED):
        return failure(f"proxies rejected their config: {some(rejecting)}", "`meshctl proxy-status` gives the reasons")
    if stale := in_state(TypeStatus.STALE):
        return warning(f"proxies are behind: {some(stale)}", "if it lasts, see `meshctl proxy-status`")
    return ok(f"all connected proxies are in sync ({len(proxies)})")


def _versions(proxies: Sequence[Proxy]) -> CheckResult:
    untested = [
        f"{_name(proxy)} ({proxy.envoy_version or 'unknown'})"
        for proxy in proxies
        if not proxy.envoy_version.startswith(f"{defaults.TESTED_ENVOY}.")
    ]
    if untested:
        return failure(f"proxies run an untested Envoy version: {some(untested)}", _USE_TESTED_ENVOY)
    return ok(f"all connected proxies run Envoy {defaults.TESTED_ENVOY}")
