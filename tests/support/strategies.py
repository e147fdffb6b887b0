"""What the properties that use Hypothesis share. Its profiles are in tests/conftest.py.

Keep every integer that is drawn under 100, positions in `sampled_from` too. Into wider ranges Hypothesis mixes
the constants of whichever modules are imported, so the examples would depend on which other tests have run.
"""

from hypothesis import settings
from hypothesis import strategies as st


def examples(count):
    """Settings for this many examples under the default profile, and for more in proportion under another."""
    return settings(max_examples=count * settings.default.max_examples // 100)


def long_lists(elements, max_size):
    """Lists of which every length is as likely. Those of `st.lists` have about five elements."""
    return st.integers(1, max_size).flatmap(lambda size: st.lists(elements, min_size=size, max_size=size))
