"""`meshctl inject`: what the webhook does to a pod, done to manifests ahead of time."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from meshctl import defaults
from meshctl.agent import options
from meshctl.arguments import add_filename_flag, add_values_flags, documents_in, read_file_argument
from meshctl.errors import CommandError
from meshctl.output.terminal import tell

if TYPE_CHECKING:
    from meshctl.inputs.reading import Manifest


def configure(parser: argparse.ArgumentParser) -> None:
    summary = "a file or folder of manifests in YAML or JSON; - is standard input; repeatable"
    add_filename_flag(parser, "FILE", summary, required=True)
    parser.add_argument(
        "--xds-address",
        type=options.server_address,
        default=f"meshctl.{defaults.NAMESPACE}.svc:15012",
        metavar="HOST:PORT",
        help="the control plane's TLS port (default: %(default)s)",
    )
    add_values_flags(parser)


def run(args: argparse.Namespace) -> int:
    from controlplane.injection import InjectionError, Template, inject_manifest, read_defaults
    from meshctl.inputs.injection import read_namespace_defaults
    from meshctl.inputs.raw import map_at
    from meshctl.install.chart import complete, injection_defaults
    from meshctl.install.values import check_values, given_values
    from meshctl.output.yamltext import to_yaml

    if "-" in args.paths and "-" in args.values_files:
        raise CommandError("standard input can hold the manifests or the values, but not both")
    given = given_values(args)
    warnings = check_values(*given)
    values, pod_defaults = complete(given.values), read_defaults(injection_defaults(given.values))
    template = Template(values["image"], values["envoyImage"], str(args.xds_address), pod_defaults)
    manifests = [manifest for path in args.paths for name in _files(path) for manifest in _manifests(name)]
    look_up, problems = read_namespace_defaults(values, manifests)
    for warning in (*warnings, *problems):
        tell("warning", warning)

    output = []
    for manifest in manifests:
        content = map_at(manifest.content)
        where = f"{manifest.origin.file}:{manifest.origin.line(())}: {content['kind']}"
        try:
            injected, remarks = inject_manifest(content, template, look_up)
        except InjectionError as error:
            raise CommandError(f"{where}: {error}") from None
        for remark in remarks:
            tell("warning", f"{where}: {remark}")
        output.append(to_yaml(injected))
    # Nothing is printed until all is well, so that `| kubectl apply -f -` never gets half of an application.
    print("\n---\n".join(output))
    return 0


def _files(path: str) -> list[str]:
    from controlplane.sources.file_set import walk

    if path in ("", "-") or not (folder := Path(path).expanduser()).is_dir():
        return [path]
    if not (found := [str(name) for name, _ in walk(folder, set(), {})]):
        raise CommandError(f"{path} holds no YAML or JSON files")
    return found


def _manifests(name: str) -> "list[Manifest]":
    from controlplane.config.parsing import is_routing_test
    from meshctl.inputs.reading import File

    data, origin = read_file_argument(name)
    if not (documents := documents_in(data, origin)):
        raise CommandError(f"{origin} holds no objects")
    for content, lines in documents:
        if not (isinstance(content, dict) and content.get("kind")):
            raise CommandError(f"{origin}:{lines[()]}: this is not a Kubernetes object, as it has no kind")
    # A cluster would refuse a RoutingTest.
    return [manifest for manifest in File(origin, documents).manifests() if not is_routing_test(manifest.content)]
