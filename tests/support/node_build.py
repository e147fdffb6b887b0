"""Builds the project's Dockerfile with no registry, on a Debian base made here. The layers are kept in .tools/."""

import ast
import fcntl
import os
import ssl
import subprocess
import sys

from tests.support import ROOT
from tests.support.components import require

CACHE = ROOT / ".tools/images"
BASE = "localhost/python:lab"
MESHCTL = "localhost/meshctl:lab"


def build_meshctl_image(folder, context=ROOT, tag=MESHCTL):
    """Return the image's archive, which is written to `folder`. The layers of each tag's last build are kept."""
    archive = folder / f"meshctl-{tag.rpartition(':')[2]}.tar"
    require("buildah", "mmdebstrap", "unshare")
    (CACHE / "var-lib").mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Otherwise buildah writes to /etc/cni.
        (CACHE / "containers.conf").write_text('[network]\nnetwork_config_dir = "/run/lock/cni"\n')
        if BASE not in _buildah("images", "--format", "{{.Name}}:{{.Tag}}").split():
            _make_base()
        options = ["--layers", "--pull-never", "--isolation=chroot", f"--build-arg=BASE_IMAGE={BASE}"]
        _buildah("build", *options, *_pip_settings(folder), "--tag", tag, context)
        _buildah("push", tag, f"docker-archive:{archive}:{tag}")
        _buildah("rmi", "--prune")
    return archive


def _make_base():
    """Like the official slim image it has apt and Python, and neither ip nor iptables."""
    archive = CACHE / "base.tar"
    smaller = [f"--dpkgopt=path-exclude=/usr/share/{unused}/*" for unused in ("doc", "locale")]
    _run("unshare", "--mount", "mmdebstrap", "--variant=apt", "--include=python3-venv", *smaller, "bookworm", archive)
    container = _buildah("from", "scratch").strip()
    _buildah("add", container, archive, "/")
    _buildah("commit", "--rm", container, BASE)
    archive.unlink()


def _pip_settings(folder):
    """Mounts that let the build reach packages the way this machine does, and leave nothing in the image."""
    lines = _run(sys.executable, "-m", "pip", "config", "list").splitlines()
    settings = {key.rpartition(".")[2]: ast.literal_eval(value) for key, value in (s.split("=", 1) for s in lines)}
    passed = {key: settings[key] for key in ("index-url", "extra-index-url", "trusted-host") if key in settings}
    mounts = [f"--volume={folder / 'pip.conf'}:/etc/pip.conf:ro"]
    if authorities := settings.get("cert") or ssl.get_default_verify_paths().cafile:
        passed["cert"] = "/etc/pip-authorities.pem"
        mounts.append(f"--volume={authorities}:{passed['cert']}:ro")
    (folder / "pip.conf").write_text("[global]\n" + "".join(f"{key} = {value}\n" for key, value in passed.items()))
    return mounts


def _buildah(*arguments):
    # buildah keeps state in /var/lib and /run/lock whatever its options say, so it is shown others.
    private = 'mount -n --bind "$0/var-lib" /var/lib; mount -n -t tmpfs lock /run/lock; exec buildah "$@"'
    return _run("unshare", "--mount", "sh", "-ec", private, CACHE, "--runroot", CACHE / "run", *arguments)


def _run(*argv):
    environment = os.environ | {"CONTAINERS_CONF": str(CACHE / "containers.conf")}
    done = subprocess.run(argv, capture_output=True, text=True, check=False, env=environment, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
