"""Runs Terrace as a shell would, on a terminal of its own, so that Ctrl-C is a signal."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios

from harness import BUILD

TIMEOUT_SECONDS = 30


class PseudoTerminal:
    def __init__(self, *words):
        self.keys, self.device = pty.openpty()
        self.resize(80)
        self.unread = b""
        command = ["setsid", "--ctty", BUILD / "terrace", *map(str, words)]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.device)
        self.process = subprocess.Popen(command, env=os.environ | {"TERM": "xterm", "LC_ALL": "C"}, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keys)
        os.close(self.device)

    def resize(self, columns):
        fcntl.ioctl(self.keys, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))

    def type(self, text):
        os.write(self.keys, text if isinstance(text, bytes) else text.encode())

    def expect(self, pattern):
        """Returns the output up to the end of the next match."""
        while not (found := re.search(pattern.encode(), self.unread)):
            assert select.select([self.keys], [], [], TIMEOUT_SECONDS)[0], self.unread
            self.unread += os.read(self.keys, 65536)
        seen, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return seen.decode(errors="replace")

    def status(self):
        return self.process.wait(TIMEOUT_SECONDS)

    def is_as_a_shell_left_it(self):
        wanted = termios.ECHO | termios.ICANON
        return termios.tcgetattr(self.keys)[3] & wanted == wanted
