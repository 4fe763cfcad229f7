"""Finds the Operator that a command line names: `app.py`, `package.module`, or either with `:name`."""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from pydantic import PydanticSchemaGenerationError

from trimtab.errors import UserError
from trimtab.operator.api.operator import Operator


def split_app(app: str) -> tuple[str, str]:
    source, _, name = app.rpartition(":")
    return (source, name) if source and name.isidentifier() else (app, "")


def is_file(source: str) -> bool:
    """True for a file, and False for a module's name."""
    looks_so = source.endswith(".py") or os.sep in source
    if looks_so and not Path(source).is_file():
        raise UserError(f"{source}: no such file.")
    return Path(source).is_file()


def load_operator(app: str) -> Operator:
    source, name = split_app(app)
    module = _import(source)
    found = {key: value for key, value in vars(module).items() if isinstance(value, Operator)}
    if name:
        if name not in found:
            raise UserError(f'{source}: "{name}" is not an Operator. It has: {", ".join(found) or "none"}.')
        return found[name]
    if not found:
        raise UserError(f'{source}: no Operator here. Add `operator = Operator("name")`.')
    if len(set(found.values())) > 1:
        raise UserError(
            f"{source} has several operators. Choose one: {', '.join(f'{source}:{key}' for key in found)}."
        )
    return next(iter(found.values()))


def _import(source: str) -> ModuleType:
    from_file = is_file(source)
    try:
        if from_file:
            return _import_file(Path(source).absolute())
        sys.path.append(os.getcwd())
        return importlib.import_module(source)
    except SyntaxError as error:
        raise UserError(f"{error.filename or source}:{error.lineno or 1}: {error.msg}") from None
    except PydanticSchemaGenerationError as error:  # Its own advice would not lead to a CRD.
        cause = error.message.partition(". Set ")[0].replace("__operator__.", "")
        raise UserError(f"{_place(error) or source}: {cause}. Make it a subclass of Model.") from None
    except (Exception, SystemExit) as error:  # The app's exit code must not be mistaken for the plan's.
        text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"{_place(error) or source}: {text}") from None


def _import_file(path: Path) -> ModuleType:
    # Under a name of its own, and last on the path: a file called operator.py must not hide Python's.
    spec = importlib.util.spec_from_file_location("__operator__", path)
    if spec is None or spec.loader is None:
        raise UserError("not a Python file.")
    sys.path.append(str(path.parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _place(error: BaseException) -> str:
    """The last line of the author's own that ran on the way to the error."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"{os.path.relpath(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
