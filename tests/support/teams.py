"""Random meshes whose rules set many callers apart, and those callers."""

import itertools
import random

from controlplane.model.proxy import Proxy
from tests.support import objects
from tests.support.random_objects import NAMES, Generator, world

_NAMESPACES = ["book", "other", "istio-system"]
_CALLERS = [
    (f"caller-{app}-{version}", namespace, {"app": app, "version": version}, node)
    for namespace, (app, version, node) in itertools.product(
        _NAMESPACES, [("a", "v1", "node-a"), ("b", "v2", "node-b"), ("d", "v1", "node-c")]
    )
]
SIDECARS = [
    Proxy(name, namespace, (f"10.244.9.{number}",), is_authenticated=number % 2 == 1)
    for number, (name, namespace, _, _) in enumerate(_CALLERS, 1)
]


def _for_some_callers(rng, manifest):
    """Users write these fields far more often than the generator does."""
    spec, kind = manifest.get("spec"), manifest["kind"]
    exported = rng.choice([".", "book", "other", None, None])
    if kind == "Service" and exported:
        return objects.annotated(manifest, {"networking.istio.io/exportTo": exported})
    if kind in ("VirtualService", "DestinationRule", "ServiceEntry") and exported:
        spec["exportTo"] = [exported]
    if kind == "DestinationRule" and rng.random() < 0.2:
        spec["workloadSelector"] = {"matchLabels": {"app": rng.choice(NAMES)}}
    if kind == "VirtualService":
        spec.pop("gateways", None)
        for rule in (*spec.get("http", ()), *spec.get("tcp", ())):
            if caller := rng.choice([{"sourceLabels": {"app": "a"}}, {"sourceNamespace": "other"}, None, None]):
                rule["match"] = [caller]
    return manifest


def teams_mesh(seed, files):
    rng = random.Random(seed)
    generator = Generator(rng, files)
    pods = [
        objects.pod(name, proxy.addresses[0], labels, namespace, node=node)
        for (name, namespace, labels, node), proxy in zip(_CALLERS, SIDECARS, strict=True)
    ]
    written = (generator.any_object() for _ in range(rng.choice([3, 10, 25])))
    return [*world(files), *pods, *(_for_some_callers(rng, manifest) for manifest in written)]
