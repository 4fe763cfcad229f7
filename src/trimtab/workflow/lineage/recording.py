"""Records what a local run starts from, and completes that record with what its tasks have read."""

import contextlib
import functools
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator

from msgspec import structs

from trimtab.errors import UserError
from trimtab.workflow.core.records import Record, Summary
from trimtab.workflow.lineage import machine, origin, selection
from trimtab.workflow.lineage.capture import Captured, Capturer
from trimtab.workflow.lineage.git import GitQuery
from trimtab.workflow.lineage.origin import DataFile, RunOrigin
from trimtab.workflow.lineage.reads import RunReads, version_of
from trimtab.workflow.lineage.screening import SecretScreen
from trimtab.workflow.runner.cache.inputs import NEVER_READ
from trimtab.workflow.runner.context import RunContext
from trimtab.workflow.spec import paths
from trimtab.workflow.spec.model import WorkflowFile
from trimtab.workflow.store import snapshot
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.scan import Scanner
from trimtab.workflow.store.store import blob_path
from trimtab.workflow.store.tree import FOLDER, Tree, join

# Of the files that only the tasks' reads bring in, those beyond these limits are recorded by digest.
_LARGEST_FILE, _MOST_BYTES, _MOST_FILES = 2**22, 2**25, 500


class Recording:
    """A failure to record gives a warning, and does not stop the run."""

    def __init__(
        self,
        summary: Summary,
        workflow: WorkflowFile,
        context: RunContext,
        project: str,
        memos: Ledger,
        is_output: Callable[[str], bool],
        notify: Callable[[str], None],
    ) -> None:
        """Tasks run in `context.root`, which is `project` or a copy of it."""
        self._summary, self._workflow, self._context, self._project = summary, workflow, context, project
        self._root, self._store, self._memos = context.root, context.store, memos
        self._is_output, self._notify = is_output, notify
        tasks = workflow.tasks.values()
        self._volumes = {path for task in tasks for path in task.volumes}
        self._fetched = selection.fetched_paths(workflow)
        secrets = {name: source for task in tasks for name, source in task.secrets.items()}
        declared = (os.environ[name] for name in secrets if name in os.environ)
        self._screen = SecretScreen(declared, context.environment, secrets.values())
        salt = hashlib.blake2s(ascii(self._screen.values).encode(), key=context.machine.private_key)
        self._capturer = Capturer(self._root, self._store, memos, self._screen, salt.hexdigest()[:16])
        self._is_environment = functools.cache(self._find_environment)
        self._origin: RunOrigin | None = None

    def start(self, earlier: Summary | None) -> None:
        """Sets the summary's `origin`, and hides secrets in its `params`. `earlier` is the resumed run."""
        summary = self._summary
        summary.params = {name: self._screen.value(name, text) for name, text in summary.params.items()}
        summary.origin = None
        with self._warning():
            self._start(earlier.origin if earlier else None)

    def finish(self, records: Iterable[Record]) -> None:
        """Sets the summary's `origin` again."""
        with self._warning():
            if self._origin:
                self._finish(self._origin, list(records))

    @contextlib.contextmanager
    def _warning(self) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError) as error:
            why = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            self._notify(f"warning: this run's code and data are not recorded in full: {why}.")
        self._memos.flush()

    def _start(self, earlier: str | None) -> None:
        root, file, self._began = self._root, self._summary.file, time.time_ns()
        git = GitQuery(self._project)
        hardware = machine.hardware(self._memos)
        self._sites = {
            s: machine.packages(s, self._memos) for s in machine.default_sites(self._context.environment)
        }
        status = git.status(self._is_not_source)
        self._is_ignored = snapshot.ignore_test(self._project, status.ignored if status else None)
        names, self._others = self._select(only_source=status is None)
        names += self._workflow.param_files
        # These were read in the last run. Taken now, they are still at hand if they are edited meanwhile.
        self._at_start = self._capture({file, *names, *self._capturer.known_paths()})
        self._files = {path: self._at_start[path] for path in (file, *names) if path in self._at_start}
        is_in_project = git.top and root == self._project and not selection.holds_home(git.top)
        self._top = git.top if git.top and is_in_project else root
        self._context.reads = self._reads = RunReads(root, self._top, self._at_start)
        found = RunOrigin(
            file=file,
            files=[self._capturer.save(self._files, self._others, "")],
            masked=_masked(self._files),
            git=status and status.commit,
            params=self._summary.params,
            packages=machine.merged(self._sites),
            hardware=hardware,
            earlier=self._passes(earlier),
        )
        self._summary.origin, self._origin = self._save(origin.encode(found)), found

    def _select(self, *, only_source: bool) -> tuple[list[str], Tree]:
        if selection.holds_home(self._project):
            return [], {}

        def skip(path: str) -> bool:
            # A work folder may have a copy of what a link leads to, which is no part of the project.
            is_followed = os.path.islink(f"{self._project}/{path}") and not os.path.islink(
                f"{self._root}/{path}"
            )
            return is_followed or self._is_not_source(path) or self._is_ignored(path)

        return selection.select(self._root, skip, only_source=only_source)

    def _is_not_source(self, path: str) -> bool:
        return self._is_output(path) or path in self._volumes or path in self._fetched

    def _capture(self, names: Iterable[str]) -> dict[str, Captured]:
        return {path: file for path in names if (file := self._capturer.capture(path, _LARGEST_FILE))}

    def _passes(self, earlier: str | None) -> list[str]:
        with contextlib.suppress(UserError):
            if earlier:
                return [*origin.load(self._store, earlier).earlier, earlier]
        return []

    def _save(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self._store.reuse([blob_path(digest)])
        return digest if self._store.holds(digest, len(data)) else self._store.save_bytes(data)

    def _finish(self, start: RunOrigin, records: list[Record]) -> None:
        # The same cache entries mean that the same was read, so a large data set need not be listed again.
        keys = [record.key or record.state for record in records]
        is_cached = all(record.key or record.state == "skipped" for record in records)
        environment = machine.settings(self._reads.variables, self._context.environment, self._screen)
        hidden = {
            name: self._digest(self._context.environment[name])
            for name, v in environment.items()
            if v is None
        }
        question = hashlib.sha256(
            origin.encode([self._summary.origin, keys, environment, hidden])
        ).hexdigest()
        match self._memos.items.get("ended"):
            case [asked, str(digest), list(needed)] if (
                is_cached and asked == question and self._holds(needed)
            ):
                self._summary.origin = digest
                return
        ended = self._complete(structs.replace(start, variables=environment, hidden=hidden, ended=True))
        self._summary.origin = digest = self._save(origin.encode(ended))
        if is_cached and not ended.edited:
            self._memos.set("ended", [question, digest, origin.own_paths(digest, ended)], commit=False)

    def _digest(self, value: str) -> tuple[str, str]:
        """Names the checkout's private key, and hashes the value with it."""
        key = self._context.machine.private_key
        ours, digest = (
            hashlib.blake2s(data, key=key).hexdigest()[:16] for data in (b"\0", os.fsencode(value))
        )
        return ours, digest

    def _holds(self, needed: list[str]) -> bool:
        store = self._store
        store.reuse(needed)
        return all(store.backend.stat(join(store.top, path)) for path in needed)

    def _complete(self, ended: RunOrigin) -> RunOrigin:
        reads, files = self._reads, dict(self._files)
        used = {*self._workflow.param_files, *filter(self._counts, reads.used)}
        if reads.unobserved:
            files = self._capture(self._select(only_source=False)[0]) | files
        ended.edited = []
        data: dict[str, DataFile] = {}
        withheld = {path for path in used if path not in files and self._screen.is_secret_file(path)}
        stored = self._worth_storing(used - withheld - files.keys())
        for path in sorted(used - withheld | (files.keys() if reads.unobserved else set())):
            if path in files or path in stored:
                file, is_certain = self._version_seen(path)
                files |= {path: file} if file else {}
            else:
                entry, is_certain = self._describe(path)
                data |= {path: entry} if entry else {}
            ended.edited += [] if is_certain else [path]
        is_beside = any(path.startswith("../") for path in (*files, *data))
        ended.folder = os.path.relpath(self._root, self._top) if is_beside else ""
        ended.files = [self._capturer.save(files, self._folders_written_in() | self._others, ended.folder)]
        self._capturer.forget_all_but(files)
        ended.data = self._save(origin.encode(data)) if data else None
        ended.read = None if reads.unobserved else sorted(p for p in used if p in files and files[p].entry)
        ended.withheld = sorted(withheld | {p for p in used if p in files and not files[p].entry})
        ended.withheld = [self._screen.value("", path) for path in ended.withheld]
        ended.masked = _masked(files)
        now = {site: machine.packages(site, self._memos) for site in sorted(reads.sites or self._sites)}
        ended.packages = machine.merged({site: self._sites.get(site, found) for site, found in now.items()})
        if ended.packages != machine.merged(now):
            ended.edited.append("the installed packages")
        return ended

    def _counts(self, path: str) -> bool:
        """Whether it is the run's own code or data, and not part of an installation or made by the run."""
        folder = path.rpartition("/")[0]
        if self._is_environment(folder):
            return False
        if path[:1] == "/":
            return (
                not path.endswith("pyvenv.cfg") and "/bin/" not in path and ".so" not in path[len(folder) :]
            )
        return bool(path) and not self._is_output(path) and not paths.holder(path, self._volumes)

    def _find_environment(self, folder: str) -> bool:
        parent, _, name = folder.rpartition("/")
        if name in ("", ".."):
            return False
        marks = (os.path.join(self._root, folder, mark) for mark in selection.ENVIRONMENT_MARKS)
        is_own = name in NEVER_READ or name.endswith("-packages") or name.startswith("python3.")
        return is_own or self._is_environment(parent) or any(map(os.path.exists, marks))

    def _worth_storing(self, used: set[str]) -> set[str]:
        """Code and config come first. Of a data set, no file is stored."""
        inside = [path for path in used if path[:1] != "/" and not paths.holder(path, self._fetched)]
        if len(inside) > _MOST_FILES:
            inside = [path for path in inside if selection.is_source(path)]
        if len(inside) > _MOST_FILES:
            inside = [path for path in inside if not path.endswith(".json")]
        chosen, room = set(), _MOST_BYTES
        for path in sorted(inside, key=lambda path: (not selection.is_source(path), path)):
            try:
                size = os.stat(f"{self._root}/{path}").st_size
            except OSError:
                size = 0
            if size <= min(room, _LARGEST_FILE):
                chosen.add(path)
                room -= size
        return chosen

    def _version_seen(self, path: str) -> tuple[Captured | None, bool]:
        """The file as the tasks saw it, and whether that is certain."""
        seen, first = self._reads.versions.get(path, set()), self._at_start.get(path)
        if first and seen <= {first.version} and not self._reads.unobserved:
            return first, True
        now = self._capturer.capture(path, _LARGEST_FILE)
        if not first:
            return now, self._is_as_used(path, self._status(path))
        if now and seen == {now.version} and not self._reads.unobserved:
            return now, True
        is_same = bool(now and now.entry == first.entry and seen <= {first.version, now.version})
        return first, is_same or path in self._reads.written

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(path if path[0] == "/" else f"{self._root}/{path}")
        except OSError:
            return None

    def _is_as_used(self, path: str, status: os.stat_result | None) -> bool:
        seen = self._reads.versions.get(path)
        if status is None:
            # A file that is gone mattered only if a task opened it.
            return not seen
        if stat.S_ISDIR(status.st_mode) or status.st_ctime_ns < self._began:
            return True
        if seen:
            return seen == {version_of(status)}
        return status.st_ctime_ns <= self._reads.first_use.get(path, status.st_ctime_ns)

    def _describe(self, path: str) -> tuple[DataFile | None, bool]:
        """A data file's digest, and whether the tasks saw that version."""
        is_certain = self._is_as_used(path, status := self._status(path))
        if not status or not stat.S_ISREG(status.st_mode):
            return None, is_certain
        is_outside, is_large = path[0] == "/", status.st_size > _LARGEST_FILE
        if is_outside and not is_large and "/." in path[len(os.path.commonpath([path, self._project])) :]:
            return None, True  # The settings of a tool, which may hold a password.
        scanner = (
            Scanner("", self._context.machine.digests)
            if is_outside
            else Scanner(self._root, self._context.digests)
        )
        try:
            known = scanner.known_digest(path, disk.signature(status))
            digest = known or ("" if is_outside and is_large else scanner.digest(path, status))
        except OSError:
            return None, is_certain
        return DataFile(status.st_size, digest, 0o755 if status.st_mode & 0o100 else 0o644), is_certain

    def _folders_written_in(self) -> Tree:
        """A task may count on an ignored folder, such as one for its logs."""
        written = self._reads.written
        folders = {path.rpartition("/")[0] for path in written} - written
        return {f: FOLDER for f in folders if self._counts(f"{f}/.") and os.path.isdir(f"{self._root}/{f}")}


def _masked(files: dict[str, Captured]) -> list[str]:
    return sorted(path for path, file in files.items() if file.entry and file.is_masked)
