"""Whatever the Dockerfile has pip install is pinned, and needs no compiler on arm64."""

import json
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

CONSTRAINTS = ROOT / ".ci/constraints.txt"
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DEPENDENCIES = [*PYPROJECT["project"]["dependencies"], *PYPROJECT["project"]["optional-dependencies"]["ovn"]]


def pinned():
    return {canonicalize_name(name) for name, _ in (line.split("==") for line in CONSTRAINTS.read_text().split())}


def needed(requirements, machine, extras=()):
    """The names of these and of all that they require, going by the copies that are installed here."""
    names = set()
    for requirement in map(Requirement, requirements):
        environments = ({"platform_machine": machine, "extra": extra} for extra in ("", *extras))
        if not requirement.marker or any(map(requirement.marker.evaluate, environments)):
            names.add(canonicalize_name(requirement.name))
            names |= needed(metadata.requires(requirement.name) or (), machine, requirement.extras)
    return names


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_every_dependency_is_pinned(machine):
    names = needed(DEPENDENCIES, machine)
    assert {"uvloop", "ovs", "pycparser"} <= names
    assert names - pinned() == set()


@pytest.mark.slow
def test_the_build_backends_are_pinned_too_and_all_has_a_wheel_for_arm64(tmp_path):
    # ovs has no wheel. setuptools builds it, and without a compiler it leaves out its optional extension.
    wanted = [*(needed(DEPENDENCIES, "aarch64") - {"ovs"}), "setuptools", *PYPROJECT["build-system"]["requires"]]
    # Debian 12 has glibc 2.36.
    platforms = [f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", *(f"_2_{n}" for n in range(17, 37)))]
    options = ["--only-binary=:all:", "--python-version=3.11", "--target", tmp_path, "--constraint", CONSTRAINTS]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed", "--report=-"]
    report = json.loads(subprocess.check_output([*pip, *platforms, *options, *wanted]))
    names = {canonicalize_name(package["metadata"]["name"]) for package in report["install"]}
    assert {"grpcio", "hatchling", "pathspec"} <= names
    assert names - pinned() == set()
