"""Stores each rank's part of a checkpoint, and joins the parts of one save for the next launch."""

import json
import os
import re
import time
from collections.abc import Callable, Mapping

import msgspec
from msgspec import Struct, structs

from trimtab.workflow.core.records import Artifact
from trimtab.workflow.runner.checkpoint import CheckpointMetadata
from trimtab.workflow.runner.group import merging, save_times
from trimtab.workflow.runner.group.exchange import Exchange
from trimtab.workflow.runner.group.save_times import SaveClock, SaveTime
from trimtab.workflow.runner.saves import Version, version_of
from trimtab.workflow.spec.values import BadValue
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.backends.backend import unmetered
from trimtab.workflow.store.tree import FOLDER, Damaged, Tree, TreeEntry, join

PART = "part-"
# A rank leaves this if it may have ended in the middle of a save.
CUT_SHORT = "cut-short-"
_POLL = 0.05


class GroupCheckpoint(Struct):
    """The whole folder of checkpoints, which every rank of a launch starts with."""

    files: Artifact
    # The ranks that write to it.
    writers: list[int]


class RankPart(Struct):
    rank: int
    # The name and the text of what the rank had read by then.
    metadata: tuple[str, str]
    # None for a rank that had written nothing at the time `seen`.
    save: SaveTime | None
    files: Artifact | None
    seen: float


class PartWriter:
    def __init__(self, exchange: Exchange, rank: int, metadata: str, places: Mapping[str, str]) -> None:
        """`metadata` and `places` are as `Checkpoint` has them."""
        self._exchange, self._rank, self._metadata, self._places = exchange, rank, metadata, places
        self._clock, self._next_poll = SaveClock(time.time(), self._versions()), 0.0

    def _versions(self) -> dict[str, Version]:
        places = self._places.values()
        return {
            join(top, below): version_of(status) for top in places for below, status in disk.files_in(top)
        }

    def poll(self, *, now: bool = False) -> None:
        if now or time.monotonic() >= self._next_poll:
            began, spent = time.monotonic(), time.thread_time()
            self._clock.update(time.time(), self._versions())
            # By CPU time, since a busy machine must not make the saves' times less exact.
            self._next_poll = began + max(_POLL * 0.9, 50 * (time.thread_time() - spent))

    @property
    def has_saved(self) -> bool:
        return bool(self._clock.saves)

    def put_files(self, tree: Tree, folder: str, seen: float) -> None:
        """`folder` holds the checkpoints as they were at the time `seen`."""
        if save := self._clock.save_at(seen):
            files = self._exchange.store.save(folder, "", tree, unmetered)
            self._put(f"{save.began * 1e6:.0f}", folder, save, files, seen)

    def put_silence(self, seen: float) -> None:
        if not self.has_saved:
            self._put("none", os.path.dirname(self._metadata), None, None, seen)

    def _put(
        self, label: str, folder: str, save: SaveTime | None, files: Artifact | None, seen: float
    ) -> None:
        name = os.path.basename(self._metadata)
        text = b"".join(disk.read_chunks(f"{folder}/{name}")) if os.path.exists(f"{folder}/{name}") else b""
        part = RankPart(self._rank, (name, text.decode(errors="replace")), save, files, seen)
        self._exchange.put(f"{PART}{self._rank}-{label}", part)


def join_parts(
    launch: Exchange, nodes: int, base: GroupCheckpoint | None, notify: Callable[[str], None]
) -> GroupCheckpoint | None:
    """The newest whole checkpoint that the launch has left. It had started from `base`."""
    parts, store = launch.all(PART, RankPart), launch.store
    if any(part.rank not in range(nodes) or (part.save and not part.files) for part in parts):
        notify("warning: its last checkpoint is not used: its record in the store is damaged")
        return base
    by_save = {(part.rank, part.save): part for part in parts}
    saves: dict[int, list[SaveTime]] = {}
    for rank, save in by_save:
        if save:
            saves.setdefault(rank, []).append(save)
    silent_until = {part.rank: part.seen for part in parts if not part.save}
    whole = save_times.newest_whole(saves, silent_until, nodes, base.writers if base else ()) or {}
    newest = {rank: max(own, key=lambda save: save.began) for rank, own in saves.items()}
    if whole != newest or launch.names(CUT_SHORT):
        then = "an earlier one is used" if whole or base else "it starts with no checkpoint"
        notify(f"its last save is not known to be complete on every rank, so {then}")
    if not whole:
        return base
    chosen = [by_save[rank, whole.get(rank)] for rank in range(nodes)]
    name = chosen[0].metadata[0]
    try:
        trees = {p.rank: _without(store.tree_of(p.files), name) for p in chosen if p.files}
        merged = {"": FOLDER} | merging.trees(
            "", trees, _without(store.tree_of(base.files), name) if base else {}
        )
    except (BadValue, Damaged) as error:
        notify(f"warning: its last checkpoint is not used: {re.sub(r'[0-9a-f]{32}/', '', str(error))}")
        return base
    if metadata := _joined_metadata([part.metadata[1] for part in chosen]):
        merged[name] = TreeEntry("file", 0o644, len(metadata), store.save_bytes(metadata))
    return GroupCheckpoint(store.save("", "", merged, unmetered), sorted(whole))


def _without(tree: Tree, name: str) -> Tree:
    return {path: entry for path, entry in tree.items() if path != name}


def _joined_metadata(texts: list[str]) -> bytes | None:
    try:
        each = [msgspec.convert(json.loads(text), CheckpointMetadata) for text in texts]
    except (ValueError, msgspec.ValidationError):
        return None
    reads, clash = merging.records([metadata.reads for metadata in each])
    programs = sorted({program for metadata in each for program in metadata.programs})
    mixed = next(filter(None, (metadata.mixed for metadata in each)), clash)
    joined = structs.replace(each[0], reads=reads, programs=programs, mixed=mixed)
    return json.dumps(joined, default=structs.asdict).encode()
