"""Each odd value in each field, one at a time. Real Envoy validates every distinct resource that results."""

import random

import pytest

from controlplane.model.proxy import Proxy
from tests.support import objects, policies
from tests.support.compiled import Compiled, contents, parsed
from tests.support.envoy_validation import assert_accepted
from tests.support.field_values import Files
from tests.support.random_objects import (
    Generator,
    fields_of,
    is_missing_file,
    manifest_of,
    matters,
    schemas,
    variants,
    world,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

PROXIES = [
    Proxy("a-v1", "book", ("10.244.0.1",), is_authenticated=True),
    Proxy("edge", "book", ("10.244.0.5",), True, frozenset({("istio", "ingressgateway")}), is_authenticated=True),
]
# What objects of a kind need beside them to have any effect.
SURROUNDINGS = {
    "WorkloadEntry": [
        objects.istio(
            "ServiceEntry",
            "all",
            hosts=["a.test"],
            ports=[{"name": "http", "number": 80, "protocol": "HTTP"}],
            resolution="DNS",
            workloadSelector={"labels": {"app": "a"}},
        )
    ],
    "Settings": [
        policies.policy("custom", {}, app="a", action="CUSTOM", provider={"name": "one"}),
        objects.rate_limit("global", app="a", requests=1, by="remote.ip", provider={"name": "one"}),
    ],
    "Telemetry": [
        policies.mesh_settings(
            extensionProviders=[{"name": "one", "opentelemetry": {"service": "a.book.svc.cluster.local", "port": 80}}],
            defaultProviders={"tracing": ["one"], "accessLogging": ["envoy"]},
        )
    ],
    "RateLimit": [
        policies.mesh_settings(
            extensionProviders=[{"name": "one", "envoyRateLimit": {"service": "a.book.svc.cluster.local", "port": 80}}]
        )
    ],
}


class Collector:
    """`causes` has each distinct resource, with the first change that gave it."""

    def __init__(self, kind, files):
        self.kind, self.causes = kind, {}
        self._compiled = Compiled(*world(files), *SURROUNDINGS.get(kind, ()))

    def manifest(self, spec):
        return manifest_of(self.kind, spec, "two")

    def serve(self, spec, cause):
        self._compiled.apply(self.manifest(spec))
        served = {
            (kind, content)
            for proxy in PROXIES
            for (kind, _), (_, content) in contents(self._compiled.snapshot(proxy)).items()
        }
        for resource in served:
            self.causes.setdefault(resource, f"{cause} in {spec!r:.1500}")
        return served


def telling_example(generator, collector, field):
    """A spec with this field and its place there, if possible one where the field changes what is served."""
    for spec, place in generator.examples(field, 60):
        if matters(spec, place, lambda spec: collector.serve(spec, "nothing odd")):
            break
    return spec, *place[:2]


@pytest.mark.parametrize("kind", schemas())
def test_envoy_accepts_every_odd_value_in_every_field(kind, tmp_path):
    files = Files(tmp_path)
    generator, collector = Generator(random.Random(0), files), Collector(kind, files)
    # A part that several places share, such as a traffic policy, is tried in its shallowest.
    for field in {field[-3:]: field for field in sorted(fields_of(kind), key=len, reverse=True)}.values():
        spec, holder, key = telling_example(generator, collector, field)
        meanings = set()
        for odd in variants(holder[key]):
            holder[key] = odd
            meaning = parsed(collector.manifest(spec)).value
            if meaning not in meanings and not is_missing_file(field, holder[key]):
                meanings.add(meaning)
                collector.serve(spec, f"{'.'.join(field)} = {holder[key]!r:.80}")
    assert_accepted(collector.causes, tmp_path)
