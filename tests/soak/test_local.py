"""Local runs that are killed, or whose S3 server fails, leave no corrupt artifact and no false cache hit."""

import random
import signal
import sys
import threading
import time

import pytest
from obstore.store import LocalStore
from support import doomed
from support.audit import Audit
from support.gate import Gate
from support.s3 import url_of

pytestmark = [pytest.mark.xdist_group("s3"), pytest.mark.timeout(1200)]

# In full, and in short.
KILLS = {"own": (80, 3), "file": (60, 2), "s3": (60, 2)}
# A run that makes everything takes about this many steps, as `doomed` counts them.
STEPS = {"own": 130, "file": 150, "s3": 90}


def report(title, audit, began):
    counts = ", ".join(f"{count} {name}" for name, count in sorted(audit.counts.items()))
    print(f"\n{title}: {counts}; {time.monotonic() - began:.0f} s")


@pytest.mark.parametrize("kind", KILLS)
def test_kill_9_at_any_moment_leaves_nothing_corrupt_or_falsely_cached(project, request, soak, seed, kind):
    chance, began, top = random.Random(f"{seed} {kind}"), time.monotonic(), project.root.parent
    if kind == "s3":
        objects = request.getfixturevalue("bucket")
        url = url_of(objects).rstrip("/")
    else:
        objects, url = LocalStore(top), f"file://{top}"
    prefix = f"{project.root.name}/.trimtab/store" if kind == "own" else "store"
    store = [] if kind == "own" else ["--store", f"{url}/store"]
    audit = Audit(project, chance, objects, prefix, url)
    while audit.counts["kills"] < KILLS[kind][not soak]:
        audit.stir()
        words = ["run", "--json", *store, *chance.choice([[], [], [], ["--isolate"], ["--no-cache"]])]
        step, delay = chance.randrange(STEPS[kind]), chance.choice([0, chance.expovariate(200)])
        # A shared store's gc is left out, since runs wait for minutes for one that was killed.
        if kind == "own" and audit.counts["whole runs"] and chance.random() < 0.15:
            words, step = ["gc", "--keep=1"], step // 4
        killer = [sys.executable, "-P", doomed.__file__, *map(str, (top, step, delay, chance.random() < 0.3))]
        result = project.trimtab(*words, prefix=killer, code=None)
        audit.check_store()
        if result.code == -signal.SIGKILL:
            audit.counts["kills"] += 1
        elif words[0] == "run":
            assert result.code == 0, result
            audit.check_run(result)
        # Otherwise the next kill falls on a run that is still clearing up after this one.
        if soak and chance.random() < 0.5:
            may_resume = audit.counts["whole runs"] and words[0] == "run" and chance.random() < 0.4
            audit.check_run(project.run(*store, *["--resume"] * bool(may_resume)))
    audit.check_run(project.run(*store))
    audit.check_store()
    # The checks above would also pass if nothing were ever cached.
    assert audit.counts["artifacts"] and audit.counts["cache entries"]
    audit.check_run(repeated := project.run(*store))
    assert set(repeated.states.values()) == {"cached"}
    if soak:
        assert audit.counts["cache hits"] > KILLS[kind][0] / 4
    report(f"kill -9, {kind} store", audit, began)


@pytest.mark.long
def test_a_disk_that_fills_at_any_moment_leaves_nothing_corrupt_or_falsely_cached(project, soak, seed):
    chance, began, top = random.Random(seed), time.monotonic(), project.root.parent
    audit = Audit(project, chance, LocalStore(top), f"{project.root.name}/.trimtab/store", f"file://{top}")
    # The run works on a disk of its own with that much room, and what it leaves is copied back.
    script = """
        mkdir -p ../disk && mount -t tmpfs none ../disk && cp -a . ../disk || exit 9
        mount -o remount,size=$(($(df --output=used ../disk | tail -1) + $0))k ../disk || exit 9
        (cd ../disk && "$@"); code=$?; find . -mindepth 1 -delete; cp -a ../disk/. . && exit $code"""
    while audit.counts["full disks"] < (30 if soak else 3):
        audit.stir()
        room = str(int(chance.choice([0, 9000, 18000]) + chance.expovariate(1 / 60)) + 4)
        result = project.run(prefix=["unshare", "-rm", "bash", "-c", script, room], code=None)
        assert result.code == 0 or (result.code in (1, 2) and "No space left" in result.err), result
        audit.counts["full disks"] += result.code != 0
        audit.check_store()
        if result.out:
            audit.check_run(result)
        if chance.random() < 0.5:
            audit.check_run(project.run())
            project.trimtab("gc", "--keep=1")
    audit.check_run(project.run())
    assert not list(project.root.rglob(".trimtab-partial-*"))
    report("full disk", audit, began)


class StoreFaults:
    """Chooses the gate's faults for one run."""

    def __init__(self, kind, chance, server):
        self._kind, self._chance, self._server = kind, chance, server
        self._answered, self.struck, self.restart = False, False, threading.Thread(target=server.start)

    def decide(self, request):
        # A store that has never answered is taken for a wrong address.
        answered, self._answered = self._answered, True
        is_get = request.startswith("GET")
        if self._kind == "flaky":
            faults = ["download" if is_get else "upload", "answer", (503, "")]
            return self._chance.choice(faults) if answered and self._chance.random() < 0.25 else None
        if self._kind == "garbling":
            return "garble" if is_get and ("/blobs/" in request or "/manifests/" in request) else None
        if self.struck and self._kind == "outage":
            return (503, "") if time.monotonic() < self._back_at else None
        if self.struck:
            # An error that is not tried again, so that the campaign does not wait out each outage.
            return (400, "") if self._kind == "lost" else None
        is_data = "/blobs/" in request or "/published" in request
        if is_data and ("partNumber=1" in request or self._chance.random() < 0.3):
            return "download" if is_get else "upload"
        return None

    def midway(self):
        first = not self.struck
        self._back_at = time.monotonic() + self._chance.uniform(1, 8) if first else self._back_at
        self.struck = True
        if first and self._kind == "crash":
            self._server.kill()
            self.restart.start()


def test_an_s3_server_that_fails_in_mid_transfer_leaves_nothing_corrupt(
    project, s3_server, bucket, soak, seed
):
    chance, began, url = random.Random(seed), time.monotonic(), url_of(bucket).rstrip("/")
    audit, store = Audit(project, chance, bucket, "store", url), ["--store", f"{url}/store"]
    # Other tests share the server, so only the full campaign kills it.
    kinds = ["lost", "flaky", "garbling", "flaky", "lost", "outage", "crash"] * 6
    kinds = kinds if soak else ["lost", "flaky"]
    with Gate(s3_server.port) as gate:
        project.environment["AWS_ENDPOINT_URL"] = gate.endpoint
        for kind in kinds:
            audit.stir()
            faults = StoreFaults(kind, random.Random(chance.random()), s3_server)
            gate.decide, gate.midway = faults.decide, faults.midway
            result = project.run(*store, code=None if kind == "lost" else 0)
            gate.decide = lambda _: None
            if kind == "crash" and faults.struck:
                faults.restart.join()
                audit.counts["server kills"] += 1
            audit.counts["failed runs"] += result.code != 0
            if result.code == 2:  # The store was lost before the first task.
                assert url in result.json["error"], result
            else:
                audit.check_run(result)
            # A copy that arrives damaged is deleted, and made again by whoever needs it.
            audit.check_store(may_lack_files=kind == "garbling")
            if soak:
                audit.check_run(project.run(*store))
    assert gate.faults["upload"] and (not soak or (gate.faults["download"] and audit.counts["server kills"]))
    audit.counts.update({f"faults ({name})": count for name, count in gate.faults.items()})
    report("failing S3", audit, began)
