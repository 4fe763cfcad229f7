"""Gives a task its own copy of a file that its work folder only links to, just before it changes the file."""

import os
import stat

# The target of a symbolic link starts with this if the link stands for a copy.
STANDS_FOR_COPY = "/./"


def separate(path: bytes, folders: tuple[bytes, ...], began: int, *, keep_content: bool) -> None:
    """Only files in `folders` are copied. One that was written after `began` is the task's own."""
    try:
        folder, name = os.path.split(path)
        for _ in range(40):
            path = os.path.join(os.path.realpath(folder), name)
            if not os.path.islink(path) or (target := os.readlink(path)).startswith(STANDS_FOR_COPY.encode()):
                break
            folder, name = os.path.split(os.path.join(os.path.dirname(path), target))
        status = os.stat(path)
    except OSError:
        return
    is_shared = os.path.islink(path) or (status.st_nlink > 1 and status.st_mtime_ns < began)
    if is_shared and stat.S_ISREG(status.st_mode) and path.startswith(folders):
        import shutil

        partial = os.path.join(os.path.dirname(path), b".trimtab-partial-" + os.urandom(8).hex().encode())
        try:
            shutil.copyfile(path if keep_content else os.devnull, partial)
            shutil.copystat(path, partial)
            os.replace(partial, path)
        finally:
            if os.path.exists(partial):
                os.unlink(partial)
