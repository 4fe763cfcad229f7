"""Each workflow must end the same on this machine and on a cluster."""

import json

import pytest
from support.project import eventually

from trimtab.workflow.cluster.controller import manifests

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
          medium: {{matrix: {{i: 2}}, run: 'echo text=$(seq -s, 200) {REPORT}'}}
          use:
            when: ${{big.n}} != nothing
            needs: [medium]
            run: echo sums=$(echo "${{big.text}}" | cksum) $(cksum < "$TRIMTAB_UPSTREAM") {REPORT}
    """,
    "nested": f"""
        params: [params.yaml, {{configs: [{{name: a, n: 1}}, {{name: b, n: 2}}]}}]
        tasks:
          score:
            matrix: {{c: $configs}}
            inputs: ["data/${{model.file}}"]
            run: |
              rows=$(seq -f '"%g": {{"f1": 0}}' -s, 500)
              echo "{{\\"all\\": {{$rows, \\"macro avg\\": {{\\"f1\\": ${{c.n}}.0}}}}}}" {REPORT}
          use:
            matrix: {{f1: "${{score.all.macro avg.f1}}"}}
            when: $f1 > ${{model.least}}
            run: echo "seen=$model ${{configs.1.name}} ${{score.all.7}}" {REPORT}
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
def test_a_workflow_means_the_same_in_both_places(project, cluster, remote, on_cluster, name, monkeypatch):
    monkeypatch.setattr(manifests, "_INLINE_NEEDS", 1500)  # So that few pods are enough to pass it.
    cluster.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"}, "stringData": {"token": "s3cr$t"}}
    )
    project.environment["TOKEN"] = "s3cr$t"
    for path, text in (("data/0", "a"), ("data/1", "b"), ("tool.sh", "c"), (".gitignore", "data")):
        project.write(path, text)
    project.write("params.yaml", "model: {file: 0, least: 1.50}")
    project.workflow(WORKFLOWS[name])
    there, here = on_cluster("run", "--json", code=None), project.run(code=None)
    assert essence(there) == essence(here)
    assert any(task["results"] for task in there.tasks.values())
    if name == "nested":
        seen = '{"file": 0, "least": 1.50} b [{"f1":0},{"f1":0}]'
        assert there.tasks["use[f1=2.0]"]["results"] == {"seen": seen}


@pytest.mark.parametrize("axis", ["3", '"${plan.n}"'])
def test_only_picks_the_same_instance_in_both_places(project, remote, on_cluster, axis):
    project.workflow(f"""
        tasks:
          plan: {{run: 'echo n=3 {REPORT}'}}
          m: {{needs: [plan], matrix: {{x: {axis}}}, run: 'echo x=$x {REPORT}'}}
    """)
    there, here = on_cluster("run", "--json", "--only=m[x=1]"), project.run("--only=m[x=1]")
    assert essence(there) == essence(here)
    assert there.states == {"plan": "succeeded", "m[x=1]": "succeeded"}


def test_the_commands_read_a_run_also_after_its_pods_are_gone(project, cluster, remote, on_cluster):
    project.workflow("params: {p: 1}\ntasks: {t: {run: echo made $p | tee out, inputs: [], outputs: [out]}}")
    first = on_cluster("run", "--json").json["run"]
    for job in cluster.list("batch/v1/Job"):
        cluster.delete("batch/v1/Job", job["metadata"]["name"])
    cluster.eventually(lambda: not cluster.list("v1/Pod"))
    assert on_cluster("logs", "t").out == "made 1\n"
    on_cluster("outputs", first, "--to", "got")
    assert project.read("got/out") == "made 1\n" and not cluster.list("batch/v1/Job")
    assert on_cluster("run", "--json").states == {"t": "cached"}
    assert on_cluster("logs").out == "t | made 1\n"
    assert on_cluster("run", "--json", "-pp=2").tasks["t"]["not_cached"] == "$p changed"
    assert len(on_cluster("runs", "--json").json["runs"]) == 3
    assert "succeeded" in on_cluster("status", first).out
    assert "no run" in on_cluster("status", "nothing", code=2).err


def test_a_small_folder_needs_no_store_and_anything_more_is_refused_at_once(
    project, cluster, remote, on_cluster
):
    del project.environment["TRIMTAB_STORE"]
    project.write("word", "shipped")
    project.workflow(f"tasks: {{t: {{run: 'echo word=$(cat word) {REPORT}'}}}}")
    assert on_cluster("run", "--json").tasks["t"]["results"] == {"word": "shipped"}
    with (project / "big").open("wb") as file:
        file.truncate(20 * 10**6)
    assert "the largest file is big" in on_cluster("run", "--json", code=2).err
    project.workflow("tasks: {t: {run: touch o, outputs: [o]}}")
    assert "need a store" in on_cluster("run", "--json", code=2).err
    assert len(cluster.list("trimtab.dev/v1alpha1/Workflow")) == 1


def test_a_detached_run_is_approved_and_cancelled_by_name(project, cluster, remote, on_cluster):
    project.workflow(f"""
        tasks: {{t: {{approve: true, run: sleep 300}}}}
        finally: {{tidy: {{run: 'echo outcome=$TRIMTAB_OUTCOME {REPORT}'}}}}
    """)
    run = on_cluster("run", "--detach").out.strip()
    assert on_cluster("status", run, "--json").states["t"] == "waiting"
    on_cluster("approve", run)
    eventually(lambda: project.node.processes)
    on_cluster("cancel", run)
    cluster.wait("trimtab.dev/v1alpha1/Workflow", run, lambda found: found["status"]["phase"] == "Cancelled")
    status = on_cluster("status", run, "--json")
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


def test_resume_keeps_what_finished_and_the_checkpoint_and_takes_the_mended_file(project, remote, on_cluster):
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
    failed = on_cluster("run", "--json", "-pp=7", code=1)
    name = failed.json["run"]
    assert f"trimtab run --resume {name} --cluster" in failed.err
    project.write("other.yaml", "tasks: {t: {run: x}}")
    assert "none of the tasks" in on_cluster("run", "--json", "other.yaml", "--resume", name, code=2).err
    project.workflow(text.replace("; false", ""))
    resumed = on_cluster("run", "--json", "--resume")
    assert "first: succeeded earlier" in resumed.err and "second: succeeded in " in resumed.err
    second = resumed.tasks["second"]
    assert (second["attempts"], second["results"]) == (2, {"seen": f"{name} 7 {name} 7"})
    assert len(project.node.processes) == 3
