"""Builds the suite, and an image for each one that its manifests name."""

import os
import re
import subprocess
from pathlib import Path

from tests.support import ROOT
from tests.support.node_images import write_image

MODULE = "sigs.k8s.io/gateway-api/conformance"
BUILT = ROOT / ".tools/conformance"
SUITE = BUILT / "suite"
# By the last part of the image's name. The first program is the entry point.
PROGRAMS = {
    "echo-basic": [BUILT / "echo-basic"],
    "echo-advanced": [BUILT / "server", BUILT / "client"],
    "coredns": ["coredns"],
}


def build_programs():
    _go("build", "-ldflags=-s", "-o", f"{BUILT}/", f"{MODULE}/echo-basic", "./echo/...")
    _go("test", "-c", "-vet=off", "-o", SUITE)


def write_backend_images(folder):
    """Return the archives."""
    module = Path(_go("list", "-m", "-f", "{{.Dir}}", MODULE).strip())
    manifests = [path for part in ("base", "mesh", "tests") for path in (module / part).rglob("*.yaml")]
    tags = {}
    for tag in sorted({tag for path in manifests for tag in re.findall(r"^ +image: (\S+)", path.read_text(), re.M)}):
        tags.setdefault(Path(tag).name.partition(":")[0], []).append(tag)
    for name, names in tags.items():
        programs = PROGRAMS[name]
        write_image(folder / f"{name}.tar", names, programs, [f"/bin/{Path(programs[0]).name}"])
    return [folder / f"{name}.tar" for name in tags]


def _go(*arguments):
    options = {"cwd": Path(__file__).parent, "env": os.environ | {"CGO_ENABLED": "0"}, "stdout": subprocess.PIPE}
    return subprocess.run(["go", *arguments], text=True, check=True, **options).stdout
