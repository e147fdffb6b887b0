"""A container's arguments as the kubelet would expand them."""

import re

from kubernetes.utils import parse_quantity


def expanded_arguments(container, pod, **fields):
    """`pod` is a pod or its template. `fields` are the variables that come from what a template lacks."""
    values = {None: "$", **fields}  # `$$` names no variable.
    for variable in container["env"]:
        source = variable.get("valueFrom", {})
        if reference := source.get("resourceFieldRef"):
            [other] = (each for each in pod["spec"]["containers"] if each["name"] == reference["containerName"])
            kind, name = reference["resource"].split(".")
            values[variable["name"]] = str(parse_quantity(other["resources"][kind][name]))
        elif key := re.fullmatch(r"metadata.annotations\['(.*)'\]", source.get("fieldRef", {}).get("fieldPath", "")):
            values[variable["name"]] = pod["metadata"]["annotations"].get(key[1], "")
    return [re.sub(r"\$\((\w+)\)|\$\$", lambda match: values[match[1]], each) for each in container["args"]]
