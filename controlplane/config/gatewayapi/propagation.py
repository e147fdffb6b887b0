"""Which of the labels and annotations that a Gateway asks for may be put on its objects.

Injectors and controllers obey some of them, and would start programs or hand out credentials for the Gateway's author.
"""

import re
from collections.abc import Mapping
from typing import Literal

import msgspec

from controlplane.config.schema.spec import Invalid
from controlplane.config.schema.yaml_text import YAML_MAP

Section = Literal["labels", "annotations"]
SERVICE_TYPE = "networking.istio.io/service-type"
_MAX_NAME_LENGTH = 317

# As NAME=VALUE: what meshctl, Istio and a Deployment tell their pods by.
_RESERVED_LABELS = re.compile(
    r"(?!service\.istio\.io/canonical-)([^/=]+\.)?(istio\.io|meshctl\.io|gateway\.networking\.k8s\.io)/.*"
    r"|(istio|istio-locality|pod-template-hash)=.*"
    r"|app=(istiod|istio-.*gateway)"
    r"|app\.kubernetes\.io/(name|part-of|managed-by)=(istiod|meshctl(-.*)?)",
    re.DOTALL,
)
_MESH_ANNOTATIONS = re.compile(r"([^/]+\.)?(istio|meshctl)\.io/.*")
_FOR_PROXY = re.compile(
    r"sidecar\.istio\.io/(logLevel|proxy(CPU|Memory)(Limit)?|statsInclusion(Prefixes|Suffixes|Regexps))"
    r"|proxy\.istio\.io/config|prometheus\.istio\.io/merge-metrics|meshctl\.io/(drain-seconds|max-connections)"
)
_FOR_SERVICE = ("networking.istio.io/exportTo", "networking.istio.io/traffic-distribution", SERVICE_TYPE)
_GRANTS_ACCESS = re.compile(
    r".*(inject|sidecar|workload.identity|aadpodidbinding|service-proxy-name).*"
    r"|([^/]+\.)?(iam|eks|cni|vault|consul|dapr|linkerd|kuma|ovn|spiffe|openshift)\.[^/]+/.*"
    r"|(ipam|network|policy|proxy)\.cilium\.io/.*"
    r"|([^/]+\.)?security\.(alpha|beta)\.kubernetes\.io/.*|(pod-identity\.alibabacloud\.com|io\.kubernetes\.cri-o).*"
    r"|kubernetes\.io/(service-account.*|enforce-mountable-secrets)",
    re.IGNORECASE,
)
# Tools keep their records in these, and would take an object that has them for one of their own.
_RECORDS = re.compile(
    r"([^/]+\.)?(kubectl\.kubernetes\.io|config\.(kubernetes|k8s)\.io|argoproj\.io|fluxcd\.io|helm\.sh|k14s\.io)/.*"
    r"|gateway\.istio\.io/controller-version"
)


def refusal(section: Section, name: str, value: str, *, is_of_class: bool) -> tuple[str, str] | None:
    """Why it is left out, and a hint. What a GatewayClass asks for is the word of the cluster's operator."""
    if len(name) > _MAX_NAME_LENGTH:  # The patterns would also be slow on it.
        return "Kubernetes refuses a name this long", "shorten it"
    if name.startswith("deployment.kubernetes.io/"):
        return "Kubernetes keeps its own records in this", "remove it"
    if section == "labels" and _RESERVED_LABELS.fullmatch(f"{name}={value}"):
        return "this label has a meaning to the mesh", "choose another"
    if section == "annotations" and _MESH_ANNOTATIONS.fullmatch(name):
        if _FOR_PROXY.fullmatch(name) or name in _FOR_SERVICE:
            return None
        hint = "remove it, or run a gateway of your own and name its Service in the Gateway's spec.addresses"
        return "a Gateway's own proxies do not take this annotation", hint
    if _GRANTS_ACCESS.fullmatch(name) and not is_of_class:
        reason = "this may have another controller add a container, or give access to a network or to credentials"
        return reason, "have the cluster's operator set it in the parameters of a GatewayClass"
    return None


def without_variables(text: str) -> str | None:
    """The proxy's settings without `proxyMetadata`, if they have it. Bash runs what some variables hold."""
    try:
        settings = YAML_MAP.convert(text)
    except Invalid:
        return None  # None of it applies.
    kept = {name: value for name, value in settings.items() if name not in ("proxyMetadata", "proxy_metadata")}
    return msgspec.json.encode(kept).decode() if len(kept) < len(settings) else None


def is_for_proxy(annotation: str) -> bool:
    """Whether it means something on a pod alone."""
    return bool(_FOR_PROXY.fullmatch(annotation))


def without_records(annotations: Mapping[str, object]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (name, value) for name, value in annotations.items() if isinstance(value, str) and not _RECORDS.fullmatch(name)
    )
