"""Who may ask the server, and what it answers to requests that make no sense."""

import http.client
import random
import socket

import psutil
import pytest
from support import in_process
from support.browser import Ui
from support.project import eventually
from support.s3 import url_of


def test_it_listens_on_loopback_and_answers_only_its_own_page_with_the_token(project, ui):
    listening = [c.laddr for c in psutil.Process(ui.started.process.pid).net_connections() if not c.raddr]
    assert listening == [("127.0.0.1", ui.port)]
    for path, refusal in (("/", 303), ("/page/main.js", 303), ("/api/runs", 401), ("/runs/any", 303)):
        *wrong, right = (ui.request(path, token=token) for token in ("", "é", ui.token))
        assert {(answer.status, answer.headers["Set-Cookie"]) for answer in wrong} == {(refusal, None)}
        assert right.status == 200
    for path in ("/api/runs", "/%61pi/runs", "/page/../api/runs", "//api/runs", "/api%2Fruns"):
        answer = ui.request(path, token=None)
        assert answer.status in (401, 404) or answer.headers["Location"] == f"{ui.origin}/api/runs"
    first = ui.request("/")
    assert "default-src 'none'" in first.headers["Content-Security-Policy"]
    assert (
        "unsafe" not in first.headers["Content-Security-Policy"] and "HttpOnly" in first.headers["Set-Cookie"]
    )

    # Other programs on localhost leave cookies, and not all are well formed.
    others = f'state={{"a":"b c"}}; [x]=1; large={"x" * 20_000}'

    def status(path="/api/runs", method="GET", **headers):
        cookie = {"Cookie": f"{others}; {first.headers['Set-Cookie'].partition(';')[0]}"}
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return ui.request(path, method, cookie | named, token=None, key=ui.token[: len(ui.token) // 2]).status

    assert status() == status(Host=f"localhost:{ui.port}") == status(Origin=ui.origin) == 200
    # Through a tunnel, it must not replace the cookie of another server that has the same port at its end.
    assert ui.request("/", headers={"Host": "localhost:9"}).headers["Set-Cookie"].startswith("trimtab-9=")
    for host in (
        f"example.test:{ui.port}",
        "127.0.0.1.example.test",
        "example.test@localhost",
        "[",
        "",
        "localhost:x",
    ):
        assert status(Host=host) == 403
    for origin in ("http://example.test", "null", f"http://127.0.0.1:{ui.port + 1}"):
        assert status(Origin=origin) == status("/api/runs/any/cancel", "POST", Origin=origin) == 403
    assert status("/api/runs/any/cancel", "POST") == status(Sec_Fetch_Site="same-site") == 403
    assert status("/runs/any", Sec_Fetch_Site="cross-site") == 200
    assert status("/api/runs/any/cancel") == 405

    assert "it is in use" in project.trimtab("ui", "--port", ui.port, code=2).err
    assert not (project / ".trimtab").exists()


def test_bad_requests_and_a_damaged_history_get_a_reason(project, ui):
    project.workflow(
        "tasks: {t: {run: seq 50000 > big; echo 1 > small; echo 2 > gone, outputs: [big, small, gone]}}"
    )
    run = project.run().json["run"]

    def refusal(path, **query):
        answer = ui.request(f"/api/{path}", **query)
        assert answer.status == 400
        return answer.body.decode()

    for name in ("nothing", "..%2Fruns%2F" + run, "%00", "x" * 300, "%ff"):
        assert "there is no run" in refusal(f"runs/{name}")
    assert "there is no run" in refusal("compare", run="nothing")
    assert "has no output" in refusal(f"runs/{run}/output", task="t", file="../workflow.yaml")
    assert "whole number" in refusal(f"runs/{run}/log", task="t", after="-1")
    assert "has no log" in refusal(f"runs/{run}/whole-log", task="t")
    assert ui.get("runs", page="inf", sort="-__class__", q="'")["page"] == 1
    assert b"is not running" in ui.post(f"runs/{run}/cancel").body
    for download in ("output", "whole-log"):
        assert ui.request(f"/api/runs/{run}/{download}", "HEAD", task="t", file="big").status == 405
    assert ui.request("/page/../server.py").status == 404
    with socket.create_connection(("127.0.0.1", ui.port)) as raw:
        raw.sendall(b"GET / HTTP/1.1\r\nno colon\r\n\r\n")
        assert b" 400 " in raw.recv(100)

    listed = in_process.command(project, "outputs", "--json").json["outputs"]
    digests = {output["path"]: output["digest"] for output in listed}
    blobs = {path: next(project.root.rglob(digest)) for path, digest in digests.items()}
    blobs.pop("gone").unlink()
    for blob in blobs.values():
        blob.write_bytes(blob.read_bytes()[::-1])
    assert "no longer holds" in refusal(f"runs/{run}/output", task="t", file="gone")
    assert "damaged" in refusal(f"runs/{run}/output", task="t", file="small")
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        ui.request(f"/api/runs/{run}/output", task="t", file="big")
    project.write(f".trimtab/runs/{run}/run.json", "{")
    assert "damaged" in refusal(f"runs/{run}") and ui.get("runs")["total"] == 0


def test_no_query_makes_the_server_fail(project, ui):
    project.workflow("""
        tasks:
          t: {matrix: {m: [1, é]}, run: echo r=$m | tee $m.csv "$TRIMTAB_RESULTS", outputs: [$m.csv]}
    """)
    run, chance = project.run().json["run"], random.Random(0)
    parts = ["timeline", "instances", "plot", "task", "log", "search", "whole-log", "outputs", "preview"]
    paths = ["runs", "compare", "plot", *(f"runs/{run}/{part}" for part in parts)]
    names = ["q", "state", "sort", "page", "run", "x", "y", "color", "rows", "file", "files"]
    names += ["lines", "only", "columns", "log", "after", "around", "before", "find"]
    words = ["", "0", "1", "9" * 18, "1e308", "nan", "-", "\0", "é", b"\xff", "r>", "=", "1.csv", run]
    words += ["params.m", "-results.r", "seconds", "state<1", "name>a"]
    for _ in range(200):
        query = {name: chance.choice(words) for name in chance.sample(names, 4)}
        task = chance.choice(["t", "t[m=1]", "t[m=1]", "t[m=é]", "t["])
        assert ui.request(f"/api/{chance.choice(paths)}", task=task, **query).status in (200, 400), query


def test_a_crashed_run_shows_as_failed_and_its_resume_outlives_the_page(project, ui):
    project.workflow("""
        tasks:
          first: {run: 'echo loss=0.5 > "$TRIMTAB_RESULTS"'}
          second: {needs: [first], run: 'echo $TRIMTAB_ATTEMPT > began; until test -e go; do sleep 0.1; done'}
    """)
    running = project.start("run")
    project.wait_for("began")
    run = ui.get("runs", state="running")["rows"][0]["name"]
    assert b"still running" in ui.post(f"runs/{run}/resume").body
    running.close()
    [row] = ui.get("runs")["rows"]
    assert (row["state"], row["results"]) == ("failed", {"first.loss": "0.5"})
    assert ui.get(f"runs/{run}/task", task="second")["attempts"][0]["state"] == "failed"
    try:
        assert ui.post(f"runs/{run}/resume").status == 200
        eventually(lambda: project.read("began") == "2\n")
        attempts = ui.get(f"runs/{run}/task", task="second")["attempts"]
        assert [attempt["state"] for attempt in attempts] == ["failed", "running"]
        assert len(ui.get(f"runs/{run}/task", task="first")["attempts"]) == 1
        ui.stop()
    finally:
        project.write("go", "")
    eventually(lambda: in_process.command(project, "status", "--json").json["state"] == "succeeded")


def test_logs_and_outputs_come_from_a_shared_store(project, other_project, bucket):
    for each in (project, other_project):
        each.workflow("tasks: {t: {run: seq 50000 | tee n.csv, inputs: [], outputs: [n.csv]}}")
    other_project.run("--store", url_of(bucket))
    run = project.run("--store", url_of(bucket)).json["run"]
    ui = Ui(project)
    assert ui.get(f"runs/{run}/log", task="t")["lines"][-1][1] == "50000"
    assert [line for _, line in ui.get(f"runs/{run}/search", task="t", find="43210")["matches"]] == ["43210"]
    assert ui.get(f"runs/{run}/preview", task="t", file="n.csv")["rows"][:2] == [["1"], ["2"]]
    assert ui.request(f"/api/runs/{run}/output", task="t", file="n.csv").body.decode() == project.read(
        "n.csv"
    )
    ui.stop()
