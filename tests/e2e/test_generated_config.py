"""Real Envoy accepts everything that we serve for generated objects, odd values included.

MESHCTL_TEST_OBJECTS says how many objects to serve, and MESHCTL_TEST_SEED which.
"""

import os
import random
from collections import Counter

import pytest
import yaml

from controlplane.config.diagnostics import Severity
from tests.lab.compiled import parsed
from tests.lab.components import eventually
from tests.lab.field_values import Files
from tests.lab.mesh import XDS, Mesh
from tests.lab.random_objects import NAMES, Generator, fields_of, schemas, world

OBJECTS = int(os.environ.get("MESHCTL_TEST_OBJECTS", "250"))
SEED = int(os.environ.get("MESHCTL_TEST_SEED", "0"))


@pytest.fixture
def twins(tmp_path):
    """A sidecar and a gateway for each xDS protocol, with no application that could hold a port."""
    mesh = Mesh(tmp_path)
    try:
        (tmp_path / "objects.yaml").touch()
        mesh.serve("--config", tmp_path / "objects.yaml")
        for number, protocol in ((11, "delta"), (21, "sotw")):
            edge = {"istio": "ingressgateway", "app": NAMES[0]}
            for workload in (
                mesh.add(f"sidecar-{protocol}", number, {"app": NAMES[0], "version": "v1"}, dual_stack=True),
                mesh.add(f"gateway-{protocol}", number + 1, edge, dual_stack=True, proxy="gateway"),
            ):
                while workload.servers:
                    workload.servers.pop().stop()
                # A look-up could go nowhere, but would keep its cluster warming until it timed out.
                workload.netns.run("ip", "rule", "add", "dport", "53", "prohibit")
                workload.start_envoy(XDS, protocol == "sotw")
        for workload in mesh.proxies:
            workload.wait_until_ready()
        yield mesh
    finally:
        mesh.close()


def serve(mesh, manifests):
    control_plane = mesh.control_plane
    commits = control_plane.metric("meshctl_commit_seconds_count")
    (mesh.folder / "next").write_text(yaml.safe_dump_all(manifests))
    (mesh.folder / "next").replace(mesh.folder / "objects.yaml")
    eventually(lambda: control_plane.metric("meshctl_commit_seconds_count") > commits)
    eventually(lambda: not control_plane.metric("meshctl_held_edits"))
    eventually(lambda: "STALE" not in control_plane.proxy_status(), 60)


@pytest.mark.timeout(120 + OBJECTS)
def test_envoy_rejects_nothing(twins, tmp_path):
    rng, files, control_plane = random.Random(SEED), Files(tmp_path), twins.control_plane
    generator, counts, most = Generator(rng, files), Counter(), Counter()
    base = {parsed(each).key: each for each in (*world(files), *(each.manifest() for each in twins.proxies))}
    while counts["served"] < OBJECTS:
        # Each batch replaces the last. A small one has fewer conflicts, so more of it takes effect.
        batch = [generator.istio_object(oddness=0.4) for _ in range(rng.choice([25, 50, 80]))]
        batch += [generator.kubernetes_object(oddness=0.3) for _ in range(rng.choice([2, 10]))]
        # YAML cannot carry half of a surrogate pair.
        batch = {parsed(each).key: each for each in batch if "\\ud800" not in repr(each).lower()}
        serve(twins, (base | batch).values())
        assert control_plane.events(message="a proxy rejected an update") == []
        for result in (parsed(each) for each in batch.values() if "istio.io" in each["apiVersion"]):
            counts["served"] += 1
            counts["without errors"] += all(each.code.severity is not Severity.ERROR for each in result.diagnostics)
        for proxy in twins.proxies:
            for name, count in proxy.stats("active_clusters|total_listeners_active").items():
                most[proxy.name, name] = max(most[proxy.name, name], count)
    print(dict(counts), dict(most))

    assert [event for event in control_plane.events() if "traceback" in event] == []
    assert control_plane.events(code="InvalidFile") == []
    assert counts["served"] / 2 < counts["without errors"] < counts["served"]
    assert len(most) == 8 and min(most.values()) >= 3, "too little reached a proxy to prove anything"
    if OBJECTS >= 2000:
        assert [field for kind in schemas() for field in fields_of(kind) if not generator.uses[field]] == []
