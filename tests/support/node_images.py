"""Container images put together from this machine's programs, so that a test cluster needs no registry."""

import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from meshctl.defaults import ENVOY_IMAGE

PAUSE = "localhost/pause:lab"
# Under the official name, so that `meshctl install` finds it with no option.
ENVOY = ENVOY_IMAGE


def write_images(folder):
    folder.mkdir()
    idle = ["/bin/busybox", "sh", "-c", "trap 'exit 0' TERM INT; /bin/busybox sleep inf & wait"]
    write_image(folder / "pause.tar", [PAUSE], ["busybox"], idle)
    # A sidecar may count on no more of the official image than this.
    write_image(folder / "envoy.tar", [ENVOY], ["envoy", "bash"], ["/usr/local/bin/envoy"])


def _libraries(program):
    # ldd fails for a static program, which needs nothing.
    listing = subprocess.run(["ldd", shutil.which(program)], capture_output=True, text=True, check=False).stdout
    return re.findall(r"(/\S+) \(0x", listing)


def write_image(path, tags, programs, entrypoint):
    """An archive like `docker save` writes, whose one layer holds the programs and their libraries."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as archive:
        for program in programs:
            name = Path(program).name
            archive.add(shutil.which(program), f"{'usr/local/bin' if name == 'envoy' else 'bin'}/{name}")
        for library in sorted({library for program in programs for library in _libraries(program)}):
            archive.add(library)
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Entrypoint": entrypoint, "Env": ["PATH=/usr/local/bin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getbuffer()).hexdigest()}"]},
    }
    files = {
        "manifest.json": json.dumps([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]).encode(),
        "config.json": json.dumps(config).encode(),
        "layer.tar": layer.getvalue(),
    }
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
