"""A run's own work folder: made at each launch, and cut down at the end to what the run wrote."""

import contextlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from trimtab.errors import UserError
from trimtab.workflow.local.folder_copy import FolderCopier
from trimtab.workflow.local.history import RunFolder
from trimtab.workflow.local.shared_outputs import SharedOutputs
from trimtab.workflow.local.state import StateFolder
from trimtab.workflow.runner.cache.key import listed
from trimtab.workflow.runner.cache.work_folder import Placed, WorkFolder
from trimtab.workflow.spec import paths
from trimtab.workflow.store import hard_links
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.output_cleaner import UNFINISHED, free_name

_MANY_FILES = 50_000


class OwnFolder:
    def __init__(self, state: StateFolder, run: RunFolder, notify: Callable[[str], None]) -> None:
        self._state, self._notify, self._project = state, notify, str(state.root)
        self._run = Path(os.path.realpath(run.path))
        self._mirror = f"{self._run}/work"
        self.root = Path(self._mirror + self._project)
        # A short name for `root`.
        self.outputs = run.path / "outputs"
        # The run's scratch space, and the ledgers that describe this folder.
        self.state = StateFolder(self.root, self._run)
        # What was copied. It is empty while the copy is being made.
        self._list = self._run / "copied.json"
        self._links = hard_links.in_folder(state.ledgers)
        self._placed: dict[str, Placed] = {}
        self._signatures: dict[str, tuple[str, str]] = {}
        self._top = self._project
        self._separating = threading.Lock()

    def make(self, left_out: Collection[str], linked: Collection[str], written_in: Collection[str]) -> None:
        """The arguments are paths in the folder, as `FolderCopier.copy` takes them."""
        self.tidy(())
        self._list.write_bytes(b"")
        with self._links.changing() as relinking:
            copier = FolderCopier(self._project, self._mirror, relinking, self._set_aside)
            copier.copy(*({f"{self._project}/{p}" for p in each} for each in (left_out, linked, written_in)))
        self._placed, self._signatures, self._top = copier.placed, copier.signatures, copier.top
        self._save_list()
        disk.remove(self.outputs)
        self.outputs.symlink_to(self.root.relative_to(self._run))
        if len(self._placed) > _MANY_FILES:
            self._notify(
                f"warning: its work folder took {len(self._placed):,} files. "
                'Runs start sooner if a large data set is one of the "volumes".'
            )

    def _save_list(self) -> None:
        # The standard library's JSON, unlike msgspec, keeps names that are not UTF-8.
        disk.write_whole(str(self._list), [json.dumps([self._project, self._top, self._placed]).encode()])

    def _set_aside(self, path: str) -> None:
        target = free_name(f"{self._run}/{UNFINISHED}", path.removeprefix(self._top).lstrip("/"))
        disk.move(self._mirror + path, target)
        self._notify(
            f"{self._name(path)} has changed. The run's version is kept in {os.path.relpath(target)}"
        )

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._project)

    def drop(self, outputs: Collection[str]) -> None:
        """Removes what was copied from these paths in the folder."""
        if prefixes := tuple(f"{self._project}/{path}/" for path in outputs):
            self._remove({p: placed for p, placed in self._placed.items() if f"{p}/".startswith(prefixes)})

    def view(self, digests: Ledger, is_output: Callable[[str], bool]) -> WorkFolder:
        return WorkFolder(
            mirror=self._mirror,
            project_root=self._project,
            top=self._top,
            placed=self._placed,
            is_output=is_output,
            share=SharedOutputs(self._state.shared, self._links, digests).share,
            separate_all=self._separate_all,
        )

    def digests(self, folders: Ledger) -> Ledger:
        inside = f"{self._project}/"
        signatures = {path.removeprefix(inside): pair for path, pair in self._signatures.items()}
        shared = {path.removeprefix(inside) for path, each in self._placed.items() if each.kind == "shared"}
        return _CopyDigests(folders, signatures, shared, self._mirror)

    def _separate_all(self) -> None:
        with self._separating:
            shared = {p: e for p, e in self._placed.items() if e.kind == "shared" and "/.git/" not in p}
            if shared := {path: each for path, each in shared.items() if self._is_untouched(path, each)}:
                self._notify(
                    f"A task's writes cannot be observed, so {listed(list(map(self._name, shared)))} must be "
                    'copied. One of the "volumes" is never copied.'
                )
            for path, placed in shared.items():
                twin, partial = self._mirror + path, f"{self.state.scratch}/{disk.PARTIAL}"
                shutil.copy2(twin, partial)
                if ((now := os.stat(twin)).st_size, now.st_mtime_ns) != (placed.size, placed.mtime):
                    raise UserError(f"{self._name(path)} changed after the run was launched. Start it again")
                with self._links.changing() as relinking, relinking(twin):
                    os.replace(partial, twin)
                self._placed[path] = placed._replace(kind="copy", inode=os.lstat(twin).st_ino)
            if shared:
                self._save_list()

    def tidy(self, outputs: Collection[str]) -> None:
        """Removes all that was copied and is still as it was, apart from the run's `outputs`."""
        try:
            began, text = self._list.stat().st_ctime_ns, self._list.read_bytes()
            project, top, rows = json.loads(text) if text else (self._project, self._project, None)
            placed = {path: Placed(*row) for path, row in (rows or {}).items()}
        except (FileNotFoundError, ValueError, TypeError, AttributeError):
            return
        if rows is None:
            # The copy was cut short, so no task has run since `began`.
            for below, status in disk.files_in(self._mirror):
                if status.st_ctime_ns >= began:
                    disk.remove(f"{self._mirror}/{below}")
        git = f"{top}/.git"
        kept = [f"{project}/{path}/" for path in outputs]
        kept += [f"{git}/"] if self._is_changed_repository(git, placed) else []
        prefixes = tuple(kept)
        self._remove({path: each for path, each in placed.items() if not f"{path}/".startswith(prefixes)})
        if f"{git}/" not in kept and git in placed:
            disk.remove(self._mirror + git)
        if project != self._project:
            # The user has moved the workflow's folder since the run's last pass.
            disk.move(self._mirror + project, moved := f"{self._run}/moved")
            disk.merge(moved, str(self.root))
        self.root.mkdir(parents=True, exist_ok=True)
        self._list.unlink()

    def _is_changed_repository(self, git: str, placed: Mapping[str, Placed]) -> bool:
        # Commands that only read refresh the index, and the copy has added to the list of excluded files.
        names = (name for name, _ in disk.files_in(self._mirror + git))
        found = (f"{git}/{name}" for name in names if name not in ("", "index", "info/exclude"))
        return any(path not in placed or not self._is_untouched(path, placed[path]) for path in found)

    def _is_untouched(self, path: str, placed: Placed) -> bool:
        try:
            now = os.lstat(self._mirror + path)
        except OSError:
            return False
        if placed.kind == "copy":
            return (now.st_size, now.st_mtime_ns, now.st_ino) == placed[1:]
        # An inode's number is given out again, so a new file may have the number of a link that is gone.
        is_link = os.path.islink(self._mirror + path)
        is_same = now.st_nlink > 1 or (now.st_size, now.st_mtime_ns) == placed[1:3]
        return now.st_ino == placed.inode and (is_link or (placed.kind == "shared" and is_same))

    def _remove(self, placed: Mapping[str, Placed]) -> None:
        with self._links.changing() as relinking:
            for path, each in reversed(list(placed.items())):
                twin = self._mirror + path
                with contextlib.suppress(OSError):
                    if each.kind == "folder":
                        disk.remove(f"{twin}/__pycache__")
                        os.rmdir(twin)
                    elif self._is_untouched(path, each):
                        is_hard_link = each.kind == "shared" and not os.path.islink(twin)
                        with relinking(twin) if is_hard_link else contextlib.nullcontext():
                            os.unlink(twin)

    def finish(self, outputs: Callable[[], Collection[str]]) -> None:
        # What is left over only takes room.
        with contextlib.suppress(OSError):
            self.tidy(outputs())
            self._report_writes()

    def _report_writes(self) -> None:
        """Those outside the folder and to git were probably meant for the user's own."""
        written = [".git"] if (self.root / ".git").exists() else []
        for folder in paths.with_parents(self._project):
            beside = set(os.listdir(self._mirror + os.path.dirname(folder))) - {os.path.basename(folder)}
            found = (os.path.join(os.path.dirname(folder), name) for name in sorted(beside))
            written += [self._name(path) for path in found if disk.has_content(self._mirror + path)]
        if written:
            self._notify(
                f"warning: the run wrote to {listed(written)} in its own copy, and not in yours. "
                f"It is kept in {os.path.relpath(self.outputs)}/{written[0]}"
            )


class _CopyDigests(Ledger):
    """The digests of a work folder's files. Those that hold for the originals too are saved for them."""

    def __init__(
        self, folders: Ledger, signatures: Mapping[str, tuple[str, str]], shared: Collection[str], mirror: str
    ) -> None:
        super().__init__()
        self._folders, self._signatures, self._shared, self._mirror = folders, signatures, shared, mirror
        self.path, self.items = folders.path, dict(folders.items)
        for name, (copy, original) in signatures.items():
            match self.items.get(name):
                case [signature, digest] if signature == original:
                    self.items[name] = [copy, digest]

    def set(self, name: str, value: Any, *, commit: bool = True) -> None:
        self.set_soon(name, value)
        if commit:
            self.flush()

    def set_soon(self, name: str, value: list[str]) -> None:
        self.items[name] = value
        copy, original = self._signatures.get(name, ("", ""))
        if value[0] == copy:
            self._folders.set_soon(name, [original, value[1]])
        elif name in self._shared or (name.startswith("/") and not name.startswith(self._mirror)):
            self._folders.set_soon(name, value)

    def flush(self) -> None:
        self._folders.flush()
