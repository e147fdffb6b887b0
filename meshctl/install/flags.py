"""Flags that the commands which work on an installation share."""

import argparse
import re

from meshctl.install import defaults


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, or ~/.kube/config")
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig context to use")


def image_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9\[][-\w.:/@\[\]]*", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not an image, such as team/meshctl:1.0")
    return text


def seconds(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,6})([smh]?)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration, such as 90s or 5m")
    return int(match[1]) * {"m": 60, "h": 3600}.get(match[2], 1)


def add_image_flags(parser: argparse.ArgumentParser, *, or_installed: bool = False) -> None:
    for flag, default, whose in (
        ("--image", defaults.IMAGE, "meshctl"),
        ("--envoy-image", defaults.ENVOY_IMAGE, "Envoy"),
    ):
        summary = f"{whose}'s image (default: {'the one that is installed, or else ' * or_installed}{default})"
        parser.add_argument(
            flag, type=image_name, default=None if or_installed else default, metavar="IMAGE", help=summary
        )
