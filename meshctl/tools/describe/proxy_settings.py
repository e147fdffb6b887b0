"""The lines of `meshctl describe pod` for the settings in which a proxy differs from the mesh."""

from collections.abc import Iterator

from msgspec.structs import asdict

from controlplane.config.diagnostics import field_name
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.mesh.proxy_config import ANNOTATION, UNKNOWN_CLIENT
from controlplane.explain.proxy_settings import own_settings
from controlplane.model.proxy import CertificateDetails, Proxy
from controlplane.model.proxy_config import ListenerConfig, ProxyConfig
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.describe.result import Setting

_AT_START = "read when a pod is made"
_HEADERS = {
    "certificate_header": "X-Forwarded-Client-Cert",
    "certificate_details": "X-Forwarded-Client-Cert details",
    "request_id": "X-Request-Id",
    "server": "Server header",
    "attempt_count": "attempt count header",
    "debug": "Envoy's debug headers",
    "preserves_case": "keeping header case",
    "forwarded_host": "X-Forwarded-Host",
    "forwarded_port": "X-Forwarded-Port",
}


def proxy_settings(mesh: CompiledMesh, pod: Pod, proxy: Proxy) -> Iterator[Setting]:
    own = own_settings(mesh.db, pod, proxy)
    for found in own.objects:
        key, details = found.meta.key, tuple(_at_start(found.config))
        yield Setting(key.kind, f"{key.namespace}/{key.name}", mesh.source(key), _AT_START, details)
    mistakes = (Setting(field_name(found.path[3:]) or "text", "", note=found.message) for found in own.mistakes)
    at_start = (setting._replace(note=_AT_START) for setting in _at_start(own.at_start))
    if details := (*_in_force(own.in_force), *at_start, *mistakes):
        source = mesh.pod_source(pod, "metadata", "annotations", ANNOTATION)
        yield Setting("annotation", ANNOTATION, source, settings=details)


def _at_start(config: ProxyConfig) -> Iterator[Setting]:
    if config.concurrency is not None:
        yield Setting("concurrency", str(config.concurrency or "one for each core"))
    for name, seconds in (("drain", config.drain_seconds), ("termination drain", config.termination_drain_seconds)):
        if seconds is not None:
            yield Setting(name, f"{seconds}s")
    if config.stats:
        yield Setting("statistics", ", ".join(config.stats.patterns) or "the usual")
    if config.environment:
        yield Setting("variables", ", ".join(name for name, _ in config.environment))


def _in_force(config: ListenerConfig) -> Iterator[Setting]:
    if sampling := config.sampling:
        yield Setting("tracing", f"{sampling.percent:g}%")
        if sampling.tags:
            yield Setting("span tags", ", ".join(tag.name for tag in sampling.tags))
    if topology := config.topology:
        if topology.is_unknown:
            yield Setting("trusted proxies", "unknown", note=UNKNOWN_CLIENT)
        else:
            yield Setting("trusted proxies", str(topology.trusted_proxies))
        yield Setting("PROXY protocol", _word(topology.expects_proxy_header))
        yield Setting("client's X-Forwarded-Client-Cert", topology.certificate_header)
    yield from (Setting(_HEADERS[name], _word(value)) for name, value in sorted(config.headers))


def _word(value: object) -> str:
    if isinstance(value, CertificateDetails):
        return ", ".join(name for name, is_sent in asdict(value).items() if is_sent) or "none"
    return "on" if value is True else str(value or "off")
