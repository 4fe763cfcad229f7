"""Names are valid for any text, distinct, and the same in every release."""

import re

from hypothesis import example, given
from hypothesis import strategies as st

from trimtab.workflow.cluster import names
from trimtab.workflow.cluster.schedules.resource import LONGEST_NAME, run_name
from trimtab.workflow.core import naming

# Kubernetes' rules. A Job's name becomes a label's value and its pod's host name.
DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")

AWKWARD = st.text("aA-_./[=]\n\0İK\ud800", max_size=6)
TEXT = st.builds(
    lambda length, text: "n" * length + text, st.sampled_from([0, 19, 42, 62, 200]), AWKWARD | st.text()
)
RUN = st.builds(
    lambda length, end: "r" * length + end,
    st.sampled_from([1, 19, 69, 250]),
    st.sampled_from(["", "a", "-a", ".a"]),
)
NUMBER = st.integers(0, 999_999)


@given(RUN, TEXT, NUMBER)
def test_any_text_gives_valid_names_and_labels(run, text, number):
    made = [names.part(run, text, number), names.needs(run, text, number), names.journal(run, number)]
    assert all(map(DNS_LABEL.fullmatch, [*made, naming.slug(text), naming.new_run(text)]))
    assert LABEL_VALUE.fullmatch(names.label(text))
    assert (names.label(text) == text) == bool(LABEL_VALUE.fullmatch(text))


@given(st.sets(RUN, min_size=1, max_size=3), st.sets(TEXT, min_size=2, max_size=6))
@example({"a", "a-b"}, {"b-c", "c", "c-1", "C", "journal", "needs c"})
def test_different_things_get_different_names(runs, texts):
    made = [names.journal(run, number) for run in runs for number in (1, 11)]
    for name in (names.part, names.needs):
        made += [name(run, text, number) for run in runs for text in texts for number in (1, 11)]
    assert len(set(made)) == len(made)
    assert len(set(map(names.label, texts))) == len(texts)


def test_names_stay_as_they_are_so_that_an_upgraded_operator_finds_a_run_s_objects():
    assert names.part("rain", "train[depth=4]", 1) == "rain-train-depth-4-55ca2537a823-1"
    assert (
        names.part("r" * 200, "É[m=A/b]", 12) == "rrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrr-m-a-b-8e12cdf11dc3-12"
    )
    assert names.journal("rain", 0) == "rain-journal-668075da6c16-0"
    assert names.needs("rain", "gather", 3) == "rain-needs-gather-2b2d90e4a018-3"
    assert names.label("entraîner") == "entra-ner-c1b90e9f5b60"
    assert run_name("s" * LONGEST_NAME, "2026-01-02T03:04:05Z") == "s" * 63 + "-202601020304"
