def test_a_fresh_folder_holds_the_snapshot_and_the_inputs_and_nothing_else(project):
    (project.root.parent / ".git").mkdir()
    (project.root.parent / ".gitignore").write_text("*.above\n")
    project.write(".gitignore", "data/\n*.log\n!keep.log\n")
    (project / ".trimtabignore").write_bytes("notes\r\n".encode("utf-16"))
    project.write("src/.gitignore", "/local.py")
    left_out = [
        "data/other",
        "a.log",
        "notes/x",
        "src/local.py",
        ".env",
        ".env.prod",
        "env/pyvenv.cfg",
        "x.above",
    ]
    for path in ("data/wanted", "keep.log", "src/code.py", *left_out):
        project.write(path, "1")
    project.workflow("""
        tasks:
          a: {run: mkdir made; touch made/1 made/2 unused undeclared, outputs: [made, unused]}
          b: {run: find . -type f > list, inputs: [data/wanted, made/1], outputs: [list]}
    """)
    for _ in range(2):
        project.run("--isolate", "--no-cache")
        assert sorted(path[2:] for path in project.read("list").split()) == [
            *(".gitignore", ".trimtabignore", "data/wanted", "keep.log", "list", "made/1"),
            *("src/.gitignore", "src/code.py", "workflow.yaml"),
        ]
    assert (project / "made/2").exists() and not (project / "undeclared").exists()
    assert not (project / ".trimtab/tmp").exists()


def test_isolation_finds_an_undeclared_file(project):
    project.workflow("tasks: {a: {run: touch hidden}, b: {needs: [a], run: cat hidden}}")
    assert project.run("--isolate", code=1).states["b"] == "failed"
    assert project.run().states["b"] == "succeeded"


def test_both_ways_share_one_cache(project):
    project.write("data/in", "1")
    project.workflow("""
        tasks:
          a: {run: cp -r data build/a, inputs: [data], outputs: [build/a]}
          b: {run: cp build/a/in b, inputs: [build], outputs: [b]}
    """)
    project.run()
    assert set(project.run("--isolate").states.values()) == {"cached"}


def test_an_ignore_file_in_mixed_encodings_is_refused(project):
    (project / ".gitignore").write_bytes(b"build\n" + "secret\r\n".encode("utf-16-le"))
    project.workflow("tasks: {t: {run: 'true'}}")
    assert ".gitignore: cannot read it as text" in project.trimtab("run", "--isolate", code=2).err
