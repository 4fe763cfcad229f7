import hashlib
import json
import os
import sys

import pytest
from support.in_process import command
from support.lineage import commit, fill, git, recorded, run, stored_bytes

from trimtab.workflow.lineage.reads import RunReads
from trimtab.workflow.lineage.screening import MASK, SecretScreen, bare_url, could_be_masked_as

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA\n-----END OPENSSH PRIVATE KEY-----\n"


def test_a_run_records_its_code_commit_data_and_machine_and_so_does_a_cached_one(project):
    fill(project)
    first = commit(project)
    project.write("helper.py", "x = 1\n")
    project.write("excluded.py", "only git knows that this is ignored\n")
    project.write(".git/info/exclude", "excluded.py\n")
    (project / "data/raw.csv").write_bytes(big := b"1\n" + b"2" * 2**22 + b"\n")
    project.environment["OMP_NUM_THREADS"] = "2"
    made = recorded(project, run(project))
    files = {path for path, entry in made.files.items() if entry.kind == "file"}
    assert files == {".gitignore", "workflow.yaml", "train.sh", "helper.py", "local.conf"}
    assert made.content("local.conf") == b"depth 3\n"
    assert {p: f[:2] for p, f in made.data.items()} == {
        "data/raw.csv": (len(big), hashlib.sha256(big).hexdigest())
    }
    origin = made.origin
    assert (origin.git.commit, origin.git.changed) == (first, ["helper.py"])
    assert origin.packages["pytest"] == pytest.__version__
    assert origin.packages["python"].startswith(f"{sys.version_info[0]}.{sys.version_info[1]}")
    assert (origin.hardware["cores"], origin.variables["OMP_NUM_THREADS"]) == (str(os.cpu_count()), "2")
    assert made.doubts() == []
    # `ls -l` looked at the notes, and a cache hit must not take that for a read either.
    for _ in range(2):
        assert recorded(project, run(project)).summary.origin == made.summary.origin
    assert b"my private notes" not in stored_bytes(project / ".trimtab/store")
    command(project, "gc", "--keep", "1")
    last = command(project, "runs", "--json").json["runs"][0]["run"]
    assert recorded(project, last).content("local.conf") == b"depth 3\n" and recorded(project, last).data


def test_no_secret_reaches_a_shared_store(project, tmp_path):
    project.workflow("""
        params: {database: none, api_key: none}
        tasks:
          use:
            secrets: {DB_PASSWORD: database/password}
            run: |
              cat .env deploy/id.txt conf.yaml train.py credentials.json linked > /dev/null
              : $MODE $database $api_key
    """)
    project.write(".env", "A=from-dot-env\n")
    project.write("deploy/id.txt", KEY)
    project.write(
        "conf.yaml", "depth: 3\nurl: postgres://me:declared-value@db/x\napi_key: written-in-config\n"
    )
    project.write("train.py", f"login('hf_{'a' * 34}')\nkey = 'inherited-value'\npad_token = 'padding'\n")
    project.write("credentials.json", '{"a": "in-a-named-file"}')
    (tmp_path / ".netrc").write_text("behind-a-link")
    (project / "linked").symlink_to(tmp_path / ".netrc")
    commit(project)
    git(project, "remote", "add", "origin", "https://me:in-the-remote@example.com/a.git")
    site = tmp_path / "env/lib/python3.11/site-packages/own-1.0.dist-info"
    site.mkdir(parents=True)
    source = {"url": "https://me:in-the-package@example.com/own.git", "vcs_info": {"commit_id": "abc"}}
    (site / "direct_url.json").write_text(json.dumps(source))
    (tmp_path / "env/bin").mkdir()
    (tmp_path / "env/bin/python").touch()
    project.environment |= {
        "DB_PASSWORD": "declared-value",
        "MY_TOKEN": "inherited-value",
        "MODE": "odd-name",
    }
    project.environment["PATH"] = f"{tmp_path}/env/bin:{project.environment['PATH']}"
    store = f"file://{tmp_path}/store"
    name = run(project, "--store", store, "-p", "database=db/declared-value", "-p", "api_key=in-a-param")

    everything = stored_bytes(tmp_path / "store").decode(errors="replace")
    secrets = """from-dot-env b3BlbnNzaC declared-value written-in-config hf_aaa inherited-value
        in-a-named-file behind-a-link in-the-remote in-the-package odd-name in-a-param"""
    assert [secret for secret in secrets.split() if secret in everything] == []
    made = recorded(project, name)
    assert (
        made.content("conf.yaml").decode() == f"depth: 3\nurl: postgres://me:{MASK}@db/x\napi_key: {MASK}\n"
    )
    assert b"padding" in made.content("train.py") and b"database/password" in made.content("workflow.yaml")
    assert made.origin.withheld == [".env", "credentials.json", "deploy/id.txt", "linked"]
    assert made.origin.git.remote == "https://example.com/a.git"
    assert made.origin.packages["own"] == "1.0 from https://example.com/own.git@abc"

    project.write("conf.yaml", project.read("conf.yaml").replace("3", "4"))
    told = command(project, "checkout", name, "--to", str(tmp_path / "copy"), code=1)
    assert (tmp_path / "copy/train.py").read_text() == project.read("train.py")
    for words in (".env is not recorded", f"conf.yaml has {MASK}", "The param api_key held a secret"):
        assert words in told.err
    assert "in-a-param" not in told.out and "train.py" not in told.err


def test_a_home_folder_and_a_data_set_are_not_copied(project):
    project.workflow("tasks: {count: {inputs: [images], run: sh code/count.sh}}")
    project.write("code/count.sh", "ls images | wc -l\n")
    project.write("other/plan.py", "another project\n")
    project.write("diary.txt", "dear diary\n")
    for number in range(600):
        project.write(f"images/{number}.json", f"[{number}]")

    def files(name):
        made = recorded(project, name)
        assert len(made.data) == 600
        return {path for path, entry in made.files.items() if entry.kind == "file"}

    assert files(run(project)) == {"workflow.yaml", "code/count.sh", "other/plan.py"}
    project.environment["HOME"] = str(project.root)
    assert files(run(project)) == {"workflow.yaml", "code/count.sh"}


def test_the_record_holds_the_version_that_tasks_saw_or_says_that_they_saw_two(project, tmp_path):
    """An editor is stood in for by a hard link outside the folder, which no task is seen to write."""
    project.workflow(f"""
        tasks:
          first:
            run: |
              cat early.py both.py
              for name in early late both; do echo after > {tmp_path}/$name; done
          second: {{needs: [first], run: cat late.py both.py}}
    """)
    for name in ("early", "late", "both"):
        os.link(project.write(f"{name}.py", "before it\n"), tmp_path / name)
    made = recorded(project, name := run(project))
    assert (made.content("early.py"), made.content("late.py")) == (b"before it\n", b"after\n")
    assert made.doubts() == [f"both.py changed while {name} ran, so tasks may have seen another version."]


def test_a_resumed_run_records_its_new_code_and_says_what_changed(project):
    fill(project)
    project.write("train.sh", "cat local.conf; exit 1\n")
    name = run(project, code=1)
    assert recorded(project, name).content("local.conf") == b"depth 3\n"
    project.write("train.sh", "mkdir model\n")
    run(project, "--resume")
    made = recorded(project, name)
    assert (made.content("train.sh"), made.content("data/raw.csv")) == (b"mkdir model\n", b"2\n1\n")
    assert made.doubts() == [f"{name} was resumed after train.sh changed. Its record is the resume's."]


@pytest.mark.parametrize(
    ("path", "text", "secret"),
    [
        ("a.py", 'connect(password="hunter22", x=1)', "hunter22"),
        ("a.py", "os.environ['WANDB_API_KEY'] = '0123abcd'", "0123abcd"),
        ("a.ipynb", r'"api_key = \"abcd1234\"\n"', "abcd1234"),
        ("a.sh", "export AWS_SECRET_ACCESS_KEY=abc/def+gh\r\n", "abc/def+gh"),
        ("a.sh", "export OPENAI_KEY='abcdefgh'; cd $OLD_PWD", "abcdefgh"),
        ("Makefile", "\tGITHUB_TOKEN=abcdefgh ./fetch", "abcdefgh"),
        ("a.sh", 'MY_KEY="$1" EOS_TOKEN="</s>"', None),
        ("a.py", 'LABEL_KEY="label"', None),
        ("a.yaml", "hub_token: abcdefgh # mine", "abcdefgh"),
        ("a.yaml", "db: {user: a, password: abcdefgh}", "abcdefgh"),
        ("a.json", '{"client_secret": "abcdefgh"}', "abcdefgh"),
        ("requirements.txt", "-i https://me:abcdefgh@example.com/simple", "abcdefgh"),
        ("a.csv", "pin,4711\n47110,1", "4711"),
        ("a.py", 'password = os.environ["PASSWORD"]; eos_token = "endoftext"; key = "name"', None),
        ("a.yaml", "api_key: ${oc.env:KEY}\npassword: null\ntoken: $HF\nmax_token: 4096", None),
        ("a.csv", "text\npassword: forgotten", None),
    ],
)
def test_a_secret_is_masked_and_nothing_else(path, text, secret):
    masked = SecretScreen(["4711"]).content(path, text.encode())
    assert masked.decode() == (text.replace(secret, MASK, 1) if secret else text)
    assert could_be_masked_as(text.encode(), masked) and not could_be_masked_as(b"#" + text.encode(), masked)


def test_a_file_that_cannot_be_masked_is_left_out():
    screen = SecretScreen(["declared-value"])
    assert screen.content("a.pkl", b"\0declared-value") is None
    assert screen.content("a.yaml", "password: abcdefgh".encode("utf-16")) is None
    assert screen.content("account.json", json.dumps({"private_key": KEY}).encode()) is None
    assert screen.content("a.yaml", text := "depth: 3".encode("utf-16")) == text
    assert not any(
        map(screen.is_secret_file, ("tokenizer.json", "secrets.py", "keys.csv", "environment.yml"))
    )
    assert bare_url("https://a:b/c@example.com/x?token=d") == "https://example.com/x"


def test_noting_a_tasks_files_does_not_go_through_those_of_earlier_tasks(tmp_path):
    class Earlier(dict):
        def __iter__(self):
            raise AssertionError("a run of n tasks would take n * n steps")

    reads = RunReads(str(tmp_path), str(tmp_path), [])
    reads.first_use = Earlier(old=1)
    reads.declared(["old", "new"])
    assert reads.first_use["old"] == 1 and reads.first_use["new"] > 1
