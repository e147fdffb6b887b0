"""The table of the filters that came by ECDS: a row for each, or for each filter that it wraps."""

from meshctl.inspect.fieldnames import Message, type_name
from meshctl.output.terminal import table


def summary(extensions: list[Message]) -> str:
    rows = []
    for extension in extensions:
        wrapped = extension.get("typedConfig", {}).get("defaultFilterChain", {}).get("filters")
        for config in (each.get("typedConfig", {}) for each in wrapped or [extension]):
            rows.append((extension.get("name", ""), type_name(config).rpartition(".")[2], _rules(config)))
    return table(("NAME", "TYPE", "RULES"), rows)


def _rules(config: Message) -> str:
    rules = config.get("rules")
    if not isinstance(rules, dict):
        return "-"
    return f"{rules.get('action', 'ALLOW')}: {', '.join(rules.get('policies', ())) or 'nothing'}"
