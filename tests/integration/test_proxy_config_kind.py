"""ProxyConfigs in a real API server."""

import json

import pytest
import yaml

from controlplane.config import crds
from tests.support.components import eventually
from tests.support.objects import manifest

pytestmark = pytest.mark.slow


def proxy_config(name, **spec):
    return manifest("networking.istio.io/v1beta1", "ProxyConfig", name, spec=spec)


def test_what_was_stored_without_a_schema_opens_whole_and_gets_a_status(secure_mesh):
    api = secure_mesh.api

    def read(name):
        return json.loads(api.kubectl("get", "-n", "book", "proxyconfig", name, "-o=json"))

    def condition(name, wanted):
        return next((each for each in read(name).get("status", {}).get("conditions", ()) if each["type"] == wanted), {})

    def has_schema():
        return not api.succeeds("patch", "-n=book", "proxyconfig/good", "--dry-run=server", "--type=merge", "-p", wrong)

    [current, without_schema] = (
        next(
            crd for crd in yaml.load_all(crds.manifest(), yaml.CSafeLoader) if "proxyconfigs" in crd["metadata"]["name"]
        )
        for _ in range(2)
    )
    del without_schema["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    wrong = '{"spec": {"concurrency": "many"}}'
    odd = proxy_config("odd", concurrency="4", image={"imageType": "debug", "tag": 1}, environmentVariables={"A": 1})
    odd["spec"] |= {"selector": {"matchLabels": {"app": "reviews"}}, "tracing": {"sampling": 5}}
    api.apply(without_schema)
    secure_mesh.apply(proxy_config("good", concurrency=2))
    eventually(lambda: not has_schema())
    secure_mesh.apply(odd)
    api.apply(current)
    eventually(has_schema)

    assert read("odd")["spec"] == odd["spec"]
    eventually(lambda: condition("odd", "Accepted").get("reason") == "InvalidField")
    eventually(lambda: "restart those that are already running" in condition("good", "Programmed").get("message", ""))
    assert condition("good", "Programmed")["status"] == "True"
