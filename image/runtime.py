"""Gathers /opt/trimtab, the part of the image that each pod copies. `build` runs it with the image's Python.

Every pod pays for each file, so pure Python goes into one archive of bytecode.
"""

import os
import re
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from importlib.util import cache_from_source
from pathlib import Path

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
PACKAGES: tuple[str, ...] = (
    "cronsim",
    "msgspec",
    "obstore",
    "pathspec",
    "psutil",
    "trimtab",
    "typing_extensions",
    "yaml",
)
PACKAGES += ("requests", "certifi", "charset_normalizer", "idna", "urllib3")
HOOK = "trimtab/workflow/runner/observe/python_hook.py"
# Patterns for the dotted names of what no runner imports.
UNUSED = re.compile(
    r"""(
        trimtab\.(cli|kube|operator|testing) | \w+\.tests | charset_normalizer\.\w+\.cpython-.*
      | _?(bz2|curses|curses_panel|dbm|lzma|sqlite3|multiprocessing|crypt|lsprof) | _uuid
      | _test\w* | _ctypes_test | _xx\w+ | xx\w+ | _codecs_\w+ | _multibytecodec | audioop | nis | ossaudiodev
      | readline | _pydecimal | _pyio | _pyrepl | config-.* | sitecustomize
      | distutils | doctest | ensurepip | idlelib | lib2to3 | pdb | pydoc | pydoc_data | test | tkinter
      | turtle | unittest | venv | wsgiref | xml | xmlrpc | imaplib | mailbox | pickletools
    )(\.|$)""",
    re.VERBOSE,
)


def modules(folder: Path, pattern: str, only: tuple[str, ...] = ()) -> Iterator[Path]:
    for path in sorted(folder.rglob(pattern)):
        name = ".".join(path.relative_to(folder).parts)
        if not UNUSED.match(name) and (not only or name.partition(".")[0] in only):
            yield path


def link(source: Path, target: Path) -> None:
    """A hard link, so that the image holds the file once."""
    target.parent.mkdir(parents=True, exist_ok=True)
    os.link(source.resolve(), target)


def add_standard_library(root: Path, runtime: Path) -> None:
    library = root / "usr/lib" / PYTHON
    with zipfile.ZipFile(runtime / "lib/python.zip", "w", strict_timestamps=False) as archive:
        for source in modules(library, "*.py"):
            archive.write(cache_from_source(source), f"{source.relative_to(library)}c")
    for extension in modules(library / "lib-dynload", "*.so"):
        link(extension, runtime / "lib/python" / extension.name)


def add_packages(root: Path, runtime: Path) -> None:
    """A package with compiled code cannot be imported from an archive."""
    installed = root / "usr/local/lib" / PYTHON / "dist-packages"
    extensions = list(modules(installed, "*.so", PACKAGES))
    # requests wants certifi's bundle as a real file, even though it is given another.
    compiled = {"certifi", *(path.relative_to(installed).parts[0] for path in extensions)}
    link(installed / "certifi/cacert.pem", runtime / "lib/python/certifi/cacert.pem")
    with zipfile.ZipFile(runtime / "lib/python.zip", "a", strict_timestamps=False) as archive:
        for source in modules(installed, "*.py", PACKAGES):
            name = source.relative_to(installed)
            if name.parts[0] in compiled:
                link(Path(cache_from_source(source)), runtime / "lib/python" / f"{name}c")
            else:
                archive.write(cache_from_source(source), f"{name}c")
        # Tasks' own Pythons run this one, so it travels as source too.
        archive.write(installed / HOOK, HOOK)
    # A wheel keeps the libraries that it brings in NAME.libs.
    for path in [*extensions, *(file for name in compiled for file in installed.glob(f"{name}.libs/*"))]:
        link(path, runtime / "lib/python" / path.relative_to(installed))


def add_shared_libraries(root: Path, runtime: Path) -> None:
    (loader,) = (path for path in root.glob("usr/lib/*/ld-linux*.so.*") if not path.is_symlink())
    link(loader, runtime / "lib/ld.so")
    needed = {"libgcc_s.so.1"}  # The C library loads it by name when a thread exits.
    for program in [runtime / "libexec/python", *runtime.glob("lib/python/**/*.so")]:
        command = [loader, "--library-path", loader.parent, "--list", program]
        listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        for name, path in re.findall(r"^\s*([^/\s]+) => (.+) \(0x", listed, re.MULTILINE):
            if not Path(path).is_relative_to(runtime):
                needed.add(name)
    for name in needed:
        link(loader.parent / name, runtime / "lib" / name)


def ignore_name_service_modules(program: Path) -> None:
    """glibc loads the modules that /etc/nsswitch.conf lists, and aborts on those of an older glibc.

    No setting turns that off, and bash looks its user up before it runs a line. With no such file, glibc
    uses what is built in: /etc/passwd, /etc/hosts and DNS.
    """
    path, content = b"/etc/nsswitch.conf\0", program.read_bytes()
    if content.count(path) != 1:
        sys.exit(f"{program} does not name /etc/nsswitch.conf exactly once.")
    program.unlink()  # The rest of the image keeps the original.
    program.write_bytes(content.replace(path, b"/not/nsswitch.conf\0"))
    program.chmod(0o755)


def main(root: Path) -> None:
    runtime = root / "opt/trimtab"
    (runtime / "lib").mkdir(parents=True)
    link(root / "usr/bin/bash-static", runtime / "bin/bash")
    link(root / "etc/ssl/certs/ca-certificates.crt", runtime / "ca-certificates.crt")
    # Outside bin/, which tasks may have on their PATH: it starts only through our loader.
    link(root / "usr/bin" / PYTHON, runtime / "libexec/python")
    # With this file Python searches nowhere else, wherever the folder is moved.
    (runtime / "libexec/python._pth").write_text("../lib/python.zip\n../lib/python\n")
    add_standard_library(root, runtime)
    add_packages(root, runtime)
    add_shared_libraries(root, runtime)
    for program in ("bin/bash", "lib/libc.so.6"):
        ignore_name_service_modules(runtime / program)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
