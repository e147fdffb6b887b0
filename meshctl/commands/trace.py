"""`meshctl trace`: where a request will go, and why."""

import argparse
import ipaddress

from meshctl.inputs import flags
from meshctl.output.terminal import print_result


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="http://HOST[:PORT]/PATH, https://..., tcp://HOST:PORT or udp://HOST:PORT")
    add(
        "--from",
        dest="caller",
        metavar="POD[.NAMESPACE]",
        help="the caller, or the gateway that it arrives at; also deploy/NAME, sts/NAME, ds/NAME, svc/NAME, "
        "gateway/NAME, node/NAME and the like (default: outside)",
    )
    add("-X", "--request", dest="method", default="GET", metavar="METHOD", help="(default: %(default)s)")
    add("-H", "--header", dest="headers", action="append", default=[], metavar="'NAME: VALUE'", help="may be repeated")
    add("--via", default="", metavar="HOST[:PORT]", help="where the client connects, if not to the URL's host")
    add("--source-ip", type=ipaddress.ip_address, metavar="ADDRESS", help="of a client outside the mesh")
    flags.add_mesh_flags(parser)
    add("-o", "--output", choices=["text", "json", "yaml"], default="text")
    parser.set_defaults(error_status=2)
    parser.epilog = "Exits with 0 if the request cannot fail, 1 if it can, and 2 if it cannot be traced."


def run(args: argparse.Namespace) -> int:
    from meshctl.inputs.mesh import load_mesh
    from meshctl.tools.trace import output
    from meshctl.tools.trace.request import parse_header, parse_request
    from meshctl.tools.trace.tracer import find_caller, trace

    request = parse_request(args.url, args.method, map(parse_header, args.headers), args.via)
    mesh = load_mesh(flags.mesh_options(args))
    result = trace(mesh, find_caller(mesh, args.caller, args.namespace), request, str(args.source_ip or ""))
    print_result(result, args.output, output.text_lines, output.as_document)
    return int(any(outcome.has_failed for outcome in result.outcomes))
