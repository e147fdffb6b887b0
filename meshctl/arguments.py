"""The flags and argument types that several commands share. A type returns a checked value or refuses the text."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from meshctl import defaults
from meshctl.addresses import HostPort
from meshctl.errors import CommandError
from meshctl.workloads import kind_named

if TYPE_CHECKING:
    from controlplane.config.schema.documents import Document

POD_HELP = "NAME[.NAMESPACE], or one pod of deploy/NAME, sts/NAME, ds/NAME, svc/NAME, gateway/NAME and the like"
IMAGE_PATTERN = r"[A-Za-z0-9\[][-A-Za-z0-9_.:/@\[\]]*"
_NAME_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
# What YAML's own messages do not name, and is hard to see.
_SYNTAX_SLIPS = {
    r"^ *\t": "is indented with a tab; use spaces",
    r"^```": "is a Markdown fence; remove it",
    r"[:-]\xa0": "has a no-break space; type an ordinary one",
}


def require_match(pattern: str, text: str, expected: str) -> str:
    if not re.fullmatch(pattern, text):
        raise ArgumentTypeError(f"{text!r} is not {expected}")
    return text


def namespace_name(text: str) -> str:
    return require_match(_DNS_LABEL, text, "a namespace name: up to 63 lower-case letters, digits and '-'")


def port_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 65536):
        raise ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def host_port(text: str) -> HostPort:
    host, _, port = text.rpartition(":")
    if not host or (":" in host and not host.startswith("[")):
        raise ArgumentTypeError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:15010 or [::1]:15010")
    return HostPort(host.strip("[]"), port_number(port))


def add_cluster_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, or ~/.kube/config")
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig context to use")


def add_filename_flag(parser: ArgumentParser, metavar: str, summary: str, *, required: bool = False) -> None:
    """A repeatable -f, whose values are in `paths`."""
    parser.add_argument(
        "-f", "--filename", dest="paths", action="append", default=[], required=required, metavar=metavar, help=summary
    )


def add_all_namespaces_flag(parser: ArgumentParser, summary: str) -> None:
    parser.add_argument("-A", "--all-namespaces", action="store_true", help=f"{summary}, whatever -n says")


def add_installation_namespace_flag(parser: ArgumentParser) -> None:
    summary = f"default: where meshctl is installed, or else {defaults.NAMESPACE}"
    parser.add_argument("-n", "--namespace", type=namespace_name, help=summary)


def image_name(text: str) -> str:
    return require_match(IMAGE_PATTERN, text, "an image, such as team/meshctl:1.0")


def duration_seconds(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,6})([smh]?)", text)):
        raise ArgumentTypeError(f"{text!r} is not a duration, such as 90s or 5m")
    return int(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def add_values_flags(parser: ArgumentParser, *, is_install: bool = False) -> None:
    """The flags that `install.values.given_values` reads."""
    add = parser.add_argument_group("values").add_argument
    files = ("-f", "--values") if is_install else ("--values",)
    for flags, name, metavar, summary in (
        (files, "values_files", "FILE", "a YAML file of the chart's values; - is standard input"),
        (("--set",), "set_values", "KEY=VALUE", "one value, as in Helm: controlPlane.replicas=3"),
        (("--set-string",), "set_strings", "KEY=VALUE", "the same for text that looks like a number or a boolean"),
    ):
        add(*flags, dest=name, action="append", default=[], metavar=metavar, help=f"{summary}; repeatable")
    for flag, default, whose in (
        ("--image", defaults.IMAGE, "meshctl"),
        ("--envoy-image", defaults.ENVOY_IMAGE, "Envoy"),
    ):
        summary = f"{whose}'s image (default: {'the one that is installed, or else ' * is_install}{default})"
        add(flag, type=image_name, metavar="IMAGE", help=summary)


class PodArgument(NamedTuple):
    """The POD of a command line: a pod, a pod of a workload or of a Service, or a node's proxy."""

    kind: str  # As `workloads.kind_named` gives it.
    name: str
    namespace: str | None

    @classmethod
    def parse(cls, text: str, namespace: str | None) -> Self:
        prefix, slash, name = text.rpartition("/")
        kind = kind_named(prefix) if slash else "pod"
        if kind is None or not re.fullmatch(rf"{_NAME_LABEL}(\.{_NAME_LABEL})*", name):
            kinds = "pod, deploy, sts, ds, rs, rc, job, cronjob, svc, gateway or node"
            raise CommandError(f"{text!r} is not POD, POD.NAMESPACE or KIND/NAME, where KIND is {kinds}")
        if namespace is not None and not re.fullmatch(_NAME_LABEL, namespace):
            raise CommandError(f"{namespace!r} is not the name of a namespace")
        if kind == "node":
            return cls(kind, name, None)
        # A name may have dots of its own, so a suffix that differs from -n belongs to the name.
        stem, dot, suffix = name.rpartition(".")
        if dot and namespace in (None, suffix):
            return cls(kind, stem, suffix)
        return cls(kind, name, namespace)


def node_argument(text: str) -> str | None:
    """The NAME of node/NAME, in any of its spellings."""
    prefix, _, name = text.partition("/")
    return name if "/" in text and kind_named(prefix) == "node" else None


def read_file_argument(name: str) -> tuple[bytes, str]:
    """The content of a file, or of standard input for `-`, and what to call it in messages."""
    origin = "standard input" if name == "-" else name
    try:
        return sys.stdin.buffer.read() if name == "-" else Path(name).expanduser().read_bytes(), origin
    except OSError as error:
        raise CommandError(f"cannot read {origin}: {error.strerror}") from None


def documents_in(data: bytes, origin: str) -> "list[Document]":
    """The YAML or JSON documents in what `read_file_argument` returns."""
    from controlplane.config.schema.documents import SyntaxProblem, read_documents

    try:
        return read_documents(data)
    except SyntaxProblem as problem:
        lines = list(enumerate(data.decode(errors="replace").split("\n"), 1))[: problem.line][-2:]
        slips = (
            f"; line {number} {slip}"
            for number, line in lines
            for pattern, slip in _SYNTAX_SLIPS.items()
            if re.search(pattern, line)
        )
        raise CommandError(f"{origin}:{problem.line}: {problem}{next(slips, '')}") from None
