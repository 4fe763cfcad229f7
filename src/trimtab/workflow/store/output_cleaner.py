"""Empties an output's path. It deletes what the store can restore, and moves everything else away."""

import contextlib
import itertools
import os
from collections.abc import Callable

from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.provenance import Provenance, Stored
from trimtab.workflow.store.store import Store
from trimtab.workflow.store.tree import Damaged, Tree, join, same_content

# The subfolder of a run's folder that receives the files of its failed attempts.
UNFINISHED = "unfinished"


class OutputCleaner:
    def __init__(
        self, root: str, store: Store, provenance: Provenance, replaced: str, notify: Callable[[str], None]
    ) -> None:
        self._root, self._store, self._provenance = root, store, provenance
        self._replaced, self._notify = replaced, notify

    def users_files(self, path: str, place: str, found: Tree, wanted: Tree) -> list[str]:
        return [join(path, below) for below in self._classify(path, place, found, wanted)[2]]

    def remove(self, path: str, place: str, found: Tree, wanted: Tree) -> None:
        """Removes each entry that is `found` at `place` and is not `wanted` there."""
        full = f"{self._root}/{place}"
        for below in sorted(found):
            if found[below].kind == "folder" and found[below].mode & 0o700 != 0o700:
                os.chmod(join(full, below), 0o700)
        restorable, failed, users = self._classify(path, place, found, wanted)
        if users:
            moved_to = _move(full, users, free_name(self._replaced, path))
            self._notify(f"{path} has content that no task made. It is kept in {moved_to}")
        if failed and (mark := self._provenance.unfinished(path)):
            if mark.checkpoint and not os.path.lexists(f"{mark.checkpoint}/{path}"):
                moved_to = _move(full, failed, f"{mark.checkpoint}/{path}")
                self._notify(f"{path} is a checkpoint of {mark.run}. It is kept in {moved_to}")
            else:
                folder = f"{self._provenance.folder_of(mark.run)}/{UNFINISHED}"
                moved_to = _move(full, failed, free_name(folder, path))
                self._notify(f"{path} was left by an attempt that did not finish. It is kept in {moved_to}")
        self._sync(restorable, found)
        for below in sorted(found, reverse=True):
            if not same_content(found[below], wanted.get(below)):
                self._delete(join(full, below), found[below].kind == "folder")
        self._provenance.note_cleared(path)

    def _delete(self, full: str, is_folder: bool) -> None:
        if not is_folder:
            return disk.remove(full)
        # Pipes and sockets have no content to lose. If a file appeared since the scan, rmdir fails.
        for entry in os.scandir(full):
            if not (entry.is_file() or entry.is_dir() or entry.is_symlink()):
                os.unlink(entry)
        return os.rmdir(full)

    def _classify(
        self, path: str, place: str, found: Tree, wanted: Tree
    ) -> tuple[dict[str, Stored], list[str], list[str]]:
        """Sorts the files to remove: restorable from the store, left by a failed attempt, or the user's."""
        rest = [b for b, e in found.items() if e.kind != "folder" and not same_content(e, wanted.get(b))]
        failed: list[str] = []
        if mark := self._provenance.unfinished(path):
            failed = [below for below in rest if mark.wrote(below, join(f"{self._root}/{place}", below))]
            rest = list(set(rest).difference(failed))
        restorable: dict[str, Stored] = {}
        foreign = set(self._provenance.foreign_files(path))
        for stored in self._provenance.stored(path) if rest else ():
            with contextlib.suppress(Damaged):
                tree = self._store.tree_of(stored.artifact)
                same = [b for b in rest if same_content(found[b], tree.get(b)) and b not in foreign]
                restorable |= dict.fromkeys(self._still_stored(same, found, stored), stored)
            if not (rest := [below for below in rest if below not in restorable]):
                break
        return restorable, failed, sorted(rest)

    def _still_stored(self, same: list[str], found: Tree, stored: Stored) -> list[str]:
        store = self._store
        # A manifest is written after its files and removed before them, so if it exists, they all do.
        if same and store.backend.remote and store.has(stored.artifact):
            return same
        return [b for b in same if found[b].kind == "link" or store.holds(found[b].content, found[b].size)]

    def _sync(self, restorable: dict[str, Stored], found: Tree) -> None:
        """Syncs the stored copy and its record before the deletion, so that a power cut cannot lose both."""
        store, sources = self._store, {(stored.run, stored.artifact) for stored in restorable.values()}
        folders = {folder for run, _ in sources if run and (folder := self._provenance.folder_of(run))}
        files = [f"{folder}/{name}" for folder in folders for name in ("run.json", "journal.jsonl")]
        if not store.backend.remote:
            files += [
                store.blob_name(found[below].content) for below in restorable if found[below].kind == "file"
            ]
            files += [store.manifest_name(made.digest) for _, made in sources if made.mode is None]
        disk.sync(files)


def _move(top: str, files: list[str], to: str) -> str:
    for below in files:
        disk.move(join(top, below), join(to, below))
    return os.path.relpath(to)


def free_name(folder: str, path: str) -> str:
    """`folder/path`, with a number on the folder if that is taken."""
    folders = (folder + (f".{n}" if n else "") for n in itertools.count())
    return next(f"{each}/{path}" for each in folders if _is_free(each, path))


def _is_free(folder: str, path: str) -> bool:
    try:
        os.lstat(f"{folder}/{path}")
    except (FileNotFoundError, NotADirectoryError) as error:
        return isinstance(error, FileNotFoundError)
    return False
