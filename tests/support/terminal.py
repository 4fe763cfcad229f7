"""Drives `trimtab` on a pseudo-terminal."""

import contextlib
import os
import pty
import subprocess
import termios
import threading

import pyte

from support.project import TRIMTAB, eventually


class Terminal:
    """trimtab on a pseudo-terminal, and the screen that a user would see."""

    def __init__(self, project, *words):
        self._master, slave = pty.openpty()
        self._screen = pyte.Screen(120, 50)
        self._lock = threading.Lock()
        self.process = subprocess.Popen(
            [*TRIMTAB, *words],
            cwd=project.root,
            env=project.environment | {"TERM": "xterm", "COLUMNS": "120", "LINES": "50"},
            preexec_fn=lambda: os.login_tty(slave),
            pass_fds=[slave],
        )
        os.close(slave)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        stream = pyte.ByteStream(self._screen)
        with contextlib.suppress(OSError):
            while data := os.read(self._master, 65536):
                with self._lock:
                    stream.feed(data)

    @property
    def text(self):
        with self._lock:
            return "\n".join(" ".join(line.split()) for line in self._screen.display)

    def expect(self, words):
        with contextlib.suppress(AssertionError):
            eventually(lambda: words in self.text)
        assert words in self.text, self.text

    def wait_for_raw_mode(self):
        """Entering it throws away what was typed ahead."""
        eventually(lambda: not termios.tcgetattr(self._master)[3] & termios.ICANON)

    def type(self, keys):
        os.write(self._master, keys)

    def finish(self, code):
        assert self.process.wait(60) == code, self.text
        self._reader.join(60)
        os.close(self._master)
        assert not self._screen.cursor.hidden
        return self.text
