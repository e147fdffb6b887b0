"""`meshctl trace` on objects, with its answer in the terms of `ingress_cases`."""

import yaml

from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import load
from meshctl.inputs.mesh import CompiledMesh
from meshctl.tools.trace.request import parse_request
from meshctl.tools.trace.tracer import find_caller, trace


def mesh_of(folder, *objects):
    (folder / "traced.yaml").write_text(yaml.dump_all(objects, Dumper=yaml.CSafeDumper))
    return CompiledMesh(load(InputOptions((str(folder / "traced.yaml"),), namespace="book")))


def traced(mesh, url, via="", caller=None):
    return trace(mesh, find_caller(mesh, caller), parse_request(url, via=via))


def answer_of(result):
    [outcome] = result.outcomes
    if not outcome.pod:
        return outcome.status or "closed"
    return outcome.pod.partition(".")[0] + ("" if outcome.port == 9080 else f":{outcome.port}")
