"""Holds a reconcile's log lines until it has returned, since only then are its new passwords known."""

import logging
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TypeVar

from trimtab.operator import redaction
from trimtab.operator.password_search import search_frames

MOST_HELD = 1000  # Beyond this they are written, so that a loop which logs cannot fill the memory.

T = TypeVar("T", bound=logging.Logger | logging.Handler)

_hold: ContextVar["Hold | None"] = ContextVar("hold", default=None)  # Threads inherit it.
_formatter = logging.Formatter()


class Hold:
    """While it is entered, lines wait. Text that is in `public` is never taken for a password."""

    def __init__(self, public: bytes) -> None:
        self.public = public
        self._lines: list[Callable[[], None]] | None = []
        self._lock = threading.Lock()  # A thread that ran out of time may still log.

    def __enter__(self) -> None:
        self._token = _hold.set(self)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            search_error(error, self.public)
        _hold.reset(self._token)
        with self._lock:
            lines, self._lines = self._lines or [], None
        for write in lines:
            write()

    def add(self, write: Callable[[], None]) -> bool:
        with self._lock:
            if self._lines is None or len(self._lines) >= MOST_HELD:
                return False
            self._lines.append(write)
            return True


def search_error(error: BaseException, public: bytes) -> None:
    """A function that raised has returned no Secret, but its variables are still in the traceback."""
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause and id(cause) not in seen:
        seen.add(id(cause))
        search_frames((frame for frame, _ in traceback.walk_tb(cause.__traceback__)), public)
        cause = cause.__cause__ or cause.__context__


class _Filter(logging.Filter):
    def __init__(self, where: logging.Logger | logging.Handler) -> None:
        super().__init__()
        self._where = where

    def filter(self, record: logging.LogRecord) -> bool:
        hold = _hold.get()
        if not hold and not redaction.handled.get(None):
            return True
        try:
            record.msg, record.args = record.getMessage(), None  # Its arguments may change while it waits.
        except (TypeError, ValueError, KeyError):  # Logging's own report would print the arguments.
            record.msg, record.args = f"{record.msg} (its arguments do not fit)", None
        if hold:
            search_frames((frame for frame, _ in traceback.walk_stack(sys._getframe())), hold.public)
            if record.exc_info and record.exc_info[1]:
                search_error(record.exc_info[1], hold.public)
            if hold.add(partial(self._write, record)):
                return False
        record.msg = redaction.redact(record.msg)
        if record.exc_info:
            record.exc_text = redaction.redact(record.exc_text or _formatter.formatException(record.exc_info))
        return True

    def _write(self, record: logging.LogRecord) -> None:
        self._where.handle(record)


def watched(where: T) -> T:
    """Lines that pass through this logger or handler are held and redacted."""
    if not any(isinstance(each, _Filter) for each in where.filters):
        where.addFilter(_Filter(where))
    return where


watched(logging.getLogger("trimtab"))
