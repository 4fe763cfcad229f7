"""The decisions of a group that need no processes."""

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.fuzzing import DEEP, fuzz, mutations, with_other_number

from trimtab.workflow.core.records import TaskOutcome
from trimtab.workflow.runner.cache.record import UsageRecord
from trimtab.workflow.runner.group import checkpoints, first_failure, merging
from trimtab.workflow.runner.group.exchange import Exchange
from trimtab.workflow.runner.group.rank import GroupPlan
from trimtab.workflow.runner.group.save_times import SaveClock, SaveTime, newest_whole
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.backends.backend import unmetered
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import FOLDER, TreeEntry


def file(content):
    return TreeEntry("file", 0o644, 1, content)


def test_a_change_to_the_restored_files_counts_whichever_rank_made_it():
    base = {"": FOLDER, "old": FOLDER, "old/a": file("1"), "x": file("1"), "y": file("1"), "same": file("1")}
    first = {"": FOLDER, "x": file("2"), "y": file("1"), "same": file("1")}
    second = base | {"y": file("2"), "old/late": file("2")}
    merged = merging.trees("", {0: first, 1: second}, base)
    assert merged == {
        "": FOLDER,
        "old": FOLDER,
        "old/late": file("2"),
        "x": file("2"),
        "y": file("2"),
        "same": file("1"),
    }
    with pytest.raises(BadValue, match='ranks 0 and 1 wrote different things to "out/x"'):
        merging.trees("out", {0: first, 1: base | {"x": FOLDER}}, base)


def test_a_file_that_two_ranks_saw_differently_keeps_the_result_out_of_the_cache():
    one, other = UsageRecord({"file a": "1", "file b": "1 2"}), UsageRecord({"file b": "2", "file c": "3"})
    assert merging.records([one, other]) == (UsageRecord({"file a": "1", "file b": "2", "file c": "3"}), None)
    assert '"a" was not the same' in merging.records([one, UsageRecord({"file a": "9"})])[1]


def watched(times, name, poll=0.05):
    """Each save that a clock finds, with the number of the last real save that it holds."""
    clock, found = SaveClock(0.0, {}), {}
    for tick in range(1, int(times[-1] / poll) + 3):
        done = [number for number, time in enumerate(times) if time <= tick * poll]
        clock.update(tick * poll, {name.format(n): (9, int(times[n] * 1e9), n) for n in done})
        found |= {clock.saves[-1]: done[-1]} if done else {}
    return found


@given(
    # Saves come at a steady pace, however quick, or else seconds apart.
    pauses=st.lists(st.floats(2, 9), min_size=2, max_size=5)
    | st.floats(0.02, 2).map(lambda pause: [pause] * 9),
    delay=st.floats(0, 0.009),
    lost=st.integers(0, 1),
    name=st.sampled_from(["last.pt", "step-{}/shard.pt"]),
    poll=st.sampled_from([0.05, 0.07, 0.4]),
)
def test_parts_of_different_saves_are_never_joined(pauses, delay, lost, name, poll):
    # Files with new names at every look cannot be told from one long save, as nodes.md says.
    assume(name == "last.pt" or min(pauses) > 3 * poll)
    times = [sum(pauses[: n + 1]) for n in range(len(pauses))]
    parts = {
        0: watched(times, name),
        1: watched([time + delay for time in times[: len(times) - lost]], name, poll),
    }
    whole = newest_whole({rank: list(saves) for rank, saves in parts.items()}, {}, 2, ())
    assert whole is None or parts[0][whole[0]] == parts[1][whole[1]]
    if min(pauses) > 0.5 and poll < 0.1:
        assert parts[1][whole[1]] == len(times) - 1 - lost


def test_a_rank_with_no_part_counts_only_once_it_is_known_to_save_nothing():
    first, second = watched([1.0, 2.0], "last.pt")
    assert newest_whole({0: [first]}, {1: 1.5}, 2, ()) is None
    assert (
        newest_whole({0: [first]}, {1: 60.0}, 2, ())
        == newest_whole({0: [first]}, {1: 1.5}, 2, [0])
        == {0: first}
    )
    assert newest_whole({0: [second]}, {1: 2.5}, 2, ()) == {0: second}
    for silent_until, writers in (({}, ()), ({1: 1.5}, ()), ({1: 2.5}, [0, 1])):
        assert newest_whole({0: [second]}, silent_until, 2, writers) is None


def test_a_worker_s_own_error_is_quoted_and_not_the_summary_of_torchrun():
    summary = b"E1231 12:00:00.1 7 torch/distributed/elastic/multiprocessing/api.py:9] failed\nRoot Cause\n"
    failed = TaskOutcome(state="failed", exit_code=1, reason="exit code 1")
    lost = first_failure.describe(0, 1.0, failed, b"RuntimeError: Connection reset by peer\n" + summary)
    cause = first_failure.describe(1, 2.0, failed, b"[rank1]: KeyError: 'label'\n" + summary)
    assert first_failure.first([lost, cause]).last_lines == "[rank1]: KeyError: 'label'"


@settings(fuzz, max_examples=150)
@given(st.data())
def test_a_damaged_plan_or_part_gives_the_whole_checkpoint_or_none(tmp_path, data):
    store = Store.at(f"file://{tmp_path}/store")
    launch = Exchange(store, f"{tmp_path}/ranks", "run-1")
    files = {"plan": GroupPlan("key", 2)}
    for rank in range(2):
        tree = {"": FOLDER, f"shard{rank}": file(store.save_bytes(b"x"))}
        stored, save = store.save("", "", tree, unmetered), SaveTime(10.0, 5.0, is_first=False)
        files[f"part-{rank}"] = checkpoints.RankPart(rank, ("reads", ""), save, stored, 11.0)

    def joined():
        plan = launch.get("plan", GroupPlan)
        found = plan and checkpoints.join_parts(launch, plan.nodes, plan.checkpoint, lambda _: None)
        return found and sorted(store.tree_of(found.files))

    for name, value in files.items():
        launch.put(name, value)
    assert (whole := joined()) == ["", "shard0", "shard1"]
    name = data.draw(st.sampled_from(list(files)))
    sound = msgspec.json.encode(files[name])
    damaged = data.draw(mutations(sound) | with_other_number(sound) | st.just(b'{"a":' + DEEP))
    (tmp_path / f"ranks/run-1/{name}.json").write_bytes(damaged)
    assert joined() in (whole, None)
