"""Reads small files for a run's record, without their secrets, and puts them in the store."""

import hashlib
import os
import posixpath
import stat
from collections.abc import Collection
from typing import NamedTuple

from trimtab.workflow.core.records import Artifact
from trimtab.workflow.lineage.reads import Version, version_of
from trimtab.workflow.lineage.screening import SecretScreen
from trimtab.workflow.spec import paths
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.ledger import Ledger
from trimtab.workflow.store.store import Store, blob_paths, each_file, manifest_path
from trimtab.workflow.store.tree import FOLDER, Damaged, Tree, TreeEntry, describe


class Captured(NamedTuple):
    version: Version
    # None if the file is left out as a secret.
    entry: TreeEntry | None
    is_masked: bool
    # None if the file was not read, because the ledger knows it.
    content: bytes | None = None


class Capturer:
    def __init__(self, root: str, store: Store, memos: Ledger, screen: SecretScreen, salt: str) -> None:
        """`salt` changes with the secrets, so that a file is screened again for a new one."""
        self._root, self._store, self._memos, self._screen, self._salt = root, store, memos, screen, salt

    def known_paths(self) -> list[str]:
        return [name[5:] for name in self._memos.items if name.startswith("file ")]

    def forget_all_but(self, kept: Collection[str]) -> None:
        self._memos.delete([f"file {path}" for path in self.known_paths() if path not in kept])

    def capture(self, path: str, largest: int, *, anew: bool = False) -> Captured | None:
        """None for a file that is missing, unreadable, not a regular one, or larger than `largest`."""
        full = f"{self._root}/{path}"
        try:
            status = os.stat(full)
            if not stat.S_ISREG(status.st_mode) or status.st_size > largest:
                return None
            # Of the mode only the exec bit counts, since the rest differs between checkouts.
            mode, signature = 0o755 if status.st_mode & 0o100 else 0o644, disk.signature(status) + self._salt
            match self._memos.items.get(f"file {path}"):
                case [known, int(size), str(digest), bool(is_masked)] if known == signature and not anew:
                    entry = TreeEntry("file", mode, size, digest) if digest else None
                    return Captured(version_of(status), entry, is_masked)
            original = None if self._screen.is_secret_file(path, full) else b"".join(disk.read_chunks(full))
        except OSError:
            return None
        content = None if original is None else self._screen.content(path, original)
        size, digest = (0, "") if content is None else (len(content), hashlib.sha256(content).hexdigest())
        if not disk.unsettled(status):
            self._memos.set(f"file {path}", [signature, size, digest, content != original], commit=False)
        entry = TreeEntry("file", mode, size, digest) if digest else None
        return Captured(version_of(status), entry, content != original, content)

    def save(self, files: dict[str, Captured], others: Tree, folder: str) -> str:
        """Stores the files below `folder` in one manifest, and returns its digest.

        If one has changed since it was captured and must be read, `files` gets its new state.
        """
        store = self._store
        artifact, _ = describe(_tree(files, others, folder))
        last = str(self._memos.items.get("manifest") or artifact.digest)
        store.reuse(map(manifest_path, {artifact.digest, last}))
        if not store.has(artifact):
            self._save_contents(files, self._digests_in(last))
            artifact, manifest = describe(_tree(files, others, folder))
            assert manifest
            store.claim([manifest_path(artifact.digest)])
            store.backend.write(store.manifest_name(artifact.digest), len(manifest), [manifest])
        self._memos.set("manifest", artifact.digest, commit=False)
        return artifact.digest

    def _digests_in(self, manifest: str) -> set[str]:
        """A manifest's files are stored if it is, so the store need not be asked about each."""
        try:
            return {entry.content for entry in self._store.tree_of(Artifact(manifest, 0)).values()}
        except Damaged:
            return set()

    def _save_contents(self, files: dict[str, Captured], stored: set[str]) -> None:
        store = self._store

        def save_file(path: str, entry: TreeEntry) -> None:
            if store.holds(entry.content, entry.size):
                return
            if files[path].content is None:
                files[path] = self.capture(path, 2**30, anew=True) or files[path]._replace(entry=None)
            if (now := files[path].entry) and (content := files[path].content) is not None:
                store.claim(blob_paths({path: now}))
                store.backend.write(store.blob_name(now.content), now.size, [content])

        new = {
            path: file.entry
            for path, file in files.items()
            if file.entry and file.entry.content not in stored
        }
        store.claim(blob_paths(new))
        each_file(save_file, new.items(), store.backend.remote)


def _tree(files: dict[str, Captured], others: Tree, folder: str) -> Tree:
    tree = others | {path: file.entry for path, file in files.items() if file.entry}
    if folder:
        tree = {posixpath.normpath(f"{folder}/{path}"): entry for path, entry in tree.items()}
    # A link above a file becomes a folder.
    folders = {path.rpartition("/")[0] for path in tree}
    return tree | {parent: FOLDER for path in folders for parent in paths.with_parents(path)} | {"": FOLDER}
