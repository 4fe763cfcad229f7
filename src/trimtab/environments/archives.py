"""Packs a virtual environment as a zip archive for each package, and unpacks it on another machine.

The same package gives the same bytes, so environments that share a package share its archive.
"""

import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from trimtab.errors import UserError

# Below the environment: an interpreter that was shipped with it.
INTERPRETER = "python"
# In a file's text this stands for the project's folder. It is that file's zip comment too.
_FOLDER = b"@TRIMTAB_FOLDER@"
# uv's notes on where a package came from. They differ between machines, and a URL may hold a password.
_INSTALLER_NOTES = ("direct_url.json", "uv_cache.json", "uv_build.json", "REQUESTED")
_NO_PIP = 'This environment has no pip. List the packages under "python" in the workflow.'


def packages_in(site: Path) -> Iterator[tuple[str, list[Path]]]:
    """Each package's name and files. It removes uv's notes, so that the files are the same everywhere."""
    from importlib.metadata import PathDistribution

    for folder in sorted(site.glob("*.dist-info")):
        for name in _INSTALLER_NOTES:
            (folder / name).unlink(missing_ok=True)
        listed = sorted(str(path) for path in PathDistribution(folder).files or () if (site / path).exists())
        # Its digests would be of text that holds this machine's paths.
        (folder / "RECORD").unlink()
        (folder / "RECORD").write_text("".join(f'"{path}",,\n' for path in listed), "utf-8")
        files = [Path(os.path.normpath(site / path)) for path in listed]
        tag = site.parent.name.replace("python", "cpython-").replace(".", "")
        compiled = (f.parent / f"__pycache__/{f.stem}.{tag}.pyc" for f in files if f.suffix == ".py")
        yield folder.stem, [*files, *filter(Path.exists, compiled)]


def pack(archive: Path, root: Path, files: list[Path], folder: Path | None = None) -> None:
    """`folder` is the project's, which an editable install names."""
    with zipfile.ZipFile(archive, "w") as packed:
        for file in sorted(set(files)):
            entry = zipfile.ZipInfo(file.relative_to(root).as_posix())
            entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, file.stat().st_size
            entry.external_attr = (0o755 if file.stat().st_mode & 0o100 else 0o644) << 16
            if folder and file.suffix in (".pth", ".py"):
                text = file.read_bytes().replace(os.fsencode(folder), _FOLDER)
                entry.comment = _FOLDER * (_FOLDER in text)
                packed.writestr(entry, text)
            else:
                with file.open("rb") as source, packed.open(entry, "w") as target:
                    shutil.copyfileobj(source, target, 2**20)


def unpack(archive: Path, root: Path, folder: str) -> None:
    """Several archives may be unpacked at once. `folder` is the project's."""
    try:
        with zipfile.ZipFile(archive) as packed:
            for entry in packed.infolist():
                if not {"", ".", ".."}.isdisjoint(entry.filename.split("/")):
                    raise zipfile.BadZipFile(f"{entry.filename!r} would land outside its folder")
                _write(packed, entry, f"{root}/{entry.filename}", folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise UserError(f"an archive of its Python environment is damaged: {error}") from None
    except OSError as error:
        place = error.filename or root
        raise UserError(f"its Python environment cannot be unpacked: {place}: {error.strerror}") from None


def _write(packed: zipfile.ZipFile, entry: zipfile.ZipInfo, path: str, folder: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, entry.external_attr >> 16 & 0o755)
    with open(descriptor, "wb") as target, packed.open(entry) as source:
        if entry.comment == _FOLDER:
            target.write(source.read().replace(_FOLDER, os.fsencode(folder)))
        else:
            shutil.copyfileobj(source, target, 2**20)


def link_python(root: Path, version: str, python: str) -> None:
    """Makes the folder a virtual environment of that interpreter."""
    (root / "bin").mkdir(parents=True, exist_ok=True)
    for name in ("python", "python3", f"python{version}"):
        (root / "bin" / name).unlink(missing_ok=True)
        (root / "bin" / name).symlink_to(python)
    settings = f"home = {os.path.dirname(python)}\ninclude-system-site-packages = false\n"
    (root / "pyvenv.cfg").write_bytes(os.fsencode(settings))


def refuse_pip(root: Path) -> None:
    """Otherwise a task's `pip install` would find another environment's pip, and change that one."""
    for program in (root / "bin/pip", root / "bin/pip3"):
        if not program.exists():
            program.write_text(f"#!/bin/sh\necho '{_NO_PIP}' >&2\nexit 1\n")
            program.chmod(0o755)


def activated(root: Path, search_path: str) -> dict[str, str]:
    """The variables that a virtual environment's `activate` script sets."""
    return {"VIRTUAL_ENV": str(root), "PATH": f"{root}/bin:{search_path}"}
