"""`meshctl render`: the Envoy config that a workload would get, with no Envoy and no control plane."""

import argparse
from ipaddress import ip_address

from meshctl.arguments import POD_HELP, node_argument
from meshctl.errors import CommandError
from meshctl.inputs import flags
from meshctl.output.terminal import structured

_TYPES = {"listener": "LDS", "route": "RDS", "cluster": "CDS", "endpoint": "EDS", "secret": "SDS", "ecds": "ECDS"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--proxy", required=True, metavar="POD", help=f"{POD_HELP}; or node/NAME")
    flags.add_mesh_flags(parser)
    add("--type", action="append", type=str.lower, choices=list(_TYPES), help="only resources of this type; repeatable")
    add("--name", default="", metavar="TEXT", help="only resources whose name contains this")
    add("-o", "--output", choices=["json", "yaml"], default="json")
    parser.epilog = "The JSON is an Envoy config dump, which `meshctl proxy-config KIND --file -` reads."


def run(args: argparse.Namespace) -> int:
    from controlplane.explain.workloads import node_proxy, served_node
    from controlplane.model.proxy import Proxy
    from controlplane.xds.resources import ResourceType
    from meshctl.agent.options import ProxyIdentity
    from meshctl.inputs.mesh import load_mesh, pod_name
    from meshctl.inspect.resources import config_dump, resources_of

    mesh = load_mesh(flags.mesh_options(args))
    proxy: Proxy | None
    if (node := node_argument(args.proxy)) is not None:
        who, proxy = args.proxy, node_proxy(mesh.db, mesh.find_node(node).name, mesh.pods)
    else:
        who = pod_name(pod := mesh.find_pod(args.proxy, args.namespace))
        proxy = node_proxy(mesh.db, pod.node, mesh.pods) if served_node(mesh.db, pod) else mesh.proxy_of(pod)
    if proxy is None:
        raise CommandError(f"{who} has no sidecar and is no gateway, so it gets no config")
    everything = resources_of(mesh.rendered(proxy).snapshot)
    chosen = {
        kind: {name: resource for name, resource in everything[kind].items() if args.name in name}
        for kind in (ResourceType[_TYPES[type_name]] for type_name in args.type or _TYPES)
    }
    if args.name and not any(chosen.values()):
        what = " or ".join(args.type or ["resource"])
        raise CommandError(f"{who} gets no {what} whose name contains {args.name!r}")
    addresses = (ip_address(proxy.addresses[0]),)
    workload = ProxyIdentity(proxy.name, proxy.namespace, addresses, {}, proxy.is_gateway, node=proxy.node or "")
    print(structured(config_dump(workload.node_id, chosen), args.output))
    return 0
