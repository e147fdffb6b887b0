"""Container images put together from this machine's programs, so that a test cluster needs no registry."""

import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile

PAUSE = "localhost/pause:lab"
ENVOY = "localhost/envoy:lab"


def write_images(folder):
    folder.mkdir()
    idle = ["/bin/busybox", "sh", "-c", "trap 'exit 0' TERM INT; /bin/busybox sleep inf & wait"]
    _write_image(folder / "pause.tar", PAUSE, "busybox", idle)
    _write_image(folder / "envoy.tar", ENVOY, "envoy", ["/bin/envoy"])


def _write_image(path, tag, program, entrypoint):
    """An archive like `docker save` writes, whose one layer holds the program and its libraries."""
    binary = shutil.which(program)
    # ldd fails for a static program, which needs nothing.
    libraries = subprocess.run(["ldd", binary], capture_output=True, text=True, check=False).stdout
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as archive:
        archive.add(binary, f"bin/{program}")
        for library in re.findall(r"(/\S+) \(0x", libraries):
            archive.add(library)
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Entrypoint": entrypoint, "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getbuffer()).hexdigest()}"]},
    }
    files = {
        "manifest.json": json.dumps([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]).encode(),
        "config.json": json.dumps(config).encode(),
        "layer.tar": layer.getvalue(),
    }
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
