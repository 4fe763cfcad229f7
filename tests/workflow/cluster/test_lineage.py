from support.lineage import commit, fill, git


def test_a_cluster_s_runs_are_compared_traced_debugged_and_checked_out(project, remote, on_cluster, tmp_path):
    fill(project)
    project.write(".gitignore", "data/\n")
    head = commit(project)
    good = on_cluster("run", "--json", "-p", "lr=0.5").json["run"]
    on_cluster("outputs", good, "train", "--to", str(tmp_path / "fetched"))
    project.write("train.sh", "cat clean.csv; echo password=written-here > /dev/null; echo rate $1; exit 3\n")
    git(project, "commit", "-qam", "Second")
    bad = on_cluster("run", "--json", code=1).json["run"]
    project.write("train.sh", "edited since\n")

    found = on_cluster("diff", good, bad, "--json").json
    assert found["params"] == [{"name": "lr", "a": "0.5", "b": "0.1"}]
    assert [change["path"] for change in found["code"]] == ["train.sh"]
    assert "+cat clean.csv" in found["code"][0]["diff"] and "written-here" not in found["code"][0]["diff"]
    assert found["git"] == [{"name": "commit", "a": head, "b": git(project, "rev-parse", "HEAD")}]

    train, prepare = on_cluster("lineage", str(tmp_path / "fetched/model/weights"), "--json").json["steps"]
    assert (train["run"], train["commit"], prepare["inputs"][0]["path"]) == (good, head, "data/raw.csv")
    assert [each["path"] for each in train["inputs"]] == ["clean.csv", "local.conf", "train.sh"]
    assert on_cluster("debug", bad, "--rerun", code=3).out == "1\n2\nrate 0.1\n"

    on_cluster("checkout", good, "--to", str(tmp_path / "copy"))
    del project.environment["TRIMTAB_STORE"]
    project.run(tmp_path / "copy")
    assert (tmp_path / "copy/model/weights").read_text() == (tmp_path / "fetched/model/weights").read_text()

    # With no store, the folder is in the Workflow.
    project.workflow("tasks: {say: {run: cat local.conf; exit 4}}")
    on_cluster("run", code=1)
    project.write("local.conf", "edited since\n")
    assert on_cluster("debug", "say", "--rerun", code=4).out == "depth 3\n"
