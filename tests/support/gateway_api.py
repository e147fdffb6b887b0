"""The Gateway API's CRDs, which meshctl does not ship. `.ci/install gateway_api` fetches them."""

import pytest
import yaml

from tests.support import ROOT
from tests.support.components import eventually

VERSION = "v1.6.3"
# It has no ListenerSet. Its standard channel has no TLSRoute, TCPRoute, UDPRoute or BackendTLSPolicy either.
OLD_VERSION = "v1.1.0"


def crds(channel="standard", version=VERSION):
    """The manifests of a channel, `standard` or `experimental`, without the admission policy against downgrades."""
    folder = ROOT / ".tools/gateway-api" / version / channel
    if not folder.is_dir():
        pytest.skip(f"missing component: the CRDs of the Gateway API {version}")
    texts = [path.read_text() for path in sorted(folder.glob("gateway.*.yaml"))]
    manifests = [manifest for text in texts for manifest in yaml.load_all(text, yaml.CSafeLoader)]
    return [manifest for manifest in manifests if manifest and manifest["kind"] == "CustomResourceDefinition"]


def install_crds(cluster, channel="standard", version=VERSION):
    """`cluster` is an `ApiServer` or a `Node`. Returns once the API server serves the kinds."""
    manifests = crds(channel, version)
    # Some are too large for the annotation that a client-side apply keeps.
    documents = yaml.dump_all(manifests, Dumper=yaml.CSafeDumper)
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=documents)
    names = [f"crd/{manifest['metadata']['name']}" for manifest in manifests]
    eventually(lambda: _established(cluster, names))


def _established(cluster, names):
    conditions = '{range .items[*]}{.status.conditions[?(@.type=="Established")].status} {end}'
    return cluster.kubectl("get", *names, f"--output=jsonpath={conditions}").split() == ["True"] * len(names)
