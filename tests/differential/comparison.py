"""Holds a trace to what really happens, in both directions."""

import io
import math
import re
from collections import Counter
from typing import NamedTuple

from meshctl.output.terminal import Styler
from meshctl.tools.trace.output import text_lines
from meshctl.tools.trace.request import parse_request
from meshctl.tools.trace.result import Ending, Mark
from meshctl.tools.trace.tracer import find_caller, trace
from tests.differential import cast
from tests.differential.client import send

FAIR_SHARE = 0.05
# An outcome with a fair share is missed this many times running with a chance of one in a billion.
MOST_REPEATS = math.ceil(math.log(1e-9) / math.log(1 - FAIR_SHARE))
_REFUSALS = re.compile("RBAC: access denied|Jwt |Audiences in Jwt")
# Envoy's own answer to a gRPC call is a 200, with one of these or else UNKNOWN for the status that it stands for.
_GRPC_STATUSES = {400: "13", 401: "16", 403: "7", 404: "12", **dict.fromkeys((429, 502, 503, 504), "14")}


class End(NamedTuple):
    """All that both a client and a server can tell of how a request ended."""

    status: int | None
    server: str = ""
    port: int = 0
    path: str = ""
    authority: str = ""
    location: str = ""


# No server outside has a mesh certificate. The caller gets 503 from a proxy that reads HTTP, and otherwise nothing.
FAILED_HANDSHAKE = End(None, location="a failed handshake")


def predicted_end(outcome):
    if outcome.ending in (Ending.ANSWERED, Ending.CLOSED):
        return End(outcome.status, location=outcome.location)
    if outcome.ending is Ending.LEFT and outcome.is_mutual_tls:
        return FAILED_HANDSHAKE
    server = outcome.pod.partition(".")[0] or cast.addresses_of(outcome.address, None)[0]
    return End(outcome.status, server, outcome.port, outcome.path, outcome.authority)


def observed_end(seen):
    if not (report := seen.report):
        return End(seen.status, location=seen.location)
    server = report["pod"] or report["address"]
    return End(seen.status, server, report["port"], report.get("path", ""), report.get("authority", ""))


def _agrees(outcome, seen):
    status = 503 if predicted_end(outcome) == FAILED_HANDSHAKE else outcome.status
    if seen.grpc_status == _GRPC_STATUSES.get(status, "2"):
        seen = seen._replace(status=status)
    if predicted_end(outcome) == FAILED_HANDSHAKE:
        return observed_end(seen) in (End(None), End(503))
    if predicted_end(outcome) != observed_end(seen):
        return False
    if seen.report:  # A sidecar says so in a header, if it reads the connection as HTTP.
        is_vouched_for = f"/sa/{seen.report['pod']};Hash=" in seen.report.get("certificates", "")
        return outcome.is_mutual_tls or not is_vouched_for
    return outcome.is_denied or not _REFUSALS.match(seen.body)


class Comparison:
    """Of one set of rules."""

    def __init__(self, stage, mesh, rules, dice):
        self._stage, self._mesh, self._dice = stage, mesh, dice
        self._entries = {
            each["spec"]["hosts"][0]: each["spec"]["addresses"][0]
            for each in rules
            if each["kind"] == "ServiceEntry" and "/" not in each["spec"].get("addresses", "/")[0]
        }
        self._repeated = set()
        self.sent, self.obeyed = 0, set()

    def check(self, call):
        """The outcome that came about, or else None and a report."""
        caller = find_caller(self._mesh, call.caller)
        source = cast.ELSEWHERE[0] if call.is_from_outside else ""
        found = trace(self._mesh, caller, parse_request(call.url, call.method, call.headers, call.via), source)
        self.obeyed.update(_obeyed(found.steps))
        shares = Counter()
        for outcome in found.outcomes:
            shares[predicted_end(outcome)] += outcome.share
        assert math.isclose(shares.total(), 1)
        awaited = {end for end, share in shares.items() if share >= FAIR_SHARE}
        # Once for each caller and spread of servers.
        kind = call.caller, frozenset((end.status, end.server, end.port) for end in shares)
        repeats = 1 if kind in self._repeated else MOST_REPEATS
        self._repeated.add(kind)
        for number in range(repeats):
            seen = send(self._stage, call, self._entries, self._dice, is_repeat=number > 0)
            self.sent += 1
            if not (agreeing := [each for each in found.outcomes if _agrees(each, seen)]):
                return None, _report(call, f"this was not predicted: {seen}", found, shares)
            awaited -= set(map(predicted_end, agreeing))
            if not awaited or repeats == 1:
                return agreeing[0], ""
        return None, _report(call, f"this never happened in {repeats} requests: {awaited}", found, shares)


def _obeyed(steps):
    """The objects behind the steps that traffic takes."""
    for step in steps:
        yield from (source.key for source in step.sources if step.mark is Mark.TAKEN)
        yield from _obeyed(step.steps)


def _report(call, problem, found, shares):
    predicted = (f"predicted: {share:.3f} {end}" for end, share in shares.items())
    return "\n".join([str(call), problem, *predicted, "", *text_lines(found, Styler(io.StringIO()))])
