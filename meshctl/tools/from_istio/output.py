"""`meshctl install --from-istio`: the values go to standard output, and what has no match to standard error."""

import sys

from meshctl import defaults
from meshctl.arguments import read_file_argument
from meshctl.errors import CommandError
from meshctl.install.chart import Values, complete
from meshctl.install.values import check_values
from meshctl.kube import KubeCluster
from meshctl.output.terminal import Style, Styler, printable
from meshctl.output.yamltext import to_yaml
from meshctl.tools.from_istio.cluster import convert_cluster
from meshctl.tools.from_istio.fields import Conversion
from meshctl.tools.from_istio.operator_file import convert_file

_HEADING = "# Values that match Istio's, to install beside it. Add `image`, and pass this file with -f."


def print_values(source: str | KubeCluster, namespace: str | None) -> None:
    """`source` is a cluster, or the name of a file with an IstioOperator. Nothing is changed."""
    conversion = Conversion(is_rendered=isinstance(source, KubeCluster))
    if isinstance(source, KubeCluster):
        convert_cluster(conversion, source, namespace or defaults.NAMESPACE)
    else:
        convert_file(conversion, *read_file_argument(source))
    values = _final(conversion.values)
    print(_HEADING, to_yaml(values), sep="\n", flush=True)

    styled = Styler(sys.stderr)
    print("\nNot in these values:" if conversion.unmatched else "\nEverything has a match.", file=sys.stderr)
    for field, hint in conversion.unmatched.items():
        print(f"  {styled(field, Style.BOLD)}\n      {printable(hint)}", file=sys.stderr)
    try:
        check_values(values, conversion.places)
    except CommandError as error:
        raise CommandError(f"correct these values before you install: {error}") from None


def _final(values: Values) -> Values:
    ours = complete({})
    gateways = {
        name: _differences(own, ours["gatewayDefaults"]) | {"enabled": own["enabled"]}
        for name, own in values.get("gateways", {}).items()
    }
    # The default gateway has the name of Istio's.
    return _differences(values, ours) | {
        "besideIstio": True,
        "crds": False,
        "gateways": {defaults.GATEWAY: {"enabled": False}, **gateways},
    }


def _differences(values: Values, base: Values) -> Values:
    found = {}
    for name, value in values.items():
        if isinstance(value, dict) and isinstance(base.get(name), dict) and name != "resources":
            if inner := _differences(value, base[name]):
                found[name] = inner
        elif name not in base or value != base[name]:
            found[name] = value
    return found
