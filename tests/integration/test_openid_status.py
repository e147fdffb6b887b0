"""OpenID discovery on a real API server."""

import json

from tests.support.components import eventually
from tests.support.policies import authentication, listening
from tests.support.tokens import OpenIdProvider, Signer


def test_a_rules_status_says_why_its_keys_are_missing_until_they_are_found(cluster):
    pod, signer = cluster["reviews-v1"], Signer(f"http://{cluster['reviews-v2'].ip}:5556/dex")
    dex, reason = OpenIdProvider(signer), "discovery document is answered with 404; the rule refuses every token"
    document = dex.pages.pop(dex.discovery)

    def status():
        return json.loads(cluster.api.kubectl("get", "-n", "book", "ra/login", "-o=json")).get("status")

    def answer():
        return cluster["client"].get(f"http://{pod.ip}:9080/", signer.bearer()).status

    with listening(cluster["reviews-v2"], {5556: dex.handler()}):
        cluster.api.apply(authentication("login", {"issuer": signer.issuer}, app="reviews"))
        try:
            eventually(lambda: reason in str(status()) and answer() == 401)
            dex.pages[dex.discovery] = document
            eventually(lambda: reason not in str(status()) and answer() == 200)
        finally:
            cluster.api.kubectl("delete", "-n", "book", "ra/login")
