"""`meshctl diff` names a proxy exactly when a fresh compile gives it another config."""

import copy
import json
import random
import re

import pytest
import yaml
from envoy.config.route.v3.route_pb2 import RouteConfiguration

from controlplane.xds.resources import RDS
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import load
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.rendered import decoded
from meshctl.tools.diff.comparison import compare, over_files
from tests.support import objects
from tests.support.compiled import contents, parsed
from tests.support.field_table import SETTINGS
from tests.support.field_values import Files
from tests.support.random_objects import Generator, places, schemas, world

EDGE = objects.pod("edge", "10.244.0.50", {"istio": "ingressgateway", "app": "a", "meshctl.io/proxy": "gateway"})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("certificates"))


def configs(path):
    """Each proxy's resources, without the notes of which rule a route is from."""
    mesh, found = CompiledMesh(load(InputOptions((path,)))), {}
    for pod in filter(mesh.proxy_of, mesh.pods):
        snapshot = mesh.rendered(mesh.proxy_of(pod)).snapshot
        # A secret in files is named after what uses it. A gateway never asks for those of the clusters that it lacks.
        config = {key: content for key, content in contents(snapshot).items() if key[0] != "SDS" or "#" not in key[1]}
        found[pod.key.namespace, pod.key.name] = config
        for name in snapshot[RDS].names():
            table = config["RDS", name] = decoded(snapshot[RDS].get(name), RouteConfiguration)
            for route in (route for host in table.virtual_hosts for route in host.routes):
                route.ClearField("metadata")
    return found


def edit(rng, generator, existing):
    """Half of the edits take out one field, so that no larger change hides a small one that is missed."""
    key = rng.choice(sorted(existing))
    rules = sorted(key for key in existing if key.kind in schemas() and key.kind != SETTINGS)
    if rng.random() < 0.55 and rules:
        edited = existing[key] = copy.deepcopy(existing[key := rng.choice(rules)])
        if found := list(places(edited["spec"], {}, ())):
            holder, name, _, _ = rng.choice(found)
            del holder[name]
    elif rng.random() < 0.15:
        del existing[key]
    else:
        add(generator, existing)


def add(generator, existing):
    # Settings that cannot be read leave the last ones in force, which a fresh compile cannot know.
    manifest = generator.any_object(oddness=0.05)
    is_text = not re.search("[\ud800-\udfff]", json.dumps(manifest, ensure_ascii=False))  # Or no file can hold it.
    if (new := parsed(manifest)).value and is_text:
        existing[new.key] = manifest


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_the_affected_proxies_are_those_whose_config_differs(seed, files, tmp_path):
    rng = random.Random(seed)
    generator, existing = Generator(rng, files), {parsed(each).key: each for each in (*world(files), EDGE)}
    for _ in range(20):
        add(generator, existing)
    before, outcomes, has_changed_a_config = None, set(), False
    for step in range(75):
        if step >= 25 and has_changed_a_config:
            break
        edit(rng, generator, existing)
        # No side has ages, so that conflicts end alike in both ways of compiling.
        (path := tmp_path / f"{step}.yaml").write_text(yaml.dump_all(existing.values(), Dumper=yaml.CSafeDumper))
        after = configs(str(path))
        if before:
            base = (str(tmp_path / f"{step - 1}.yaml"),)
            diff = compare(*over_files(InputOptions((str(path),)), base, prunes=True, has_ages=False))
            changed_proxies = {(workload.namespace, pod) for workload in diff.workloads for pod in workload.pods}
            assert changed_proxies == {pod for pod in before | after if before.get(pod) != after.get(pod)}, step
            outcomes.add(bool(changed_proxies))
            has_changed_a_config |= any(pod in before and pod in after for pod in changed_proxies)
        before = after
    assert outcomes == {True, False}
    assert has_changed_a_config, "pods only came and went, so it proved nothing"
