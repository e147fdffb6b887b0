"""The check that security policies have proxies to enforce them. It runs the compiler, as `analyze` does."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from controlplane.config.diagnostics import Code, Diagnostic
from controlplane.config.keys import CONFIG_MAP, GATEWAY, NAMESPACE, POD, SERVICE, SIDECAR, WORKLOAD_ENTRY
from controlplane.config.kinds import KINDS
from controlplane.config.kubernetes.pod import ISTIOD
from controlplane.explain.diagnostics import voids_policy
from meshctl.inputs.cluster import read_cluster
from meshctl.inputs.files import Files
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import RawInputs, parse_inputs
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.objects import ParseCache
from meshctl.kube import KubeCluster
from meshctl.output.words import some
from meshctl.tools.check.result import CheckResult, CheckStatus, ok, warning

_CONTEXT = (NAMESPACE, POD, SERVICE, CONFIG_MAP, GATEWAY, SIDECAR, WORKLOAD_ENTRY)
_KINDS = [kind for kind in KINDS if kind.is_security_policy or kind.group_kind in _CONTEXT]
_MOST_RESULTS = 20


def enforced(cluster: KubeCluster, namespace: str) -> Iterator[CheckResult]:
    reading = RawInputs(Files(), read_cluster(cluster, _KINDS, [namespace], namespace), namespace)
    mesh = CompiledMesh(parse_inputs(reading, InputOptions(mesh_namespace=namespace), ParseCache()))
    if reading.cluster.limits:
        hidden = some(sorted(limited.kind for limited in reading.cluster.limits))
        yield warning(
            f"policies are checked only in part: you may not list every {hidden}", "run this as an administrator"
        )
    policies = [key for kind in _KINDS if kind.is_security_policy for key in mesh.keys(kind.group_kind)]
    grouped, left_to_istio = defaultdict[CheckResult, list[str]](list), []
    for diagnostic in itertools.chain.from_iterable(map(mesh.diagnostics, policies)):
        if diagnostic.code is not Code.NO_PROXY:
            continue
        if ISTIOD in diagnostic.absent and mesh.inputs.coverage.why_unknown(ISTIOD):
            left_to_istio.append(str(diagnostic.subject))
        else:
            result = CheckResult(_status(mesh, diagnostic), diagnostic.message, diagnostic.hint)
            grouped[result].append(str(diagnostic.subject))
    found = sorted(grouped, key=lambda result: result.status is not CheckStatus.FAILURE)
    for result in found[:_MOST_RESULTS]:
        yield result._replace(message=f"{some(grouped[result])}: {result.message}")
    if more := found[_MOST_RESULTS:]:
        yield CheckResult(
            more[0].status, f"policies leave pods unprotected in {len(more)} more ways", "run `meshctl analyze`"
        )
    if left_to_istio:
        hint = "move those pods to meshctl before Istio is removed"
        yield warning(f"on pods with Istio's proxy, only Istio enforces {some(left_to_istio)}", hint)
    if policies and not (found or left_to_istio or reading.cluster.limits):
        yield ok(f"security policies select no pod that lacks a proxy ({len(policies)})")


def _status(mesh: CompiledMesh, diagnostic: Diagnostic) -> CheckStatus:
    return CheckStatus.FAILURE if voids_policy(mesh.db, diagnostic) else CheckStatus.WARNING
