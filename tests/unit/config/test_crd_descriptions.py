"""`kubectl explain` has something to say of every kind and field."""

import json
import subprocess
import sys

import yaml

from controlplane.config import crds
from controlplane.config.schema.spec import NotSupported, fields
from tests.support.field_table import places_of_parts

DEFINITIONS = list(yaml.load_all(crds.manifest(), yaml.CSafeLoader))


def undescribed(schema, path):
    inner = schema
    while deeper := inner.get("items") or inner.get("additionalProperties"):
        inner = deeper
    if not schema.get("description", "").endswith("."):
        yield path
    for name, field in inner.get("properties", {}).items():
        yield from undescribed(field, f"{path}.{name}")


def test_every_kind_and_field_is_described():
    schemas = {each["spec"]["names"]["kind"]: each["spec"]["versions"][0]["schema"] for each in DEFINITIONS}
    missing = [path for kind, schema in schemas.items() for path in undescribed(schema["openAPIV3Schema"], kind)]
    assert missing == [], "describe them in controlplane/config/crd_descriptions.yaml"


def test_no_description_is_left_over():
    used = {
        (base.__name__, name)
        for spec in places_of_parts()
        for base in spec.__mro__
        for name, field in fields(spec).items()
        if not isinstance(field.shape, NotSupported)
    }
    assert {(spec, name) for spec, names in crds.descriptions()["specs"].items() for name in names} <= used


def test_each_fits_in_the_annotation_that_kubectl_apply_writes():
    assert max(len(json.dumps(each, separators=(",", ":"))) for each in DEFINITIONS) < 0.8 * 256 * 2**10


def test_the_server_does_not_load_them():
    program = "import sys, controlplane.app; print('controlplane.config.crds' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
