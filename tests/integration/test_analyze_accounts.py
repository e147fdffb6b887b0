"""`meshctl analyze` lists a cluster's ServiceAccounts, which the server does not watch."""

import json
import sys

from tests.support.objects import manifest
from tests.support.policies import policy, rule


def test_a_principal_is_looked_up_among_the_clusters_accounts(secure_mesh):
    principals = [f"cluster.local/ns/book/sa/{name}" for name in ("nightly-job", "nightly-jbo")]
    accounts = [manifest("v1", "ServiceAccount", name) for name in ("default", "nightly-job")]
    secure_mesh.apply(*accounts, policy("callers", rule({"principals": principals})))
    argv = ["-m", "meshctl", "analyze", f"--kubeconfig={secure_mesh.api.kubeconfig}", "--fail-on=never", "-ojson"]
    found = json.loads(secure_mesh.network.hub.run(sys.executable, *argv))["diagnostics"]
    [unknown] = (each for each in found if each["code"] == "UnknownServiceAccount")
    assert "book/nightly-jbo" in unknown["message"]
    assert unknown["hint"].startswith("did you mean nightly-job?")
