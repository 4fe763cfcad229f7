"""A task with `nodes` on this machine."""

import json
import os
import re
import signal

import pytest
from support import distributed
from support.project import eventually


def group(project, script, nodes=2, **keys):
    project.workflow(json.dumps({"tasks": {"t": {"nodes": nodes, "run": script, **keys}}}))


def test_ranks_have_their_own_folders_and_are_cached_on_what_any_of_them_read(project):
    script = """
        test ! -e mine; touch mine; mkdir -p out/same; echo all > out/same/file
        cat "shard$TRIMTAB_RANK" > "out/$TRIMTAB_RANK"
        echo "rank=$TRIMTAB_RANK" > "$TRIMTAB_RESULTS"
        echo "{\\"loss\\": $NODE_RANK}" >> "$TRIMTAB_METRICS"
        echo "rank $RANK of $WORLD_SIZE"
    """
    group(project, script, 3, outputs=["out"], cache=True)
    for rank in range(3):
        project.write(f"shard{rank}", f"data {rank}")
    assert project.run().tasks["t"]["results"] == {"rank": "0"}
    assert [project.read(f"out/{name}") for name in ("0", "2", "same/file")] == ["data 0", "data 2", "all\n"]
    assert project.run().states == {"t": "cached"}
    assert project.trimtab("logs", "t").out == "t | rank 0 of 3\nt#1 | rank 1 of 3\nt#2 | rank 2 of 3\n"
    assert [project.trimtab("logs", f"t#{rank}").out for rank in (0, 2)] == ["rank 0 of 3\n", "rank 2 of 3\n"]
    points = project.trimtab("metrics", "--json").json["metrics"]
    assert [(point["task"], point["loss"]) for point in points] == [("t", 0), ("t#1", 1), ("t#2", 2)]
    project.write("shard2", "other")
    assert "shard2 changed" in project.run().err and project.read("out/2") == "other"
    assert not list(project.root.glob(".trimtab/runs/*/ranks"))


def test_two_ranks_that_write_one_file_differently_fail_the_task(project):
    group(project, "echo $TRIMTAB_RANK > model", outputs=["model"])
    reason = project.run(code=1).tasks["t"]["reason"]
    assert reason.startswith('ranks 0 and 1 wrote different things to "model"')
    assert not (project / "model").exists()


def test_the_first_rank_to_fail_is_named_and_the_others_are_stopped(project):
    script = """
        case $TRIMTAB_RANK in
          0) echo 'RuntimeError: Connection closed by peer'; exit 1 ;;
          1) sleep .5; echo 'ValueError: bad batch'; exit 3 ;;
          2) sleep 200 ;;
        esac
    """
    group(project, script, 3)
    result = project.run(code=1)
    assert (
        result.tasks["t"]["reason"]
        == "rank 1 failed first: exit code 3. Its last lines: ValueError: bad batch"
    )
    assert "  | ValueError: bad batch" in result.err


def test_a_rank_that_lost_a_peer_which_hangs_stops_it(project):
    group(project, "[ $RANK = 0 ] || sleep 200; echo 'Connection reset by peer'; exit 1")
    assert project.run(code=1).tasks["t"]["reason"].startswith("rank 0 failed first: exit code 1")


SAVING = """
    shard="$TRIMTAB_CHECKPOINT/shard$TRIMTAB_RANK"
    if [ "$TRIMTAB_ATTEMPT" = 2 ]; then
      echo "found=$(cd "$TRIMTAB_CHECKPOINT"; cat * 2> /dev/null | xargs)" > "$TRIMTAB_RESULTS"; exit
    fi
    meet() { touch "$at/$1.$RANK"; until [ -e "$at/$1.0" -a -e "$at/$1.1" ]; do sleep .01; done; }
    for step in 1 2 3; do
      sleep 1; meet $step
      if %s; then echo $step > "$shard"; fi
    done
    sleep .3; meet end; exit 1
"""


@pytest.mark.parametrize(
    ("saves", "found"),
    [("true", "3 3"), ('[ "$TRIMTAB_RANK" = 0 ]', "3"), ('[ "$TRIMTAB_RANK$step" != 13 ]', "")],
    ids=["all save", "rank 0 saves", "one misses the last save"],
)
def test_a_checkpoint_is_restored_only_if_its_parts_are_from_one_save(project, tmp_path, saves, found):
    group(project, SAVING % saves, retries=1, env={"at": str(tmp_path)})
    result = project.run()
    assert result.tasks["t"]["results"] == {"found": found}
    assert ("so it starts with no checkpoint" in result.err) == (not found)


def test_a_matrix_a_timeout_a_value_and_finally_work_as_for_any_task(project):
    project.workflow("""
        tasks:
          count: {run: echo n=2 > "$TRIMTAB_RESULTS"}
          sweep:
            matrix: {size: [1, 3]}
            nodes: $size
            run: echo "nodes=$PET_NNODES" > "$TRIMTAB_RESULTS"
          slow: {nodes: "${count.n}", timeout: 1s, run: "[ $TRIMTAB_RANK = 0 ] || sleep 200"}
        finally:
          last: {nodes: 2, run: echo "outcome=$TRIMTAB_OUTCOME" > "$TRIMTAB_RESULTS"}
        """)
    tasks = project.run(code=1).tasks
    assert [tasks[f"sweep[size={n}]"]["results"] for n in (1, 3)] == [{"nodes": "1"}, {"nodes": "3"}]
    assert tasks["slow"]["reason"].startswith("rank 1 failed first: timed out after 1s")
    assert tasks["last"]["results"] == {"outcome": "failed"}


def test_a_cancel_gives_every_rank_its_grace(project, tmp_path):
    group(project, f"trap 'echo tidy; exit 1' TERM; echo > {tmp_path}/$RANK; sleep 200 & wait")
    started = project.start("run", "--json")
    eventually(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
    project.trimtab("cancel")
    result = started.finish(130)
    assert result.states == {"t": "cancelled"} and result.err.count("| tidy") == 2


def test_gpus_are_divided_among_ranks_and_one_rank_with_several_gets_the_same_variables(project):
    project.environment["CUDA_VISIBLE_DEVICES"] = "0,1,2,3"
    script = 'echo "$CUDA_VISIBLE_DEVICES $PET_NNODES $PET_NPROC_PER_NODE $PET_MASTER_ADDR" '
    script += '"${WORLD_SIZE-} ${RANK-}."'
    tasks = {"two": {"nodes": 2, "run": script}, "one": {"run": script, "needs": ["two"]}}
    project.workflow(json.dumps({"resources": {"gpu": 2}, "tasks": tasks}))
    printed = project.run().err
    for line in (
        "two | 0,1 2 2 127.0.0.1 4 .",
        "two#1 | 2,3 2 2 127.0.0.1 4 .",
        "one | 0,1 1 2 127.0.0.1  .",
    ):
        assert line in printed


@pytest.mark.parametrize("nodes", ["0", "1001", "two", "$n", "[2]"])
def test_a_number_of_nodes_that_cannot_be_is_refused_with_its_place(project, nodes):
    project.workflow(f"params: {{n: 2.5}}\ntasks:\n  t:\n    run: echo $n\n    nodes: {nodes}")
    assert 'workflow.yaml:5:12: "nodes"' in project.trimtab("validate", code=2).err


def test_torch_on_two_ranks_reaches_the_weights_of_one_process_also_after_one_is_killed(project, tmp_path):
    distributed.copy_example(project)
    project.environment["OMP_NUM_THREADS"] = "1"
    project.workflow(f"{project.read('workflow.yaml')}    retries: 1\n")
    alone = distributed.train_alone(tmp_path / "alone")
    project.run()
    assert distributed.largest_difference(project / "model/weights.pt", alone) < 1e-4
    project.write("unread", "torchrun's reads are observed, so this is not in the key")
    assert project.run().states == {"train": "cached"}

    (project / "model/weights.pt").unlink()
    started = project.start("run", "--json", "-p", "pause=yes")
    eventually(lambda: started.so_far().err.count("Waiting in process") == 2, 200)
    os.kill(int(re.search(r"train#1 \| Waiting in process (\d+)", started.so_far().err)[1]), signal.SIGKILL)
    started.process.wait(250)
    printed = started.so_far().err
    assert started.process.returncode == 0 and "rank 1 failed first" in printed, printed
    assert printed.count("Resuming at epoch 6") == 2
    assert distributed.largest_difference(project / "model/weights.pt", alone) < 1e-4


@pytest.mark.parametrize(
    "damage", ["1s/{/[/", 's/"rank":1/"rank":0/', r's/"reads":"{/"reads":"/'], ids=["text", "rank", "reads"]
)
def test_a_damaged_report_of_a_rank_never_gives_a_result_without_that_rank(project, damage):
    report = f"$(find '{project.root}/.trimtab/runs' -name result-1.json)"
    script = f"""
        mkdir -p out; touch out/$TRIMTAB_RANK; test $TRIMTAB_RANK = 0 || exit 0
        until test -n "{report}"; do sleep .05; done; sed -i.old '{damage}' "{report}"; rm "{report}.old"
    """
    group(project, script, outputs=["out"], cache=True)
    assert "what rank 1 reported is damaged" in project.run(code=1).tasks["t"]["reason"]
