"""Ingress and IngressClass, and the annotations that an Ingress carries for other controllers.

Their mistakes are kept as `problems`, to be reported only if the object is ours.
"""

import re
from typing import Annotated, Any, Literal

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report
from controlplane.config.kubernetes.reported import ANNOTATION, OWN_ADDRESSES, PREFIX, Reported, reported
from controlplane.config.meta import Meta, annotations_of
from controlplane.config.schema.scalars import DnsLabel, OptionalDnsLabel, Port, SecretName, host_name
from controlplane.config.schema.spec import NARROWS, REQUIRED, IfBroken, Invalid, NotSupported, Scalar, Spec, decode
from controlplane.model.balancer import PathMatch, ProviderName
from controlplane.model.value import Value

_CONTROLLER = re.compile(
    r"(.+\.)?(ingress\.kubernetes\.io|haproxy\.(org|com)|haproxy-ingress\.github\.io|nginx\.(org|com)|konghq\.com"
    r"|projectcontour\.io|networking\.gke\.io|ingress\.(cilium\.io|pomerium\.io|citrix\.com|appscode\.com)"
    r"|ingress\.(bluemix\.net|cloud\.ibm\.com)|router\.openshift\.io|apisix\.apache\.org|f5\.com|higress\.io"
    r"|ngrok\.com|getambassador\.io|traefik\.(io|containo\.us))/.*"
    r"|zalando\.org/skipper-.*|kubernetes\.io/ingress\.(?!class$).*"
)
# These go by their words, since every controller spells them in its own way and adds more with each release.
_SOURCE_LISTS = r"(white|black|allow|deny|block)-?list|source-ranges?|src-ranges?"
_AUTHENTICATION = r"o?auth[nz2]?|authentication|authorization|jwt|oidc|sso"
_CLIENT_CERTIFICATES = r"auth-tls|client-(ca|crl|cert|certificate)|mutual|mtls|tls-options|ssl-profile|verify-client"
_FIREWALLS = r"waf(v2)?|modsecurity|owasp|app-protect|acl|csrf|(allow|block)-methods|allowed|conditions"
_NETWORKS = r"inbound-cidrs|security-groups?|scheme|private-ip|internal|entry-?points"
# What these hold or name cannot be judged.
_OPAQUE = (
    r"snippets?|middlewares?|plugins?|polic(y|ies)|modules|skipper-(filter|predicate|routes)"
    r"|(config|cr)-(backend|frontend|global|defaults|proxy|sections)|^config$"
)
_OF_WHOLE_HOST = rf"{_CLIENT_CERTIFICATES}|server-snippets?|frontend|global-config"
# These have one of the words above, and keep no client out.
_HARMLESS = r"limit|cors|(ssl|tls|negotiation|hash|lb|balancer)-policy|(upstream|backend|forwarded)-scheme|cache"
_OFF = {"", "false", "off", "none"}
_OPEN_VALUES = {
    r"scheme": {"internet-facing"},
    r"entry-?points": {"web", "websecure", "http", "https"},
    r"(white|allow)-?list|inbound-cidrs": {"0.0.0.0/0", "::/0"},
}
CLASS_ANNOTATION = "kubernetes.io/ingress.class"
SHARING_ANNOTATION = "meshctl.io/share-hosts-with"
_DEFAULT_ANNOTATION = "ingressclass.kubernetes.io/is-default-class"
_ISTIO = "istio.io/ingress-controller"
_CONTROLLERS = {
    ProviderName.GATEWAY.value: ProviderName.GATEWAY,
    _ISTIO: ProviderName.GATEWAY,
    ProviderName.HAPROXY.value: ProviderName.HAPROXY,
}
_OWN_ANNOTATIONS = (SHARING_ANNOTATION, ANNOTATION, OWN_ADDRESSES)
_ANSWERS_503 = "requests for it are answered with 503"
_PATTERN_CHARACTER = re.compile(r"[][(){}|^$+*\\]")


def _has(words: str, name: str) -> bool:
    return bool(re.search(rf"(^|-)({words})($|-)", re.sub(r"[._]", "-", name.rpartition("/")[2].lower())))


def is_of_another_controller(name: str) -> bool:
    return bool(_CONTROLLER.fullmatch(name))


def restricts_access(name: str, value: object) -> bool:
    """Whether the controller that it is for would keep some clients out, or might."""
    values = {part.strip() for part in str(value).lower().split(",")}
    if values <= _OFF or any(_has(words, name) and values <= allowed for words, allowed in _OPEN_VALUES.items()):
        return False
    if _has(_HARMLESS, name):
        return False
    if not is_of_another_controller(name):  # A controller can be given a prefix of its own.
        return _has(r"source-ranges?|auth-(url|secret|tls|type)|(server|configuration)-snippet", name)
    kinds = (_SOURCE_LISTS, _AUTHENTICATION, _CLIENT_CERTIFICATES, _FIREWALLS, _NETWORKS, _OPAQUE)
    # Pomerium serves nobody whom an annotation does not let in.
    is_pomeriums = name.startswith("ingress.pomerium.io/allow_any")
    return is_pomeriums or any(_has(words, name) for words in kinds)


def covers_whole_host(name: str) -> bool:
    """Whether a restriction holds for the paths that other Ingresses have on the same host too."""
    return _has(_OF_WHOLE_HOST, name)


class IngressClass(Value, frozen=True):
    """An IngressClass. `provider` is None for another controller's."""

    meta: Meta
    provider: ProviderName | None
    is_default: bool
    is_istios: bool


class IngressBackend(Value, frozen=True):
    """The Service port that an Ingress sends requests to, written at `path`. One that is broken has no `service`."""

    path: FieldPath
    service: str = ""
    port: int | str = 0


class IngressPath(Value, frozen=True):
    host: str
    match: PathMatch
    backend: IngressBackend

    @property
    def field(self) -> FieldPath:
        return self.backend.path[:-1]


class IngressTls(Value, frozen=True):
    position: int
    hosts: tuple[str, ...]
    secret: str


class Ingress(Value, frozen=True):
    """An Ingress.

    `class_name` is None if it names no class. `hosts` are all that its rules name, first at `host_fields`.
    `shares_with` are the namespaces, or a star, whose Ingresses may take some of its requests. `restriction` is an
    annotation with which another controller would keep clients out. Then nobody is served its paths, nor on its
    `closed_hosts` those of other Ingresses.
    """

    meta: Meta
    class_name: str | None
    hosts: tuple[str, ...]
    paths: tuple[IngressPath, ...]
    default_backend: IngressBackend | None
    tls: tuple[IngressTls, ...]
    problems: tuple[Diagnostic, ...]
    reported: Reported
    shares_with: frozenset[str]
    host_fields: tuple[FieldPath, ...]
    restriction: str = ""
    closed_hosts: frozenset[str] = frozenset()

    @property
    def refusal(self) -> str:
        return self.restriction and f"meshctl cannot enforce the annotation {self.restriction} of {self.meta.key}"

    def admits(self, namespace: str) -> bool:
        return namespace == self.meta.namespace or not self.shares_with.isdisjoint((namespace, "*"))

    def host_field(self, host: str) -> FieldPath:
        if host in self.hosts:
            return self.host_fields[self.hosts.index(host)]
        return self.default_backend.path if self.default_backend else ("spec",)

    @property
    def backends(self) -> list[IngressBackend]:
        return [*(path.backend for path in self.paths), *filter(None, [self.default_backend])]


def _host(text: str) -> str:
    name = text.removeprefix("*.")
    return text and text.removesuffix(name) + host_name(name)


def _path(text: str) -> str:
    if not re.fullmatch(r"(/[^\0- \x7f?#]{0,4000})?", text):
        raise Invalid(f"{text!r:.80} is not a path", "start with a slash, and leave out spaces and any query")
    return text


_Host = Annotated[str, Scalar("string", _host)]


class _BackendPortSpec(Spec, frozen=True):
    name: OptionalDnsLabel = ""
    number: Port | None = None


class _BackendServiceSpec(Spec, frozen=True):
    name: Annotated[DnsLabel, REQUIRED] = ""
    port: Annotated[_BackendPortSpec, REQUIRED] = _BackendPortSpec()


class _BackendSpec(Spec, frozen=True):
    service: Annotated[_BackendServiceSpec | None, IfBroken(_ANSWERS_503)] = None
    resource: Annotated[object, NotSupported(_ANSWERS_503)] = None


class _PathSpec(Spec, frozen=True):
    path: Annotated[str, Scalar("string", _path), NARROWS] = ""
    path_type: Annotated[Literal["Exact", "Prefix", "ImplementationSpecific"], REQUIRED] = "Exact"
    backend: Annotated[_BackendSpec, REQUIRED, IfBroken(_ANSWERS_503)] = _BackendSpec()


class _HttpSpec(Spec, frozen=True):
    paths: Annotated[tuple[_PathSpec, ...], REQUIRED, IfBroken("the path is left out")] = ()


class _IngressRuleSpec(Spec, frozen=True):
    host: Annotated[_Host, NARROWS] = ""
    http: _HttpSpec = _HttpSpec()


class _TlsSpec(Spec, frozen=True):
    hosts: Annotated[tuple[_Host, ...], NARROWS] = ()
    secret_name: Annotated[SecretName, REQUIRED] = ""


class _IngressSpec(Spec, frozen=True):
    ingress_class_name: Annotated[str | None, NARROWS, IfBroken("no controller takes the Ingress")] = None
    default_backend: _BackendSpec | None = None
    rules: Annotated[tuple[_IngressRuleSpec, ...], IfBroken("the rule is left out")] = ()
    tls: Annotated[tuple[_TlsSpec, ...], IfBroken("the certificate is left out")] = ()


class _ClassSpec(Spec, frozen=True):
    controller: Annotated[str, REQUIRED, IfBroken("the class is not meshctl's")] = ""
    parameters: Annotated[object, NotSupported()] = None


def parse_class(meta: Meta, raw: dict[str, Any], report: Report) -> IngressClass:
    spec = decode(_ClassSpec, raw.get("spec") or {}, ("spec",), own := Report(meta.key))
    provider = _CONTROLLERS.get(spec.controller)
    if provider or spec.broken:
        report.diagnostics += own.diagnostics
    elif spec.controller.startswith("meshctl"):
        hint = f"use {ProviderName.GATEWAY} or {ProviderName.HAPROXY}"
        report.add(Code.MISSING_PROVIDER, spec.at("controller"), f"there is no provider {spec.controller!r:.80}", hint)
    is_default = annotations_of(raw).get(_DEFAULT_ANNOTATION) == "true"
    return IngressClass(meta, provider, is_default, spec.controller == _ISTIO)


def _stem(path: str) -> str:
    """A path without the ending that makes it a prefix in Istio."""
    return path[:-2] if path.endswith(("/*", ".*")) else path


def _match(spec: _PathSpec, is_restricted: bool) -> PathMatch:
    """How a path is matched. Most controllers take ImplementationSpecific for a prefix, and restrict all within it."""
    if spec.path_type == "Exact":
        return PathMatch("exact", spec.path or "/")
    if spec.path_type == "Prefix":
        return PathMatch("segments", spec.path.rstrip("/"))
    stem = _stem(spec.path)
    if stem != spec.path or not spec.path or is_restricted:
        return PathMatch("prefix", stem) if stem.strip("/") else PathMatch("segments", "")
    return PathMatch("exact", spec.path)


def _closed_hosts(rules: list[_IngressRuleSpec], restrictions: list[str]) -> frozenset[str]:
    """The hosts on which the restricted requests cannot be told from the rest."""

    def is_plain(path: _PathSpec) -> bool:
        stem = _stem(path.path) if path.path_type == "ImplementationSpecific" else path.path
        return not (path.broken & {"path", "path_type"} or _PATTERN_CHARACTER.search(stem))

    are_of_paths = not any(map(covers_whole_host, restrictions))
    return frozenset(
        rule.host for rule in rules if not (are_of_paths and rule.http.paths and all(map(is_plain, rule.http.paths)))
    )


def _backend(spec: _BackendSpec, report: Report) -> IngressBackend:
    service = spec.service
    if spec.broken or spec.resource or not spec.where:
        return IngressBackend(spec.where)
    if service is None or bool(service.port.name) == bool(service.port.number):
        message = f"a backend is a service with a port's name or else its number; {_ANSWERS_503}"
        report.add(
            Code.INVALID_FIELD, spec.at("service"), message, "set service.name, and one of port.name and port.number"
        )
        return IngressBackend(spec.where)
    return IngressBackend(spec.where, service.name, service.port.number or service.port.name)


def _check_annotations(annotations: dict[str, Any], restrictions: list[str], report: Report) -> None:
    for name in annotations:
        path = ("metadata", "annotations", name)
        if name in restrictions:
            message = "this restricts access in another controller, and meshctl cannot enforce it; all requests get 503"
            hint = "remove it once an AuthorizationPolicy on the gateway does the same, or if it is not needed"
            report.add(Code.REFUSED, path, message, hint)
        elif is_of_another_controller(name):
            report.add(
                Code.NO_EFFECT,
                path,
                "this is for another controller; it is ignored",
                "remove it, or do the same with a Gateway and a VirtualService",
            )
        elif name.startswith(PREFIX) and name not in _OWN_ANNOTATIONS:
            report.add(Code.NO_EFFECT, path, "an Ingress has no such annotation", f"there is {SHARING_ANNOTATION}")


def _shares_with(annotations: dict[str, Any], report: Report) -> frozenset[str]:
    names = set(str(annotations.get(SHARING_ANNOTATION, "")).replace(",", " ").split())
    for name in sorted(name for name in names if not re.fullmatch(r"\*|[-a-z0-9]{1,63}", name)):
        message = f"{name!r:.80} is not a namespace's name; it is left out"
        report.add(
            Code.INVALID_FIELD,
            ("metadata", "annotations", SHARING_ANNOTATION),
            message,
            "list names with commas between them, or write * for all",
        )
    return frozenset(names)


def parse(meta: Meta, raw: dict[str, Any], report: Report) -> Ingress:
    own, annotations = Report(meta.key), annotations_of(raw)
    spec = decode(_IngressSpec, raw.get("spec") or {}, ("spec",), own)
    restrictions = sorted(name for name, value in annotations.items() if restricts_access(name, value))
    _check_annotations(annotations, restrictions, own)
    class_name = str(annotations[CLASS_ANNOTATION]) if CLASS_ANNOTATION in annotations else spec.ingress_class_name
    if "ingress_class_name" in spec.broken:
        report.diagnostics, class_name = own.diagnostics, ""
    elif spec.ingress_class_name not in (None, class_name):
        message = f"the annotation {CLASS_ANNOTATION} is used instead"
        own.add(Code.NO_EFFECT, spec.at("ingressClassName"), message, "remove the annotation")
    rules = [rule for rule in spec.rules if "host" not in rule.broken]
    hosts: dict[str, FieldPath] = {}
    paths = []
    for rule in rules:
        hosts.setdefault(rule.host, rule.at("host") if rule.host else rule.where)
        for path in rule.http.paths:
            if not path.broken & {"path", "path_type"}:
                backend = replace(_backend(path.backend, own), path=path.at("backend"))
                paths.append(IngressPath(rule.host, _match(path, bool(restrictions)), backend))
    default = _backend(spec.default_backend, own) if spec.default_backend else None
    tls = [
        IngressTls(n, tuple(filter(None, entry.hosts)), entry.secret_name)
        for n, entry in enumerate(spec.tls)
        if not entry.broken
    ]
    shares_with = _shares_with(annotations, own)
    return Ingress(
        meta,
        class_name,
        tuple(hosts),
        tuple(paths),
        default,
        tuple(tls),
        tuple(own.diagnostics),
        reported(raw),
        shares_with,
        tuple(hosts.values()),
        min(restrictions, key=lambda name: not covers_whole_host(name), default=""),
        _closed_hosts(rules, restrictions) if restrictions else frozenset(),
    )
