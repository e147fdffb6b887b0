"""Adds a sidecar to a pod, or makes a gateway of it. Pure: the webhook and `meshctl inject` both call it."""

from controlplane.injection.checks import check_pod
from controlplane.injection.containers import Template
from controlplane.injection.defaults import BUILT_IN, Defaults, read_defaults
from controlplane.injection.fields import InjectionError
from controlplane.injection.manifests import inject_manifest, json_patch
from controlplane.injection.pod import Injection, NamespaceDefaults, inject, text_labels

__all__ = [
    "BUILT_IN",
    "Defaults",
    "Injection",
    "InjectionError",
    "NamespaceDefaults",
    "Template",
    "check_pod",
    "inject",
    "inject_manifest",
    "json_patch",
    "read_defaults",
    "text_labels",
]
