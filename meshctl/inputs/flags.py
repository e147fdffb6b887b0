"""The flags that say where objects come from."""

import argparse
from typing import NamedTuple

from controlplane.kube.access import kubeconfig_files
from meshctl import defaults
from meshctl.arguments import add_cluster_flags, add_filename_flag, namespace_name
from meshctl.client.demo import running_demo
from meshctl.errors import CommandError
from meshctl.output.terminal import tell


class InputOptions(NamedTuple):
    paths: tuple[str, ...] = ()
    is_live: bool = False
    is_complete: bool = False
    namespace: str | None = None
    mesh_namespace: str = defaults.NAMESPACE
    kubeconfig: str | None = None
    context: str | None = None
    keeps_namesakes: bool = False  # Of two workloads with one name the pods of both count, and not only the later's.
    finds_mesh_namespace: bool = False  # A cluster is asked, and `mesh_namespace` is for files alone.
    fetches_remote: bool = False
    replaces_istio: bool = False  # The class `istio` counts as ours, as it will once Istio is gone.

    @property
    def uses_cluster(self) -> bool:
        return self.is_live or not self.paths


def add_input_flags(parser: argparse.ArgumentParser, namespace_help: str, takes_complete: bool = True) -> None:
    """The command adds `paths` itself, as arguments or as a flag."""
    add = parser.add_argument
    add("--live", action="store_true", help="put the files on top of the cluster, as kubectl apply would")
    parser.set_defaults(complete=False)
    if takes_complete:
        add("--complete", action="store_true", help="the files are all that there is: what they lack does not exist")
    add("--fetch-remote", action="store_true", help="let kustomize download the remote bases that a folder names")
    add("-n", "--namespace", type=namespace_name, help=namespace_help)
    add(
        "--mesh-namespace",
        type=namespace_name,
        metavar="NAMESPACE",
        help=f"where the mesh's settings are (default: where meshctl is installed, or else {defaults.NAMESPACE})",
    )
    add_cluster_flags(parser)


def input_options(args: argparse.Namespace) -> InputOptions:
    chosen = InputOptions(
        tuple(args.paths),
        args.live,
        args.complete,
        args.namespace,
        args.mesh_namespace or defaults.NAMESPACE,
        args.kubeconfig,
        args.context,
        finds_mesh_namespace=not args.mesh_namespace,
        fetches_remote=args.fetch_remote,
    )
    if chosen.is_complete and chosen.uses_cluster:
        raise CommandError("--complete is for files alone, without --live")
    if (chosen.kubeconfig or chosen.context) and not chosen.uses_cluster:
        raise CommandError("--kubeconfig and --context name a cluster: add --live to put the files on top of it")
    return chosen


def add_mesh_flags(
    parser: argparse.ArgumentParser, namespace_help: str = "of the pod, and of objects in files that name none"
) -> None:
    """For the commands that answer questions about a mesh."""
    summary = "a YAML or JSON file, a folder, or -; may be repeated (default: the running demo, or else the cluster)"
    add_filename_flag(parser, "PATH", summary)
    add_input_flags(parser, namespace_help, takes_complete=False)


def mesh_options(args: argparse.Namespace) -> InputOptions:
    chosen = input_options(args)
    demo = demo_paths(chosen)
    return chosen._replace(paths=(*demo, *chosen.paths), is_live=False) if demo else chosen


def demo_paths(chosen: InputOptions) -> tuple[str, ...]:
    """The files of a running demo, which is used in place of the cluster unless one is named."""
    if not chosen.uses_cluster or chosen.kubeconfig or chosen.context or not (demo := running_demo()):
        return ()
    if kubeconfig_files(None):
        tell("note", "this is the demo's mesh; give --context to ask a cluster")
    return demo.paths
