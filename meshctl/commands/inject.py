"""`meshctl inject`: what the webhook does to a pod, done to manifests ahead of time."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from meshctl import defaults
from meshctl.agent import options
from meshctl.arguments import add_filename_flag, add_image_flags, read_file_argument
from meshctl.errors import CommandError
from meshctl.output.terminal import tell

if TYPE_CHECKING:
    from controlplane.config.schema.documents import Document


def configure(parser: argparse.ArgumentParser) -> None:
    summary = "a file or folder of manifests in YAML or JSON; - is standard input; repeatable"
    add_filename_flag(parser, "FILE", summary, required=True)
    add_image_flags(parser)
    parser.add_argument(
        "--xds-address",
        type=options.server_address,
        default=f"meshctl.{defaults.NAMESPACE}.svc:15012",
        metavar="HOST:PORT",
        help="the control plane's TLS port (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    from controlplane.config.parsing import is_routing_test
    from controlplane.injection import InjectionError, Template, inject_manifest
    from meshctl.output.yamltext import to_yaml

    template = Template(args.image, args.envoy_image, str(args.xds_address))
    output = []
    for name in (name for path in args.paths for name in _files(path)):
        data, origin = read_file_argument(name)
        for content, lines in _documents(data, origin):
            where = f"{origin}:{lines[()]}"
            if not (isinstance(content, dict) and content.get("kind")):
                raise CommandError(f"{where}: this is not a Kubernetes object, as it has no kind")
            if is_routing_test(content):
                continue  # A cluster would refuse it.
            try:
                manifest, warnings = inject_manifest(content, template)
            except InjectionError as error:
                raise CommandError(f"{where}: {content['kind']}: {error}") from None
            for warning in warnings:
                tell("warning", f"{where}: {content['kind']}: {warning}")
            output.append(to_yaml(manifest))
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


def _documents(data: bytes, origin: str) -> "list[Document]":
    from controlplane.config.schema.documents import SyntaxProblem, read_documents

    try:
        documents = read_documents(data)
    except SyntaxProblem as problem:
        raise CommandError(f"{origin}:{problem.line}: {problem}") from None
    if not documents:
        raise CommandError(f"{origin} holds no objects")
    return documents
