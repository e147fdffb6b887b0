"""The walk-through's script: each rule, the pages to load under it, and the counts that it must produce."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from meshctl.demo.bookshop.web import Json

USER = "ada"
# Just under the two seconds of delay.yaml, since two clocks measure them.
DELAYED_SECONDS = 1.9


@dataclass(frozen=True)
class Trial:
    """Load the page `requests` times and sort the answers with `outcome`."""

    label: str
    requests: int
    outcome: Callable[[Json], str]
    expected: Mapping[str, tuple[int, int]]  # The least and the most of each outcome. Any other outcome fails.
    user: str = ""
    at_once: int = 4
    lookup_ms: int = 0

    def accepts(self, counts: Mapping[str, int]) -> bool:
        within = all(least <= counts.get(name, 0) <= most for name, (least, most) in self.expected.items())
        return within and counts.keys() <= self.expected.keys()


@dataclass(frozen=True)
class WalkthroughStep:
    title: str
    example: str | None
    # Repeated until it passes, which it cannot do under the step before. The trials then run once.
    probe: Trial
    trials: tuple[Trial, ...]


def reviews(book: Json) -> str:
    answer = book["reviews"]
    return f"reviews {answer.get('version', answer['status'])}"


def ratings(book: Json) -> str:
    answer = book["reviews"].get("ratings")
    if not answer or reviews(book) != "reviews v2":
        return reviews(book)
    if "stars" not in answer:
        return f"ratings {answer['status']}"
    return "ratings delayed" if answer["seconds"] >= DELAYED_SECONDS else "ratings prompt"


def details(book: Json) -> str:
    answer = book["details"]
    return f"details {answer['status']}" + (" overflow" if "overflow" in answer.get("error", "") else "")


def _always(name: str, outcome: Callable[[Json], str], requests: int, user: str = "", at_once: int = 4) -> Trial:
    label = f"as {user}" if user else "one at a time" if at_once == 1 and requests > 1 else "signed out"
    return Trial(label, requests, outcome, {name: (requests, requests)}, user, at_once)


# Where chance decides, a working mesh misses the bounds less than once in ten million runs.
_EVERY_VERSION = Trial("signed out", 60, reviews, {f"reviews v{n}": (1, 58) for n in (1, 2, 3)})
_BURST = Trial(
    "all at once", 20, details, {"details 200": (1, 19), "details 503 overflow": (1, 19)}, at_once=20, lookup_ms=500
)
# A stalled machine may make one page look delayed.
_OTHERS_PROMPT = Trial("signed out", 20, ratings, {"ratings prompt": (16, 20), "ratings delayed": (0, 4)})

HALF_AND_HALF = WalkthroughStep(
    "Shift half of the traffic to v3",
    "half-and-half.yaml",
    Trial("signed out", 60, reviews, {"reviews v1": (1, 59), "reviews v3": (1, 59)}),
    (Trial("signed out", 400, reviews, {"reviews v1": (145, 255), "reviews v3": (145, 255)}),),
)
STEPS = (
    WalkthroughStep("With no rule, every version of reviews answers", None, _EVERY_VERSION, (_EVERY_VERSION,)),
    WalkthroughStep(
        "Send everyone to v1",
        "all-to-v1.yaml",
        _always("reviews v1", reviews, 30),
        (_always("reviews v1", reviews, 60),),
    ),
    WalkthroughStep(
        f"Route by user: {USER} gets v2",
        "by-user.yaml",
        _always("reviews v2", reviews, 1, USER),
        (_always("reviews v2", reviews, 30, USER), _always("reviews v1", reviews, 30)),
    ),
    HALF_AND_HALF,
    WalkthroughStep(
        f"Delay {USER}'s calls to ratings by 2 s",
        "delay.yaml",
        _always("ratings delayed", ratings, 1, USER),
        (_always("ratings delayed", ratings, 10, USER, at_once=10), _OTHERS_PROMPT),
    ),
    WalkthroughStep(
        f"Abort {USER}'s calls to ratings with 500",
        "abort.yaml",
        _always("ratings 500", ratings, 1, USER),
        (_always("ratings 500", ratings, 20, USER), _OTHERS_PROMPT),
    ),
    WalkthroughStep(
        "Time out: with ratings slow again, give up on reviews after 0.5 s",
        "timeout.yaml",
        _always("reviews 504", reviews, 1, USER),
        (_always("reviews 504", reviews, 10, USER, at_once=10),),
    ),
    WalkthroughStep(
        "Break the circuit: details takes one request, and one more may wait",
        "circuit-breaker.yaml",
        _BURST,
        (_always("details 200", details, 20, at_once=1), _BURST),
    ),
)
