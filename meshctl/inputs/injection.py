"""What the webhook would learn from a cluster about a new pod's proxy, learnt from values and files instead."""

from controlplane.config.keys import CONFIG_MAP, NAMESPACE, PROXY_CONFIG
from controlplane.config.parsing import parse
from controlplane.explain.injection import namespace_defaults
from controlplane.injection.pod import DefaultsLookup
from meshctl import defaults
from meshctl.inputs.cluster import Listing
from meshctl.inputs.files import Files
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import RawInputs, parse_inputs
from meshctl.inputs.objects import ParseCache, in_namespace
from meshctl.inputs.raw import group_and_kind
from meshctl.inputs.reading import Manifest
from meshctl.install import settings
from meshctl.install.chart import Values

_UNNAMED = "default"


def read_namespace_defaults(values: Values, manifests: list[Manifest]) -> tuple[DefaultsLookup, list[str]]:
    """The lookup, and what is wrong with the ProxyConfigs and Namespaces that it reads."""
    key = CONFIG_MAP.key(defaults.NAMESPACE, defaults.NAME)
    config_map = settings.config_map(key.namespace, settings.as_data(settings.entries(values)))
    cluster = Listing(objects={key: parse(config_map, key)})
    read = [
        in_namespace(each, _UNNAMED) for each in manifests if group_and_kind(each.content) in (PROXY_CONFIG, NAMESPACE)
    ]
    inputs = parse_inputs(RawInputs(Files(read), cluster, _UNNAMED), InputOptions(), ParseCache())
    db = inputs.compile(checks_objects=False).db
    problems = [
        f"{parsed.origin.file}:{parsed.origin.line(found.path)}: {found.field}: {found.message} ({found.hint})"
        for parsed in inputs.written.objects.values()
        for found in parsed.diagnostics
        if parsed.origin
    ]
    return lambda namespace, labels: namespace_defaults(db, namespace or _UNNAMED, labels), problems
