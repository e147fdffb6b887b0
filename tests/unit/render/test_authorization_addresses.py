"""The patterns that stand for CIDR blocks agree with `ipaddress`."""

import ipaddress
import random
import re
import socket

import pytest
import re2

from controlplane.render.access_rules import block_prefix, block_regexes


def as_envoy_writes(address):
    return f"{address}:80" if address.version == 4 else f"[{socket.inet_ntop(socket.AF_INET6, address.packed)}]:80"


@pytest.mark.parametrize(("kind", "width"), [(ipaddress.IPv4Address, 32), (ipaddress.IPv6Address, 128)])
def test_an_address_matches_if_and_only_if_it_is_in_the_block(kind, width):
    rng = random.Random(width)
    for bits in [*range(width + 1)] * 5:
        groups = [rng.choice([0, 0, 1, 0xFFFF, rng.getrandbits(8), rng.getrandbits(16)]) for _ in range(width // 16)]
        inside = int.from_bytes(b"".join(group.to_bytes(2) for group in groups))
        block = ipaddress.ip_network((kind(inside), bits), strict=False)
        regexes, prefix = block_regexes(str(block)), block_prefix(str(block))
        assert max(re2.compile(regex).programsize for regex in regexes) <= 100
        near = [inside, int(block[0]), int(block[-1]), *(inside ^ (1 << bit) for bit in range(width))]
        for address in map(kind, near):
            text = as_envoy_writes(address)
            if address.version == 6 and "." in text:  # IPv4 in disguise, which no IPv6 connection has.
                continue
            assert any(re.search(regex, text) for regex in regexes) == (address in block), (block, text)
            assert prefix is None or text.startswith(prefix) == (address in block)
