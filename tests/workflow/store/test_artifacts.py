import hashlib
import json
import os
import sys

import pytest

from trimtab.workflow.store.backends import disk

RICH = """
    tasks:
      t:
        inputs: []
        outputs: [out, link]
        run: |
          mkdir -p out/empty out/locked; echo x > out/locked/file; chmod 555 out/locked
          echo y > "out/é 名.sh"; chmod 750 "out/é 名.sh"
          ln -s "é 名.sh" out/near; ln -s /no/where out/far; ln -s out link
          %s
""" % ("touch out/$'\\xff'" if sys.platform == "linux" else "")


def picture(project):
    paths = [project / "link", project / "out", *(project / "out").rglob("*")]
    return {
        str(p): (p.lstat().st_mode, os.readlink(p) if p.is_symlink() else p.is_file() and p.read_bytes())
        for p in paths
    }


def rewrite_entry(project, outputs):
    (file,) = project.root.glob(".trimtab/store/cache/*/*")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"outputs": outputs}))


def add_blob(project, data, kind="blobs"):
    digest = hashlib.sha256(data).hexdigest()
    project.write(f".trimtab/store/{kind}/{digest[:2]}/{digest}", "").write_bytes(data)
    return digest


def test_outputs_keep_modes_links_empty_folders_and_names(project):
    project.workflow(RICH)
    project.run()
    made = picture(project)
    assert len(made) >= 8
    disk.remove(project / "out")
    disk.remove(project / "link")
    assert project.run().states == {"t": "cached"} and picture(project) == made
    project.run("--no-cache")
    assert picture(project) == made and not (project / ".trimtab/replaced").exists()


def test_restoring_a_folder_mends_each_difference_and_keeps_what_is_new(project):
    project.workflow(RICH)
    project.run()
    made = picture(project)
    (project / "out/é 名.sh").chmod(0o644)
    (project / "out/empty").rmdir()
    project.write("out/empty", "was a folder")
    project.write("out/notes/mine", "my notes")
    project.run()
    assert picture(project) == made
    kept = sorted(p.read_text() for p in project.root.glob(".trimtab/replaced/**/*") if p.is_file())
    assert kept == ["my notes", "was a folder"]


@pytest.mark.parametrize("damage", [lambda blob: blob.write_text("evil\n"), lambda blob: blob.unlink()])
def test_a_damaged_or_lost_copy_is_never_restored_and_heals(project, damage):
    project.workflow("tasks: {t: {run: echo good > out, inputs: [], outputs: [out]}}")
    project.run()
    damage(*(blob for blob in project.root.glob(".trimtab/store/blobs/*/*") if blob.read_text() == "good\n"))
    for state in ("succeeded", "cached"):
        (project / "out").unlink()
        assert project.run().states == {"t": state} and project.read("out") == "good\n"


@pytest.mark.parametrize("path", ["../../escaped", "{tmp}/escaped", "link/escaped"])
def test_an_entry_that_would_land_outside_is_refused(project, tmp_path, path):
    project.workflow("tasks: {t: {run: mkdir out, inputs: [], outputs: [out]}}")
    project.run()
    entries = [
        ["", "folder", 0o755, 0, ""],
        ["link", "link", 0, 0, str(tmp_path)],
        [path.format(tmp=tmp_path), "file", 0o644, 1, add_blob(project, b"x")],
    ]
    rewrite_entry(
        project, {"out": {"digest": add_blob(project, json.dumps(entries).encode(), "manifests"), "size": 1}}
    )
    assert "would land outside" in project.run().tasks["t"]["not_cached"]
    rewrite_entry(project, {"../escaped": {"digest": add_blob(project, b"x"), "size": 1, "mode": 0o644}})
    assert "refused" in project.run().tasks["t"]["not_cached"]
    assert not (tmp_path / "escaped").exists()


def test_a_result_cannot_steer_an_output_out_of_the_folder(project):
    project.workflow("""
        tasks:
          a: {run: echo name=../../up > "$TRIMTAB_RESULTS"}
          b: {run: "true", outputs: ["out/${a.name}"]}
    """)
    assert "outside the workflow's folder" in project.run(code=1).tasks["b"]["reason"]


@pytest.mark.skipif(sys.platform != "linux", reason="pods are Linux")
def test_a_link_to_a_key_in_the_runners_memory_cannot_be_read(tmp_path):
    with open(os.memfd_create("key"), "wb") as key:
        (tmp_path / "log").symlink_to(f"/proc/self/fd/{key.fileno()}")
        with pytest.raises(FileNotFoundError):
            next(disk.read_chunks(str(tmp_path / "log")))
