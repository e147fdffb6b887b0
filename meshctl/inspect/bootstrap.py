"""The bootstrap in short: who the proxy says it is, and which Envoy it runs."""

from meshctl.inspect.fieldnames import Message
from meshctl.output.terminal import table


def summary(section: Message) -> str:
    node = section.get("bootstrap", {}).get("node", {})
    return table(("Node ID:", node.get("id") or "-"), [("Envoy Version:", _version(node))])


def _version(node: Message) -> str:
    build = node.get("userAgentBuildVersion", {})
    if "version" not in build:
        return str(node.get("userAgentVersion", "-"))
    number = ".".join(str(build["version"].get(part, 0)) for part in ("majorNumber", "minorNumber", "patch"))
    facts = build.get("metadata", {})
    label = f"-{facts['build.label']}" if "build.label" in facts else ""
    traits = [str(facts[key]) for key in ("revision.status", "build.type", "ssl.version") if key in facts]
    return "/".join([number + label, *traits])
