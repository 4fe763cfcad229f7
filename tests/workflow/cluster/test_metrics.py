import json

from support.project import eventually


def test_a_pod_s_curve_is_live_and_outlasts_the_pod_and_a_cache_hit(
    project, cluster, remote, on_cluster, tmp_path
):
    def losses():
        return [row["loss"] for row in on_cluster("metrics", "--json").json["metrics"]]

    (gate := tmp_path / ".trimtab").mkdir()
    project.workflow(f"""
        tasks:
          train:
            inputs: []
            run: |
              echo '{json.dumps({"step": 1, "loss": 0.5})}' >> "$TRIMTAB_METRICS"
              until test -e {gate}/go; do sleep 0.05; done
              echo '{json.dumps({"step": 2, "loss": 0.25})}' >> "$TRIMTAB_METRICS"
    """)
    run = on_cluster("run", "--detach").out.strip()
    eventually(lambda: losses() == [0.5])
    [runner] = project.node.processes.values()
    runner.terminate()
    eventually(lambda: len(project.node.processes) == 2)
    (gate / "go").touch()
    cluster.wait("trimtab.dev/v1alpha1/Workflow", run, lambda found: found["status"]["phase"] == "Succeeded")
    assert losses() == [0.5, 0.25] and on_cluster("status", "--json").tasks["train"]["cpu_seconds"] > 0
    assert on_cluster("run", "--json").states == {"train": "cached"}
    assert losses() == [0.5, 0.25]
