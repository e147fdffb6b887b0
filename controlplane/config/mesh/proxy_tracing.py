"""`tracing` of a ProxyConfig: how many requests are traced, and with which tags. A provider says where spans go."""

from typing import Annotated

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.proxy_config import only
from controlplane.config.schema import scalars
from controlplane.config.schema.spec import REQUIRED, IfBroken, NotSupported, Spec, report_overridden
from controlplane.model.proxy import CustomTag, Sampling

_Tracer = Annotated[
    object, NotSupported(hint="add an opentelemetry provider to extensionProviders, and name it in defaultProviders")
]
_Name = Annotated[str, scalars.matching(r"[!-~]{1,255}", "a name of up to 255 printable characters, with no spaces")]
_Text = Annotated[str, scalars.matching(r"(?s).{0,4096}", "up to 4096 characters")]


class _LiteralTag(Spec, frozen=True):
    value: Annotated[str, scalars.matching(r"(?s).{1,4096}", "1 to 4096 characters"), REQUIRED] = ""


class _VariableTag(Spec, frozen=True):
    name: Annotated[_Name, REQUIRED] = ""
    default_value: _Text = ""


class _HeaderTag(Spec, frozen=True):
    name: Annotated[scalars.HeaderName, REQUIRED] = ""
    default_value: _Text = ""


class _Tag(Spec, frozen=True):
    literal: _LiteralTag | None = None
    environment: _VariableTag | None = None
    header: _HeaderTag | None = None


class TracingSpec(Spec, frozen=True):
    sampling: scalars.Percent = Sampling().percent
    custom_tags: Annotated[dict[_Name, _Tag], IfBroken("the tag is left out")] = {}
    max_path_tag_length: scalars.UnsignedCount = 0
    enable_istio_tags: Annotated[bool, only("boolean", False, hint="add the tags that you need to customTags")] = False
    zipkin: _Tracer = None
    lightstep: _Tracer = None
    datadog: _Tracer = None
    stackdriver: _Tracer = None
    open_census_agent: _Tracer = None
    tls_settings: Annotated[object, NotSupported(hint="set tls in a DestinationRule for the collector")] = None


def _tag(name: str, spec: _Tag, report: Report) -> CustomTag | None:
    if spec.broken:
        return None
    report_overridden(spec, report, literal=spec.literal, environment=spec.environment, header=spec.header)
    if spec.literal:
        return CustomTag(name, spec.literal.value)
    if spec.environment:
        return CustomTag(name, spec.environment.default_value, variable=spec.environment.name)
    if spec.header:
        return CustomTag(name, spec.header.default_value, header=spec.header.name)
    report.add(Code.NO_EFFECT, spec.where, "the tag has no value; it is left out", "set literal, environment or header")
    return None


def sampling(spec: TracingSpec, report: Report) -> Sampling:
    tags = (_tag(name, tag, report) for name, tag in spec.custom_tags.items())
    return Sampling(spec.sampling, tuple(filter(None, tags)), spec.max_path_tag_length)
