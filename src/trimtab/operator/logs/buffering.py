"""Buffers a reconcile's log lines until it returns, because only then are its new passwords known."""

import logging
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import Any, TextIO, TypeVar

from trimtab.operator.logs import redaction
from trimtab.operator.logs.password_search import search_frames

MOST_HELD = 1000  # Beyond this they are written, so that a loop which logs cannot fill the memory.

T = TypeVar("T", bound=logging.Logger | logging.Handler)

_buffer: ContextVar["LogBuffer | None"] = ContextVar("hold", default=None)  # Threads inherit it.
_formatter = logging.Formatter()
_USUAL_FIELDS = frozenset(vars(logging.makeLogRecord({})))


class LogBuffer:
    """Buffers lines inside a `with` block. Text that occurs in `public` is never treated as a password."""

    def __init__(self, public: bytes) -> None:
        self.public = public
        self._lines: list[Callable[[], None]] | None = []
        self._lock = threading.Lock()  # A thread that ran out of time may still log.

    def __enter__(self) -> None:
        self._token = _buffer.set(self)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            search_error(error, self.public)
        _buffer.reset(self._token)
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
    """Searches the traceback's variables for passwords, since a function that raised returned no Secret."""
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause and id(cause) not in seen:
        seen.add(id(cause))
        search_frames((frame for frame, _ in traceback.walk_tb(cause.__traceback__)), public)
        cause = cause.__cause__ or cause.__context__


class _RedactingFilter(logging.Filter):
    def __init__(self, where: logging.Logger | logging.Handler) -> None:
        super().__init__()
        self._where = where

    def filter(self, record: logging.LogRecord) -> bool:
        buffer = _buffer.get()
        if not buffer and not redaction.handled.get(None):
            return True
        try:
            record.msg, record.args = record.getMessage(), None  # Format now: arguments may change.
        except (TypeError, ValueError, KeyError):  # Logging's own report would print the arguments.
            record.msg, record.args = f"{record.msg} (its arguments do not fit)", None
        if buffer:
            search_frames((frame for frame, _ in traceback.walk_stack(sys._getframe())), buffer.public)
            if record.exc_info and record.exc_info[1]:
                search_error(record.exc_info[1], buffer.public)
            if buffer.add(partial(self._write, record)):
                return False
        record.msg = redaction.redact(record.msg)
        for name in vars(record).keys() - _USUAL_FIELDS:  # From `extra=`, which a handler may write.
            if (hidden := redaction.redact(text := str(getattr(record, name)))) != text:
                setattr(record, name, hidden)
        if record.exc_info:
            record.exc_text = redaction.redact(record.exc_text or _formatter.formatException(record.exc_info))
        return True

    def _write(self, record: logging.LogRecord) -> None:
        self._where.handle(record)


def watched(where: T) -> T:
    """Makes this logger or handler buffer and redact its lines."""
    if not any(isinstance(each, _RedactingFilter) for each in where.filters):
        where.addFilter(_RedactingFilter(where))
    return where


def watch_all_loggers() -> None:
    """Adds the redacting filter to each logger when it first logs during a reconcile."""
    if not isinstance(make := logging.getLogRecordFactory(), _RecordFactory):
        logging.setLogRecordFactory(_RecordFactory(make))


class _RecordFactory:
    def __init__(self, make: Callable[..., logging.LogRecord]) -> None:
        self._make = make

    def __call__(self, *arguments: Any, **named: Any) -> logging.LogRecord:
        record = self._make(*arguments, **named)
        if _buffer.get() or redaction.handled.get(None):
            watched(logging.getLogger(record.name))
        return record


class RedactingStream:
    """Wraps stdout or stderr, so that what a reconcile prints is buffered and redacted too."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if buffer := _buffer.get():
            search_frames((frame for frame, _ in traceback.walk_stack(sys._getframe())), buffer.public)
            if error := sys.exception():  # As when a traceback is printed.
                search_error(error, buffer.public)
        if not (buffer and buffer.add(partial(self._write, text, flush=True))):
            self._write(text, flush=False)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def _write(self, text: str, *, flush: bool) -> None:
        self._stream.write(redaction.redact(text))
        if flush:  # The writer's own flush came while the text was held.
            self._stream.flush()


watched(logging.getLogger("trimtab"))
