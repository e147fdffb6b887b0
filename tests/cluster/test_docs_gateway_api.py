import re

import pytest

from tests.cluster import tutorial
from tests.support import ROOT, gateway_api

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
GUIDE = (ROOT / "docs/guides/gateway-api-canary.md").read_text()


def test_the_canary_guide(mesh, tmp_path):
    for path, shown in re.findall(r"(?ms)^```yaml\n# (\S+)\n(.*?)^```$", GUIDE):
        assert (ROOT / path).read_text() == shown
    (download, _), *steps = tutorial.STEP.findall(GUIDE)
    # The cluster has no way out, so it gets the same release's CRDs from this machine.
    assert f"/{gateway_api.VERSION}/standard-install.yaml" in download
    gateway_api.install_crds(mesh)
    try:
        tutorial.follow(mesh, steps, tmp_path)
    finally:
        mesh.kubectl("delete", "namespace", "book", "--ignore-not-found")
        mesh.kubectl("delete", "crd", *(crd["metadata"]["name"] for crd in gateway_api.crds()))
