"""What the properties that use Hypothesis share. Its profiles are in tests/conftest.py.

Keep every integer that is drawn under 100, positions in `sampled_from` too. Into wider ranges Hypothesis mixes
the constants of whichever modules are imported, so the examples would depend on which other tests have run.
"""

from hypothesis import given, seed, settings
from hypothesis import strategies as st

# From its tenth example on, Hypothesis follows each new one with about six near copies. Those of a long history cost
# as much as a new one and seldom find anything, so a property is checked in runs that are shorter than that.
_EXAMPLES_IN_A_RUN = 9


def check_property(test, *strategies, examples):
    """Run the test on about this many examples under the default profile, and on more in proportion under another."""
    total = examples * settings.default.max_examples // 100
    for number in range(max(1, total // _EXAMPLES_IN_A_RUN)):
        run = settings(max_examples=min(total, _EXAMPLES_IN_A_RUN))(given(*strategies)(test))
        (seed(number)(run) if settings.default.derandomize else run)()


def long_lists(elements, max_size):
    """Lists of which every length is as likely. Those of `st.lists` have about five elements."""
    return st.integers(1, max_size).flatmap(lambda size: st.lists(elements, min_size=size, max_size=size))
