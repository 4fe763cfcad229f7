"""Strategies for damaged input."""

import re

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

fuzz = settings(max_examples=40, suppress_health_check=list(HealthCheck))
DEEP = b"[" * 100_000


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map(pieces[0][:0].join)


def mutations(seed):
    """The seed with a span replaced."""
    pieces = made_of(b"[", b"]", b"{", b"}", b'"', b",", b":", b"\xff", b"\\ud800", b"-1", b"1e999", b"null")
    return st.builds(
        lambda at, cut, new: seed[:at] + new + seed[at + cut :], *[st.integers(0, len(seed))] * 2, pieces
    )


def with_other_number(seed):
    """The JSON text with one of its numbers replaced, so that it still parses."""
    spans = st.sampled_from([found.span() for found in re.finditer(rb"(?<=[:,\[])[\d.]+(?=[],}])", seed)])
    numbers = st.sampled_from([b"-1", b"0", b"1", b"7", b"1e308", b"9" * 18, b"null"])
    return st.builds(lambda span, number: seed[: span[0]] + number + seed[span[1] :], spans, numbers)
