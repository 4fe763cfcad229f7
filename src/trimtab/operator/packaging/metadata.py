"""What a chart or a bundle says of its operator, read from the project's own files."""

import base64
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from trimtab.errors import UserError
from trimtab.kube.documents import read_documents
from trimtab.kube.objects import Object
from trimtab.operator.api.resource import describe_invalid
from trimtab.operator.runtime.loading import split_app
from trimtab.text import decode

_ICONS = {"icon.svg": "image/svg+xml", "icon.png": "image/png"}
_VERSION = re.compile(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?(?:[-.]?(a|b|rc|alpha|beta|dev)[-.]?(\d+))?")


@dataclass(frozen=True)
class ProjectMetadata:
    version: str
    description: str = ""
    keywords: list[str] = field(default_factory=list)
    maintainers: list[dict[str, str]] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)


class _ProjectTable(BaseModel):
    version: str = "0.1.0"
    dynamic: list[str] = []
    description: str = ""
    keywords: list[str] = []
    authors: list[dict[str, str]] = []
    maintainers: list[dict[str, str]] = []
    urls: dict[str, str] = {}


def project_folder(app: str) -> Path:
    """The folder of APP's file, or for a module the current one."""
    source = Path(split_app(app)[0])
    return source.parent if source.is_file() else Path()


def read_metadata(folder: Path, version: str | None = None) -> ProjectMetadata:
    path = folder / "pyproject.toml"
    try:
        table = tomllib.loads(decode(path.read_bytes())).get("project", {}) if path.is_file() else {}
        project = _ProjectTable.model_validate(table)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: {error}") from None
    except ValidationError as error:
        raise UserError(f"{path}: in [project], {describe_invalid(error)}") from None
    if not version and "version" in project.dynamic:
        raise UserError(f"{path}: the version is dynamic, so give it with --version.")
    return ProjectMetadata(
        version=_semantic(version or project.version, "--version" if version else str(path)),
        description=project.description,
        keywords=project.keywords,
        maintainers=[each for each in project.maintainers or project.authors if each.get("name")],
        links=project.urls,
    )


def read_samples(folder: Path) -> list[Object]:
    samples: list[Object] = []
    for path in sorted(folder.glob("sample*.y*ml")):
        with path.open("rb") as file:
            samples += [each for _, each in read_documents(str(path), file) if isinstance(each, dict)]
    return samples


def read_icon(folder: Path) -> list[Object]:
    """A list of at most one icon, as OLM wants it."""
    for name, media_type in _ICONS.items():
        if (folder / name).is_file():
            content = base64.b64encode((folder / name).read_bytes()).decode()
            return [{"base64data": content, "mediatype": media_type}]
    return []


def _semantic(version: str, source: str) -> str:
    """Python's `1.2rc1` is Helm's and OLM's `1.2.0-rc.1`."""
    if not (match := _VERSION.fullmatch(version)):
        raise UserError(f'{source}: the version "{version}" must be like 1.2.3 or 1.2.3rc1.')
    release = ".".join(str(int(number or 0)) for number in match.groups()[:3])
    return f"{release}-{match[4]}.{int(match[5])}" if match[4] else release
