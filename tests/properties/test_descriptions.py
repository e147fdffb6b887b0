"""For generated rules, a description names fields that exist, and agrees with what proxies are sent."""

import itertools
import random

import pytest
import yaml
from msgspec.structs import replace

from controlplane.config.keys import CONFIG_MAP
from controlplane.explain.routes import caller_of, effective_routes, explain_gateway_host, explain_outbound_host
from controlplane.explain.services import SECTIONS, policy_source
from controlplane.model.cluster import ConnectionPool, LoadBalancer
from controlplane.model.proxy import Scope
from controlplane.model.route import Route
from controlplane.render.matches import route_match
from controlplane.translate.proxies.clusters import service_clusters
from controlplane.translate.registry.services import hosts_in, service_at, service_namespaces
from controlplane.xds.resources import RDS
from meshctl.errors import CommandError
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import load
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.raw import at
from meshctl.tools.describe import result
from meshctl.tools.describe.pod import describe_pod
from meshctl.tools.describe.result import sources_in
from meshctl.tools.describe.routes import callers
from meshctl.tools.describe.service import describe_service
from tests.support.compiled import parsed
from tests.support.objects import destination_rule, pod, service, sidecar, to, virtual_service
from tests.support.random_objects import Generator, world
from tests.support.twins import by_key

EDGE = pod("edge", "10.244.0.61", {"istio": "ingressgateway", "app": "a", "meshctl.io/proxy": "gateway"})
# Some seeds generate no rule that takes effect. These always do, since no generated one names them.
ALWAYS = [
    service("always", "10.96.0.99"),
    destination_rule("always", trafficPolicy={"loadBalancer": {"simple": "RANDOM"}}),
    virtual_service("always", {"route": [to("always")]}),
    pod("always", "10.244.0.99", {"app": "always", "meshctl.io/proxy": "sidecar"}),
    sidecar("always", "*/*", app="always"),
]


@pytest.fixture(scope="module", params=[*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 30))])
def mesh(request, tmp_path_factory):
    generator, folder = Generator(random.Random(request.param)), tmp_path_factory.mktemp("generated")
    objects = [generator.istio_object(oddness=0.1) for _ in range(40)]
    kept = by_key([*world(), EDGE, *ALWAYS, *(each for each in objects if "\\ud800" not in repr(each).lower())])
    (folder / "mesh.yaml").write_text(yaml.dump_all(kept.values(), Dumper=yaml.CSafeDumper))
    return CompiledMesh(load(InputOptions((str(folder),))))


def rules_sent(mesh, proxy):
    """For each host and port, the first rule. Every route that is sent must be of the rule that is named for it."""
    rendered, found, caller = mesh.rendered(proxy), set(), Scope(proxy.namespace)
    for table in map(rendered.route_table, rendered.names(RDS)):
        for host in table.virtual_hosts:
            name, _, port = host.name.rpartition(":")
            if proxy.is_gateway:
                rules = explain_gateway_host(mesh.db, proxy, caller, table.name, name, name).rules
            else:
                rules = explain_outbound_host(mesh.db, proxy, caller, table.name, name, int(port)).rules if name else []
            routes = (route for route in host.routes if not route.match.HasField("connect_matcher"))  # That is a twin.
            for route, written in itertools.zip_longest(routes, rules):
                origin = route.metadata.filter_metadata.get("istio")
                assert bool(origin) == bool(written)
                if written:
                    assert origin["config"].endswith(f"/{written.rule.source.key.name}")
                    assert route.match == route_match(written.match.request)
            found.update((host.name, written.rule.source) for written in rules[:1] if written)
    return found


def known_hosts(mesh):
    return sorted({host for namespace in service_namespaces(mesh.db) for host in hosts_in(mesh.db, namespace)})


def test_the_field_that_is_named_gives_by_itself_the_value_that_was_compiled(mesh):
    def alone(source, section):
        written = {SECTIONS[section]: at(mesh.raw(source.key), *source.path)}
        return getattr(parsed(destination_rule("a", trafficPolicy=written)).value.policy.default, section)

    defaults = {"balancer": LoadBalancer(), "pool": ConnectionPool(), "outliers": None, "tls": None}
    sources = []
    for scope in {caller.scope for caller in callers(mesh)}:
        for host in known_hosts(mesh):
            for name, outbound in service_clusters(mesh.db, scope, host).items():
                found, subset = service_at(mesh.db, scope, host), name.split("|")[2]
                for section, default in defaults.items():
                    source = policy_source(mesh.db, scope, found, outbound.port, subset, section)
                    compiled = getattr(outbound if section == "tls" else outbound.cluster, section)
                    if section == "balancer" and compiled.locality.origin == "service":  # It has a source of its own.
                        compiled = replace(compiled, locality=LoadBalancer().locality)
                    assert compiled == (alone(source, section) if source else default), source
                    sources.append(source)
    assert any(sources) and not all(sources), "it compared no field, or no default"


def test_descriptions_of_generated_rules(mesh):
    hosts, compared, sources = known_hosts(mesh), [], []
    descriptions = [describe_pod(mesh, each) for each in mesh.pods]
    for proxy in (mesh.proxy_of(each) for each in mesh.pods if each.key.name in ("a-v1", "edge", "always")):
        for host in hosts:
            try:
                descriptions.append(describe_service(mesh, host, proxy))
            except CommandError as error:
                assert "is not exported" in str(error)
        first_rules = {}
        for route in effective_routes(mesh.db, caller_of(mesh.db, proxy), hosts):
            if isinstance(route.action, Route) and route.action.origin:
                first_rules.setdefault(f"{route.host}:{route.port}", route.source)
        assert set(first_rules.items()) <= rules_sent(mesh, proxy)
        compared += first_rules
    for description in descriptions:
        assert result.as_document(description, [], [])["sections"]
        for source in (each for settings in description.sections.values() for each in sources_in(settings)):
            is_in_text = source.key.is_a(CONFIG_MAP)
            assert is_in_text or at(mesh.raw(source.key), *source.path) is not None, source
            sources.append(source)
    assert compared and sources and len(descriptions) > len(mesh.pods), "too little was described to prove anything"
