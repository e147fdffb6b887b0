"""What the node's agent makes of the line that a pod sends it."""

import dataclasses
import json
from ipaddress import ip_network

import pytest

from meshctl.agent.capture_request import decode, encode
from meshctl.agent.netfilter import Capture
from meshctl.errors import CommandError

EVERYTHING = Capture(
    ipv6=True,
    proxy_uid=1,
    proxy_gid=2,
    excluded_inbound_ports=frozenset({22, 23}),
    excluded_outbound_ports=frozenset({5432}),
    excluded_outbound_networks=frozenset({ip_network("10.0.0.0/8"), ip_network("fd00::/8")}),
    excluded_interfaces=frozenset({"net1"}),
    included_inbound_ports=frozenset(),
    included_outbound_networks=frozenset({ip_network("192.0.2.1")}),
    included_outbound_ports=frozenset({443}),
)


@pytest.mark.parametrize("capture", [Capture(), EVERYTHING])
def test_the_agent_installs_what_the_pod_would_have(capture):
    assert decode(encode(capture)) == dataclasses.replace(capture, is_testable=True)


def test_no_field_is_forgotten():
    untried = {name for name, value in vars(Capture()).items() if getattr(EVERYTHING, name) == value}
    assert untried == {"proxy_mark", "is_testable"}


@pytest.mark.parametrize(
    "fields",
    [
        {"excluded_interfaces": "lo -j ACCEPT"},
        {"excluded_outbound_networks": "fe80::%x\n-F OUTPUT\n/64"},
        {"excluded_inbound_ports": "80\nCOMMIT"},
        {"included_outbound_ports": "9" * 5000},
        {"proxy_uid": "root"},
        {"proxy_uid": 0},
        {"proxy_mark": "1"},
        ["ipv6"],
    ],
    ids=lambda fields: str(fields)[:40],
)
def test_anything_else_is_refused_briefly(fields):
    with pytest.raises(CommandError, match=r"^.{10,200}$"):
        decode(json.dumps(fields).encode())


@pytest.mark.parametrize("line", [b"\n", b"\xff\n", b"[" * 60000], ids=len)
def test_what_is_no_json_is_refused(line):
    with pytest.raises(CommandError, match="not a JSON object"):
        decode(line)
