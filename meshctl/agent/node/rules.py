"""The rules that send a Service's TCP to the node's Envoy, as input for iptables-restore.

Only parsed addresses and numbers reach a rule. They are spelled as iptables-save prints them, so that drift shows.
"""

from collections.abc import Iterable
from ipaddress import ip_address, ip_network

from controlplane.model.names import url_host
from controlplane.model.node_plan import NodePlan, Socket
from controlplane.ports import OUTBOUND_CAPTURE
from meshctl.agent.capture import Family

CHAIN = "MESHCTL_NODE"
_IS_NEW = "-p tcp -m conntrack --ctstate NEW"
# In the order to write them. PREROUTING and FORWARD see containers and other machines, and OUTPUT the host.
_JUMPS = {
    "nat": (f"PREROUTING -p tcp -j {CHAIN}", f"OUTPUT -p tcp -j {CHAIN}"),
    "filter": tuple(f"{hook} {_IS_NEW} -j {CHAIN}" for hook in ("INPUT", "FORWARD", "OUTPUT")),
}
TABLES = tuple(_JUMPS)


def _matching(sockets: Iterable[Socket], family: Family, action: str) -> list[str]:
    rules = []
    for text, port in sockets:
        if "%" in text or not 0 < port < 2**16:  # Python takes any text for an IPv6 zone.
            raise ValueError(f"{text!r:.80} port {port} is no socket's address")
        if (address := ip_address(text)).version == family.version:
            rules.append(f"-A {CHAIN} -d {ip_network(address)} -p tcp -m tcp --dport {port:d} -j {action}")
    return rules


def wanted(plan: NodePlan, family: Family) -> dict[str, list[str]]:
    """The chain in each table. Raises ValueError for a plan with anything but addresses in it."""
    own = [str(each) for each in map(ip_address, plan.proxy) if each.version == family.version and "%" not in str(each)]
    if not own:
        return {table: [] for table in TABLES}
    # REDIRECT would drop what arrives on a link with no address, as a pod's has under many network plugins.
    to_envoy = f"DNAT --to-destination {url_host(own[0])}:{OUTBOUND_CAPTURE}"
    # What has been sent to Envoy no longer matches in `filter`. So a last pod's going changes only `nat`, in one step.
    return {
        "nat": _matching(plan.served, family, to_envoy),
        "filter": _matching(sorted((*plan.served, *plan.refused)), family, "REJECT --reject-with tcp-reset"),
    }


def transaction(table: str, rules: list[str], saved: str) -> str | None:
    """Takes the table from `saved`, the output of iptables-save, to these rules. None if it is there already.

    With no rules, nothing of ours is left.
    """
    present = saved.splitlines()
    exists = any(line.startswith(f":{CHAIN} ") for line in present)
    lines = []
    if rules != [line for line in present if line.startswith(f"-A {CHAIN} ")]:
        lines += [f":{CHAIN} - [0:0]", *rules]  # Declaring a chain creates it, or empties it.
    ours = [f"-A {jump}" for jump in _JUMPS[table]]
    for jump in _JUMPS[table]:
        surplus = present.count(f"-A {jump}") - bool(rules)
        lines += [f"-I {jump}"] if surplus < 0 else [f"-D {jump}"] * surplus
    # The kernel keeps a chain that anyone else's rule leads to.
    is_in_use = any(line.endswith((f"-j {CHAIN}", f"-g {CHAIN}")) and line not in ours for line in present)
    if exists and not (rules or is_in_use):
        lines.append(f"-X {CHAIN}")
    return "\n".join((f"*{table}", *lines, "COMMIT", "")) if lines else None
