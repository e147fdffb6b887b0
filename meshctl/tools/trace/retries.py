"""How retries shift a request's chances between endpoints."""

from collections.abc import Sequence
from typing import NamedTuple

from envoy.config.route.v3 import route_components_pb2

from meshctl.tools.trace.result import Outcome

Policy = route_components_pb2.RetryPolicy
_MOST_RETRIES = 20  # More change no share that anybody can see.
_STAGES_OF_A_HANDSHAKE = ("listener", "tls", "peer", "protocol", "application")


class Try(NamedTuple):
    """What comes of sending the request to one endpoint."""

    weight: float
    has_tls: bool
    outcomes: tuple[Outcome, ...]


def _is_retried(policy: Policy, outcome: Outcome, has_tls: bool) -> bool:
    conditions, status = set(policy.retry_on.split(",")), outcome.status
    if status is None:
        stage = outcome.cause.stage if outcome.cause else ""
        never_connects = stage == "network" or (has_tls and stage in _STAGES_OF_A_HANDSHAKE)
        causes = {"5xx", "gateway-error", "reset", *(["connect-failure", "reset-before-request"] * never_connects)}
    else:
        named = {"5xx": status >= 500, "gateway-error": 502 <= status <= 504, "retriable-4xx": status == 409}
        causes = {name for name, applies in named.items() if applies}
    return bool(causes & conditions) or status in policy.retriable_status_codes


def after_retries(policy: Policy, tries: Sequence[Try]) -> list[Outcome] | None:
    """None if nothing is retried. Endpoints that can fail are taken to be alike, so mixed weights are approximate."""
    total = sum(each.weight for each in tries)
    failing: list[list[tuple[Outcome, bool]]] = []
    healthy: list[list[tuple[Outcome, bool]]] = []
    for weight, has_tls, outcomes in tries:
        judged = [
            (each._replace(share=each.share * weight / total), _is_retried(policy, each, has_tls)) for each in outcomes
        ]
        (failing if any(is_retried for _, is_retried in judged) else healthy).append(judged)
    retried = [each for judged in failing for each, is_retried in judged if is_retried]
    spared = [each for judged in failing for each, is_retried in judged if not is_retried]
    others = [each for judged in healthy for each, _ in judged]
    if not (retried and (spared or others) and policy.num_retries.value):
        return None
    risky, repeated = _share(retried + spared), _share(retried)
    left, at_failing, at_healthy = 1.0, 0.0, 0.0
    for number in range(min(policy.num_retries.value, _MOST_RETRIES) + 1):
        tried = risky * min(number / len(failing), 1) if policy.retry_host_predicate else 0
        # Envoy draws again a few times to avoid an endpoint that it has tried, and then gives in.
        again = tried ** (policy.host_selection_retry_max_attempts + 1)
        last = left * (again + (1 - again) * (risky - tried) / (1 - tried) if others else 1)
        at_failing, at_healthy, left = at_failing + last, at_healthy + left - last, last * repeated / risky
    scaled = ((others, at_healthy / (_share(others) or 1)), (spared, at_failing / risky), (retried, last / risky))
    return [each._replace(share=each.share * factor) for outcomes, factor in scaled for each in outcomes]


def _share(outcomes: Sequence[Outcome]) -> float:
    return sum(each.share for each in outcomes)
