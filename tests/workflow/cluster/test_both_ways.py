"""Each workflow must end the same on this machine and on a cluster."""

import json

import pytest
from support.project import eventually

NASTY = """it's "q" `touch x` $(HOME) $$ ${other} é\nsecond"""
REPORT = '>> "$TRIMTAB_RESULTS"'
WORKFLOWS = {
    "files": f"""
        params: {{n: 2}}
        tasks:
          make:
            matrix: {{i: $n}}
            run: mkdir -p out/$i/empty; cat data/$i tool.sh > out/$i/f; chmod +x out/$i/f
            inputs: [data/$i]
            outputs: [out/$i]
          one: {{run: 'test -x out/1/f -a -d out/1/empty; echo f=$(cat out/1/f) {REPORT}', inputs: [out/1]}}
          all: {{run: 'echo f=$(cat out/*/f) {REPORT}', inputs: [out/*/f]}}
    """,
    "flow": f"""
        tasks:
          plan: {{run: 'echo depths=[4,0,2] {REPORT}; echo none=0 {REPORT}'}}
          train:
            matrix: {{depth: "${{plan.depths}}"}}
            parallel: 2
            allow_failure: true
            run: test $depth != 0; echo score=$depth.10 {REPORT}
          nothing: {{matrix: {{i: "${{plan.none}}"}}, run: "false"}}
          ship: {{when: "${{plan.none}} > 0", run: "false"}}
          join:
            when: ${{ship.state}} == skipped
            run: echo "all=${{train.score}} ${{nothing.x}} $(cat "$TRIMTAB_UPSTREAM")" {REPORT}
          typo: {{run: "echo ${{plan.nope}}"}}
          after: {{needs: [typo], run: "true"}}
        finally:
          tidy: {{run: 'echo outcome=$TRIMTAB_OUTCOME {REPORT}'}}
    """,
    "attempts": f"""
        tasks:
          flaky:
            retries: 2
            run: |
              echo $TRIMTAB_ATTEMPT >> "$TRIMTAB_CHECKPOINT/seen"
              test $TRIMTAB_ATTEMPT = 2
              echo seen=$(cat "$TRIMTAB_CHECKPOINT/seen") {REPORT}
          slow: {{timeout: 300ms, run: sleep 60}}
          forgetful: {{run: "true", outputs: [model]}}
    """,
    "large results": f"""
        tasks:
          big: {{matrix: {{i: 2}}, run: 'echo n=1 {REPORT}; echo text=$(seq -s, 9000) {REPORT}'}}
          medium: {{matrix: {{i: 7}}, run: 'echo text=$(seq -s, 700) {REPORT}'}}
          use:
            when: ${{big.n}} != nothing
            needs: [medium]
            run: echo sums=$(echo "${{big.text}}" | cksum) $(cksum < "$TRIMTAB_UPSTREAM") {REPORT}
    """,
    "text": json.dumps(
        {
            "params": {"p": NASTY},
            "tasks": {
                "t": {
                    "matrix": {"m": [NASTY, "A/b"]},
                    "env": {"E": "$p $$(HOME)"},
                    "secrets": {"TOKEN": "hub/token"},
                    "run": f'echo sum=$(printf %s "$p" "$m" "$E" "$TOKEN" \'$$ $(HOME)\' | cksum) {REPORT}',
                }
            },
        }
    ),
}


def essence(result):
    kept = ("state", "attempts", "exit_code", "results", "reason")
    return result.code, {name: [task[key] for key in kept] for name, task in result.tasks.items()}


@pytest.mark.parametrize("name", WORKFLOWS)
def test_a_workflow_means_the_same_in_both_places(project, cluster, remote, name):
    cluster.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"}, "stringData": {"token": "s3cr$t"}}
    )
    project.environment["TOKEN"] = "s3cr$t"
    for path, text in (("data/0", "a"), ("data/1", "b"), ("tool.sh", "c"), (".gitignore", "data")):
        project.write(path, text)
    project.workflow(WORKFLOWS[name])
    there, here = project.run(*remote, code=None), project.run(code=None)
    assert essence(there) == essence(here)
    assert any(task["results"] for task in there.tasks.values())


def test_the_commands_read_a_run_also_after_its_pods_are_gone(project, cluster, remote):
    project.workflow("params: {p: 1}\ntasks: {t: {run: echo made $p | tee out, inputs: [], outputs: [out]}}")
    first = project.run(*remote).json["run"]
    for job in cluster.list("batch/v1/Job"):
        cluster.delete("batch/v1/Job", job["metadata"]["name"])
    cluster.eventually(lambda: not cluster.list("v1/Pod"))
    assert project.trimtab("logs", "t", *remote).out == "made 1\n"
    project.trimtab("outputs", first, "--to", "got", *remote)
    assert project.read("got/out") == "made 1\n" and not cluster.list("batch/v1/Job")
    assert project.run(*remote).states == {"t": "cached"} and not cluster.list("batch/v1/Job")
    assert project.trimtab("logs", *remote).out == "t | made 1\n"
    assert project.run("-pp=2", *remote).tasks["t"]["not_cached"] == "$p changed"
    assert len(project.trimtab("runs", "--json", *remote).json["runs"]) == 3
    assert "succeeded" in project.trimtab("status", first, *remote).out
    assert "no run" in project.trimtab("status", "nothing", *remote, code=2).err


def test_a_small_folder_needs_no_store_and_anything_more_is_refused_at_once(project, cluster, remote):
    del project.environment["TRIMTAB_STORE"]
    project.write("word", "shipped")
    project.workflow(f"tasks: {{t: {{run: 'echo word=$(cat word) {REPORT}'}}}}")
    assert project.run(*remote).tasks["t"]["results"] == {"word": "shipped"}
    with (project / "big").open("wb") as file:
        file.truncate(20 * 10**6)
    assert "the largest file is big" in project.run(*remote, code=2).err
    project.workflow("tasks: {t: {run: touch o, outputs: [o]}}")
    assert "need a store" in project.run(*remote, code=2).err
    assert len(cluster.list("trimtab.dev/v1alpha1/Workflow")) == 1


def test_a_detached_run_is_approved_and_cancelled_by_name(project, cluster, remote):
    project.workflow(f"""
        tasks: {{t: {{approve: true, run: sleep 300}}}}
        finally: {{tidy: {{run: 'echo outcome=$TRIMTAB_OUTCOME {REPORT}'}}}}
    """)
    run = project.trimtab("run", "--detach", *remote).out.strip()
    assert project.trimtab("status", run, "--json", *remote).states["t"] == "waiting"
    project.trimtab("approve", run, *remote)
    eventually(lambda: project.node.processes)
    project.trimtab("cancel", run, *remote)
    cluster.wait("trimtab.dev/v1alpha1/Workflow", run, lambda found: found["status"]["phase"] == "Cancelled")
    status = project.trimtab("status", run, "--json", *remote)
    assert status.states["t"] == "cancelled" and status.tasks["tidy"]["results"] == {"outcome": "cancelled"}
    cluster.eventually(lambda: not cluster.list("v1/Pod", labels="trimtab.dev/task=t"))


def test_an_interrupted_pod_finds_its_checkpoint_and_spends_no_retry(project, remote, tmp_path):
    project.workflow(f"""
        tasks:
          t:
            run: |
              test -e "$TRIMTAB_CHECKPOINT/saved" && exit
              trap 'touch "$TRIMTAB_CHECKPOINT/saved"; exit 1' TERM
              touch {tmp_path}/ready; sleep 300 & wait
    """)
    run = project.start("run", "--json", *remote)
    eventually((tmp_path / "ready").exists)
    next(iter(project.node.processes.values())).terminate()
    assert run.finish().tasks["t"]["attempts"] == 1 and len(project.node.processes) == 2


def test_only_what_changed_gets_a_pod(project, remote):
    project.write("lib.sh", "true")
    project.write("ignored.log", "named, and never shipped")
    project.write(".gitignore", "*.log")
    project.workflow("""
        image: python:3.12-slim
        params: {p: 1}
        tasks:
          a: {run: "bash lib.sh ignored.log; mkdir -p b/a; echo 1 > b/a/x", inputs: [], outputs: [b/a]}
          b: {matrix: {n: 2}, run: cat b/a/x > $n.txt, inputs: [b], outputs: [$n.txt]}
          c: {run: echo $p; cat 0.txt 1.txt, inputs: ["*.txt"]}
    """)
    project.run(*remote)
    assert list(project.run("-pp=2", *remote).states.values()) == ["cached"] * 3 + ["succeeded"]
    assert len(project.node.processes) == 5


def test_resume_keeps_what_finished_and_the_checkpoint_and_takes_the_mended_file(project, remote):
    text = f"""
        params: {{p: null}}
        tasks:
          first: {{run: echo $p > a, outputs: [a]}}
          second:
            inputs: [a]
            run: |
              cd "$TRIMTAB_CHECKPOINT"; echo $TRIMTAB_RUN $(cat "$OLDPWD/a") >> seen
              echo seen=$(cat seen) {REPORT}; false
    """
    project.workflow(text)
    failed = project.run("-pp=7", *remote, code=1)
    name = failed.json["run"]
    assert f"trimtab run --resume {name} --cluster" in failed.err
    project.write("other.yaml", "tasks: {t: {run: x}}")
    assert "none of the tasks" in project.run("other.yaml", "--resume", name, *remote, code=2).err
    project.workflow(text.replace("; false", ""))
    resumed = project.run("--resume", *remote)
    assert "first: succeeded earlier" in resumed.err and "second: succeeded in " in resumed.err
    second = resumed.tasks["second"]
    assert (second["attempts"], second["results"]) == (2, {"seen": f"{name} 7 {name} 7"})
    assert len(project.node.processes) == 3
