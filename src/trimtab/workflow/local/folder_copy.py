"""Copies the workflow's folder for one run, without copying the content of large files."""

import collections
import contextlib
import errno
import fcntl
import functools
import itertools
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Collection

from trimtab.workflow.runner.cache.dependencies import is_code
from trimtab.workflow.runner.cache.work_folder import Placed
from trimtab.workflow.runner.observe.copy_on_write import STANDS_FOR_COPY
from trimtab.workflow.spec import paths
from trimtab.workflow.store.backends import disk
from trimtab.workflow.store.hard_links import Relinking

LARGE = 2**22
# Editors change code and settings in place, so those are always copied. Data is, until this much has been.
_COPIED_BYTES, _BYTES_FOR_A_FILE = 2**26, 2**14
_SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".env", ".gin")
_SKIPPED = (paths.STATE_FOLDER, "__pycache__")
_KERNEL = ("/proc", "/sys", "/dev")
_KERNEL_FOLDERS = tuple(f"{path}/" for path in _KERNEL)
_MOST_BEHIND_LINK = 2000
_FICLONE = 0x40049409


class FolderCopier:
    """Every path here is the original's, and absolute."""

    def __init__(
        self, root: str, mirror: str, relinking: Relinking, set_aside: Callable[[str], None]
    ) -> None:
        """`set_aside` moves away a twin that an earlier pass of the run left, and that is out of date."""
        self._root, self._mirror, self._relinking, self._set_aside = root, mirror, relinking, set_aside
        self.top, self._tracked = _repository(root)
        self.placed: dict[str, Placed] = {}
        # The signatures of each copied file and of its original.
        self.signatures: dict[str, tuple[str, str]] = {}
        self._spent, self._can_clone = 0, True

    def copy(self, left_out: Collection[str], linked: Collection[str], written_in: Collection[str]) -> None:
        """A link among `written_in` becomes a folder, so that the run does not write through it."""
        # Breadth first, so that the files near the top get the allowance for copies.
        pending = collections.deque([""])
        while pending:
            folder = pending.popleft()
            os.makedirs(self._mirror + folder, exist_ok=True)
            self.placed[folder] = Placed("folder")
            is_whole = f"{folder}/".startswith((f"{self._root}/", f"{self.top}/.git/"))
            for name in self._names(folder):
                path = f"{folder}/{name}"
                if name in _SKIPPED or name.startswith(disk.PARTIAL) or path in left_out or path in _KERNEL:
                    continue
                # The user may delete a file at any moment.
                with contextlib.suppress(FileNotFoundError):
                    if f"{self._root}/".startswith(f"{path}/"):
                        pending.append(path)
                    elif path in linked:
                        self._link(path, path)
                    elif not (is_whole or self._is_tracked(folder, path)):
                        self._link(path, STANDS_FOR_COPY + path[1:] if os.path.isfile(path) else path)
                    elif self._place(path, follow=path in written_in or self._is_small_elsewhere(path)):
                        pending.append(path)
        self._mend_git()

    def _is_small_elsewhere(self, path: str) -> bool:
        """Whether it links to a small folder elsewhere, in which runs could get in each other's way."""
        if not (os.path.islink(path) and path.startswith(f"{self._root}/") and os.path.isdir(path)):
            return False
        real, folder = os.path.realpath(path), os.path.dirname(path)
        is_related = f"{real}/".startswith(f"{self.top}/") or f"{self.top}/".startswith(
            f"{real.rstrip('/')}/"
        )
        if is_related or os.path.realpath(folder) != folder or f"{real}/".startswith(_KERNEL_FOLDERS):
            return False
        names = (name for _, folders, files in os.walk(real) for name in (*folders, *files))
        return next(itertools.islice(names, _MOST_BEHIND_LINK, None), None) is None

    def _is_tracked(self, folder: str, path: str) -> bool:
        return path in self._tracked or (folder in self._tracked and path.endswith(".py"))

    def _names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder or "/")
        except (FileNotFoundError, PermissionError):
            # Above the workflow's folder, the way down is still known.
            is_above = self._root.startswith(f"{folder}/")
            return [self._root[len(folder) + 1 :].partition("/")[0]] if is_above else []

    def _place(self, path: str, follow: bool) -> bool:
        """Returns whether it is a folder whose content is to be copied."""
        status = os.stat(path) if follow else os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            self._link(path, self._target_of(path))
        elif not os.access(path, os.R_OK):
            self._link(path, path)
        elif stat.S_ISDIR(status.st_mode) and not _is_environment(path):
            return os.path.isdir(self._mirror + path) or self._is_free(path, status)
        elif not stat.S_ISREG(status.st_mode):
            self._link(path, path)
        elif not ("/.git/" in path and path.endswith(".lock")) and self._is_free(path, status):
            self._file(path, status)
        return False

    def _target_of(self, link: str) -> str:
        target, real, folder = os.readlink(link), os.path.realpath(link), os.path.dirname(link)
        if not target.startswith("/") and os.path.realpath(folder) == folder:
            return target
        return self._mirror + real if f"{real}/".startswith(f"{self.top}/") else os.path.join(folder, target)

    def _is_free(self, path: str, status: os.stat_result) -> bool:
        """What a task wrote before a resume stays, unless the user has changed the original since."""
        with contextlib.suppress(FileNotFoundError):
            if os.lstat(self._mirror + path).st_mtime_ns >= status.st_mtime_ns:
                return False
            self._set_aside(path)
        return True

    def _link(self, path: str, target: str) -> None:
        with contextlib.suppress(FileExistsError):
            os.symlink(target, twin := self._mirror + path)
            self.placed[path] = Placed("link", inode=os.lstat(twin).st_ino)

    def _file(self, path: str, status: os.stat_result) -> None:
        twin, is_settled = self._mirror + path, not disk.unsettled(status)
        if self._is_worth_copying(path, status.st_size):
            shutil.copy2(path, twin)
        elif not self._clone(path, twin):
            try:
                with self._relinking(path):
                    os.link(os.path.realpath(path), twin)
            except OSError:
                # It is on another disk, or belongs to another user.
                os.symlink(STANDS_FOR_COPY + path[1:], twin)
            self.placed[path] = Placed("shared", status.st_size, status.st_mtime_ns, os.lstat(twin).st_ino)
            return
        made = os.lstat(twin)
        self.placed[path] = Placed("copy", made.st_size, made.st_mtime_ns, made.st_ino)
        if is_settled:
            self.signatures[path] = (disk.signature(made), disk.signature(status))

    def _is_worth_copying(self, path: str, size: int) -> bool:
        if "/.git/" in path:
            # git never changes an object in place.
            return "/objects/" not in path.partition("/.git/")[2].join("//")
        if size > LARGE or is_code(path) or path.endswith(_SETTINGS):
            return size <= LARGE
        self._spent += max(size, _BYTES_FOR_A_FILE)
        return self._spent <= _COPIED_BYTES

    def _clone(self, path: str, twin: str) -> bool:
        """Makes a copy that takes no room, on a disk that can."""
        if self._can_clone:
            try:
                _clone_file(path, twin)
                shutil.copystat(path, twin)
                return True
            except OSError as error:
                self._can_clone = error.errno in (errno.EXDEV, errno.ENOENT)
                disk.remove(twin)
        return False

    def _mend_git(self) -> None:
        git = f"{self.top}/.git"
        if (placed := self.placed.get(git)) and placed.kind == "copy":
            self._detach_worktree(git)
        elif placed and placed.kind == "folder":
            # A pattern such as ".venv/" does not match the link that stands for that folder.
            links = (path for path, each in self.placed.items() if each.kind == "link")
            inside = (p for p in links if p.startswith(f"{self.top}/") and not os.path.islink(p))
            lines = "".join(f"\n{path[len(self.top) :]}" for path in inside if os.path.isdir(path))
            with (
                contextlib.suppress(FileNotFoundError),
                open(f"{self._mirror}{git}/info/exclude", "ab") as file,
            ):
                file.write(os.fsencode(lines))

    def _detach_worktree(self, git: str) -> None:
        """Here .git is a file that names the user's HEAD and index. The copy gets its own."""
        asked = _git(self.top, "rev-parse", "--git-dir", "--git-common-dir", "HEAD").splitlines()
        if len(asked) == 3:
            own, common, commit = os.path.join(self.top, asked[0]), os.path.join(self.top, asked[1]), asked[2]
            os.unlink(twin := self._mirror + git)
            disk.write_whole(f"{twin}/HEAD", [commit.encode(), b"\n"])
            disk.write_whole(f"{twin}/commondir", [os.fsencode(common), b"\n"])
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(f"{own}/index", twin)
            self.placed[git] = Placed("folder")
            for name, made in disk.files_in(twin):
                self.placed[f"{git}/{name}"] = Placed("copy", made.st_size, made.st_mtime_ns, made.st_ino)


def _is_environment(folder: str) -> bool:
    marks = (f"{folder}/pyvenv.cfg", f"{folder}/conda-meta")
    return folder.endswith("/node_modules") or any(map(os.path.exists, marks))


def _repository(root: str) -> tuple[str, set[str]]:
    """The top of the folder's git repository, and above the folder, its tracked files with their folders."""
    top = next((path for path in paths.with_parents(root) if os.path.exists(f"{path}/.git")), root)
    names = filter(None, _git(top, "ls-files", "-z").split("\0")) if top != root else ()
    tracked = {f"{top}/{path}" for name in names for path in paths.with_parents(name)}
    return (top, {*tracked, top, f"{top}/.git"}) if tracked else (root, set())


def _git(folder: str, *words: str) -> str:
    try:
        return os.fsdecode(
            subprocess.run(["git", *words], cwd=folder, capture_output=True, check=True).stdout
        )
    except (OSError, subprocess.CalledProcessError):
        return ""


def _clone_file(source: str, target: str) -> None:
    if sys.platform == "darwin":
        import ctypes

        clone = getattr(_libc(), "clonefile", None)
        if not clone or clone(os.fsencode(source), os.fsencode(target), 0):
            raise OSError(ctypes.get_errno(), "cannot clone")
    else:
        with open(source, "rb") as original, open(target, "xb") as copy:
            fcntl.ioctl(copy, _FICLONE, original.fileno())


@functools.cache
def _libc() -> object:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)
