"""Real Envoy accepts everything that we serve for generated objects, odd values included."""

import os
import random
import subprocess

import pytest
import yaml
from envoy.config.bootstrap.v3.bootstrap_pb2 import Bootstrap
from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.route.v3.route_pb2 import RouteConfiguration
from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import (
    HttpConnectionManager,
)
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryResponse

from controlplane.xds.resources import CDS, RDS
from tests.lab.compiled import Compiled, parsed
from tests.lab.components import eventually, require
from tests.lab.mesh import Mesh
from tests.lab.objects import destination_rule, service, to, virtual_service
from tests.lab.random_objects import Generator, every_spoiling

ROUNDS = int(os.environ.get("MESHCTL_TEST_ROUNDS", "15"))


@pytest.mark.timeout(60 + 20 * ROUNDS)
@pytest.mark.parametrize("sotw", [False, True], ids=["delta", "sotw"])
def test_envoy_rejects_nothing(sotw, tmp_path):
    rng = random.Random(int(sotw))
    generator, mesh, file = Generator(rng), Mesh(tmp_path, sotw), tmp_path / "objects.yaml"
    try:
        mesh.add("a-v1", 11, {"app": "a"}, dual_stack=True)
        mesh.add("b-v1", 12, {"app": "b"}, dual_stack=True, proxy="gateway")
        file.touch()
        mesh.serve("--config", file)
        control_plane, most_clusters = mesh.control_plane, 0
        for _ in range(ROUNDS):
            batch = [generator.any_object() for _ in range(100)]
            batch = [generator.spoiled(each) if rng.random() < 0.5 else each for each in batch]
            # YAML cannot carry half of a surrogate pair.
            texts = (yaml.safe_dump(each) for each in {parsed(each).key: each for each in batch}.values())
            commits = control_plane.metric("meshctl_commit_seconds_count")
            (tmp_path / "next").write_text("---\n".join(text for text in texts if "\\uD800" not in text))
            (tmp_path / "next").replace(file)
            eventually(lambda commits=commits: control_plane.metric("meshctl_commit_seconds_count") > commits)
            eventually(lambda: "STALE" not in control_plane.proxy_status())
            assert control_plane.events(message="a proxy rejected an update") == []
            most_clusters = max(most_clusters, len(mesh["a-v1"].cluster_names()))
        assert control_plane.metric("meshctl_compiler_errors_total") == 0
        assert control_plane.events(code="InvalidFile") == []
        assert most_clusters > 20
    finally:
        mesh.close()


class EveryField(Generator):
    def maybe(self, chance=0.3, **fields):
        return fields


def _static_bootstrap(compiled):
    def messages(kind, message):
        view = compiled.snapshot()[kind]
        entries = DiscoveryResponse.FromString(b"".join(part for name in view.names() for part in view.get(name).parts))
        return [message.FromString(entry.value) for entry in entries.resources]

    bootstrap = Bootstrap(node={"id": "test", "cluster": "test"})
    bootstrap.layered_runtime.layers.add(name="re2").static_layer["re2.max_program_size.error_level"] = 32768
    for cluster in messages(CDS, Cluster):
        if cluster.type == Cluster.EDS:
            cluster.type = Cluster.STATIC
            cluster.ClearField("eds_cluster_config")
        bootstrap.static_resources.clusters.append(cluster)
    for number, table in enumerate(messages(RDS, RouteConfiguration), 1):
        listener = bootstrap.static_resources.listeners.add()
        listener.address.socket_address.address, listener.address.socket_address.port_value = "127.0.0.1", number
        manager = HttpConnectionManager(stat_prefix="test", route_config=table)
        listener.filter_chains.add().filters.add(name="http").typed_config.Pack(manager)
    return bootstrap


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_envoy_accepts_every_odd_value_in_every_field_of_a_rule_and_a_policy(tmp_path):
    require("envoy")
    generator = EveryField(random.Random(0))
    matches = [{"uri": {kind: "/a"}, "method": {kind: "GET"}} for kind in ("exact", "prefix", "regex")]
    rule = generator.rule()
    rule["match"] = [*matches, rule["match"][0] | {"port": 9080, "gateways": ["mesh"]}]
    rule["route"] = [rule["route"][0] | {"weight": 1}, to("a", weight=1)]
    keys = [{"httpHeaderName": "a"}, {"httpQueryParameterName": "a"}, {"httpCookie": {"name": "a", "path": "/"}}]
    policies = [generator.policy(), *({"loadBalancer": {"consistentHash": key}} for key in keys)]
    manifests = [service("a"), virtual_service("a", *every_spoiling(rule))]
    distinct = {}
    for policy in (spoilt for sound in policies for spoilt in every_spoiling(sound)):
        distinct.setdefault(parsed(destination_rule("a", trafficPolicy=policy)).value, policy)
    for number, policy in enumerate(distinct.values()):
        manifests += [service(f"s{number}"), destination_rule(f"s{number}", trafficPolicy=policy)]
    bootstrap = _static_bootstrap(Compiled(*manifests))
    assert len(bootstrap.static_resources.clusters) > 50 and bootstrap.ByteSize() > 10**6
    (tmp_path / "bootstrap.pb").write_bytes(bootstrap.SerializeToString())
    argv = ["envoy", "--mode", "validate", "--log-level", "error", "-c", tmp_path / "bootstrap.pb"]
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stderr[-1500:]
