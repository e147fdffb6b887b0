"""The chart as Helm renders it and as `meshctl install` does, from the same flags."""

import contextlib
import io
import os
import subprocess
from unittest import mock

import yaml

from meshctl.cli import main
from meshctl.install.chart import FOLDER
from meshctl.install.edits import SHIPPED
from meshctl.install.objects import Ref
from tests.support.components import require


class Refused(Exception):
    pass


def by_ref(text):
    return {Ref.to(each): each for each in yaml.load_all(text, yaml.CSafeLoader) if each}


def by_helm(*flags, namespace="istio-system"):
    require("helm")
    argv = ["helm", "template", "meshctl", FOLDER, "--namespace", namespace, "--kube-version=1.34.0", *flags]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if done.returncode:
        raise Refused(done.stderr)
    return by_ref(done.stdout)


def by_meshctl(*flags, namespace="istio-system"):
    """Without the records that only an upgrade by `meshctl install` reads."""
    with (
        mock.patch.dict(os.environ, KUBECONFIG="/absent"),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        status = main(["install", "--dry-run", "--namespace", namespace, *map(str, flags)])
    if status:
        raise Refused(err.getvalue())
    manifests = by_ref(out.getvalue())
    manifests.pop(Ref("ConfigMap", "meshctl-values", namespace), None)
    for manifest in manifests.values():
        if manifest["metadata"].get("annotations", {}).pop(SHIPPED, None) and not manifest["metadata"]["annotations"]:
            del manifest["metadata"]["annotations"]
    return manifests
