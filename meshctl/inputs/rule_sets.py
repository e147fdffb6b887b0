"""The rules in the config of an RBAC filter, and the action of the policies that they come from."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from envoy.config.rbac.v3 import rbac_pb2
from envoy.extensions.filters.http.rbac.v3 import rbac_pb2 as http_rbac_pb2
from envoy.extensions.filters.network.rbac.v3 import rbac_pb2 as tcp_rbac_pb2
from google.protobuf.any_pb2 import Any

from meshctl.inputs.rendered import holds, unpacked


class RuleSet(NamedTuple):
    action: str
    is_dry_run: bool
    provider: str
    rules: rbac_pb2.RBAC


def rule_sets(packed: Any) -> Iterator[RuleSet]:
    """In the order in which Envoy evaluates them. Any other filter has none."""
    config: http_rbac_pb2.RBAC | tcp_rbac_pb2.RBAC
    if holds(packed, http_rbac_pb2.RBAC):
        config = unpacked(packed, http_rbac_pb2.RBAC)
    elif holds(packed, tcp_rbac_pb2.RBAC):
        config = unpacked(packed, tcp_rbac_pb2.RBAC)
    else:
        return
    if found := re.fullmatch("istio_dry_run_(.*)_", config.shadow_rules_stat_prefix):
        yield RuleSet(found[1].upper(), True, "", config.shadow_rules)
    elif found := re.fullmatch("istio_ext_authz_(.*)_", config.shadow_rules_stat_prefix, re.DOTALL):
        yield RuleSet("CUSTOM", False, found[1], config.shadow_rules)
    if config.HasField("rules"):
        yield RuleSet(rbac_pb2.RBAC.Action.Name(config.rules.action).replace("LOG", "AUDIT"), False, "", config.rules)
