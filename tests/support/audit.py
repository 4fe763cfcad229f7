"""A workflow whose every byte can be foretold, and checks of it that share no code with the store."""

import collections
import contextlib
import hashlib
import json
import os
import re
import shutil

# Each task says in `made` what it was made from, and that decides all that it writes.
WORKFLOW = """
    tasks:
      shard:
        matrix: {n: [a, b]}
        inputs: [in/$n]
        outputs: [shards/$n]
        run: |
          made=$n$(< in/$n); mkdir -p shards/$n/empty; echo made=$made > "$TRIMTAB_RESULTS"
          for part in 1 2 3; do echo $made $part > shards/$n/$part; sleep .002; done; ln -s 1 shards/$n/first
      big:
        inputs: [in/a]
        outputs: [big]
        run: |
          made=big$(< in/a); echo made=$made > "$TRIMTAB_RESULTS"; (yes $made || true) | head -c 9000000 > big
      join:
        inputs: [shards/*, big]
        outputs: [{model: "%s"}]
        run: |
          read -r a _ < shards/a/first; read -r b _ < shards/b/3; made=join-$a-$b-$(head -n 1 big)
          echo made=$made > "$TRIMTAB_RESULTS"; (yes $made || true) | head -c 300000 > model
"""
OUTPUTS = {"shard[n=a]": "shards/a", "shard[n=b]": "shards/b", "big": "big", "join": "model"}


def foretold(made):
    """The output, by path below it: a file's bytes, a link's target, or None for a folder."""
    if made.startswith(("big", "join")):
        size = 9_000_000 if made.startswith("big") else 300_000
        return {"": (f"{made}\n".encode() * (size // len(made)))[:size]}
    return {"": None, "empty": None, "first": "1"} | {n: f"{made} {n}\n".encode() for n in "123"}


def _on_disk(top):
    def content(path):
        return os.readlink(path) if path.is_symlink() else None if path.is_dir() else path.read_bytes()

    return {"": content(top)} | {str(path.relative_to(top)): content(path) for path in top.glob("**/*")}


class Audit:
    """`objects` is an obstore store, whose top holds the store at `prefix` and the published model."""

    def __init__(self, project, random, objects, prefix, url):
        self._project, self._random, self._objects, self._prefix = project, random, objects, prefix
        self._values, self._digests, self._entries = {}, {}, set()
        self.counts = collections.Counter()
        project.workflow(WORKFLOW % f"{url}/published")
        for name in "ab":
            self._set(name, 1000)

    def _set(self, name, value):
        """The size and the mtime stay the same."""
        self._values[name] = value
        os.utime(self._project.write(f"in/{name}", str(value)), (10**9, 10**9))

    def stir(self):
        """Gives the next run something to make, and something to restore."""
        name = self._random.choice("aab")
        seen_before = max(1000, self._values[name] - 1)
        self._set(name, self._random.choice([seen_before, self._values[name] + self._random.randint(1, 9)]))
        for path in self._random.sample(sorted(OUTPUTS.values()), 2):
            # A killed run's task may write for a moment longer, so the folder may stay.
            shutil.rmtree(self._project / path, ignore_errors=True)
            with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                (self._project / path).unlink()

    def check_run(self, result):
        """What a run calls done is what today's inputs give."""
        a, b = self._values["a"], self._values["b"]
        expected = dict(zip(OUTPUTS, (f"a{a}", f"b{b}", f"big{a}", f"join-a{a}-b{b}-big{a}"), strict=True))
        for name, task in result.tasks.items():
            if task["state"] in ("succeeded", "cached"):
                fault = "false cache hit" if task["state"] == "cached" else "wrong output"
                is_right = _on_disk(self._project / OUTPUTS[name]) == foretold(expected[name])
                assert is_right and task["results"] == {"made": expected[name]}, f"{fault}: {name}\n{result}"
                self.counts["cache hits" if task["state"] == "cached" else "tasks run"] += 1
        if result.code == 0:
            assert result.tasks.keys() == OUTPUTS.keys(), result
            is_current = self._read("published") == foretold(expected["join"])[""]
            assert is_current, "stale published file"
            self.counts["whole runs"] += 1

    def check_store(self, may_lack_files=False):
        """Whenever a run stops, all that has a name is whole, and all that a cache entry names is there."""
        listed = {item["path"]: item for item in self._objects.list(self._prefix).collect()}
        for name, item in listed.items():
            if re.search(r"/(blobs|manifests)/../\w{64}$", name) and self._digests.get(name) != item:
                assert hashlib.sha256(self._read(name)).hexdigest() == name[-64:], f"corrupt artifact: {name}"
                self._digests[name] = item
                self.counts["artifacts"] += 1
        held = {name[-64:] for name in listed}
        for name, item in listed.items():
            if re.search(r"/cache/\w{64}/\w{32}\.json$", name) and (name, item["e_tag"]) not in self._entries:
                self._check_entry(json.loads(self._read(name)), held, may_lack_files)
                self._entries.add((name, item["e_tag"]))
                self.counts["cache entries"] += 1
        try:
            published = self._read("published")
        except FileNotFoundError:
            return
        is_whole = published and published == foretold(published.split()[0].decode())[""]
        assert is_whole, "torn published file"

    def _check_entry(self, entry, held, may_lack_files):
        (artifact,) = entry["outputs"].values()
        digest, tree = artifact["digest"], foretold(entry["results"]["made"])
        wanted = {
            path: hashlib.sha256(c).hexdigest() if isinstance(c, bytes) else c for path, c in tree.items()
        }
        needed = {digest} | {wanted[path] for path in tree if isinstance(tree[path], bytes)}
        found = {"": digest}
        if "mode" not in artifact:
            if digest not in held:
                assert may_lack_files, f"cache entry without its manifest: {entry}"
                return
            rows = json.loads(self._read(f"{self._prefix}/manifests/{digest[:2]}/{digest}"))
            found = {row[0]: row[4] or None for row in rows}
        assert found == wanted, f"false cache entry: {entry}"
        assert may_lack_files or needed <= held, f"cache entry without its files: {entry}"

    def _read(self, name):
        return bytes(self._objects.get(name).bytes())
