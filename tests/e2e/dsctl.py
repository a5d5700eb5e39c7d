"""Runs the built dsctl in a temporary home: through pipes, or on a pseudo-terminal."""

import contextlib
import fcntl
import json
import os
import re
import select
import struct
import subprocess
import termios

import pytest
from harness import SANITIZER_MARKS, TIMEOUT, wait_until

FAILED, BAD_REQUEST, NO_DAEMON, OVERFLOW, CUT_OFF, UNAUTHORIZED = range(1, 7)
# Long enough to outlast any test.
ENDLESS = {"prompt": "x", "ignore_eos": True, "max_tokens": 30000}


def user(text):
    return {"role": "user", "content": text}


def jobs_of(client, name, recent=False):
    return [job for job in client.call("queue", recent=recent)["jobs"] if job["client"] == name]


def occupy(client, **options):
    """Submits an endless job, and waits until it holds a slot."""
    job = client.submit(**ENDLESS, **options)
    wait_until(lambda: any(j["job"] == job and j["state"] == "decode" for j in client.call("queue")["jobs"]))
    return job


class Dsctl:
    def __init__(self, build, home):
        self.program = build / "dsctl"
        self.home = home
        self.env = {**home.client_env, "TERM": "xterm", "NO_COLOR": ""}

    def command(self, args):
        return [self.program, *(arg if isinstance(arg, bytes) else str(arg) for arg in args)]

    def __call__(self, *args, status=0, stdin=b""):
        """Runs to the end. `out` and `err` of the result are its output as text."""
        done = subprocess.run(
            self.command(args), input=stdin, capture_output=True, env=self.env, cwd=self.home.path, timeout=TIMEOUT
        )
        done.out, done.err = done.stdout.decode(), done.stderr.decode(errors="replace")
        assert not any(mark in done.err for mark in SANITIZER_MARKS), done.err
        assert done.returncode == status, done.err
        return done

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    @contextlib.contextmanager
    def spawn(self, *args, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        with subprocess.Popen(self.command(args), env=self.env, cwd=self.home.path, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def terminal(self, *args):
        if not os.path.exists("/dev/pts/ptmx"):
            pytest.skip("there are no pseudo-terminals here, as in a chroot without /dev/pts")
        master, slave = os.openpty()
        terminal = Terminal(master, slave)
        terminal.resize(80, 24)
        session = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
        try:
            with self.spawn(*args, stdin=slave, stdout=slave, stderr=slave, **session) as terminal.process:
                yield terminal
        finally:
            os.close(master)
            os.close(slave)


class Terminal:
    def __init__(self, master, slave):
        self.master, self.slave = master, slave
        self.first_modes = termios.tcgetattr(slave)
        self.output = b""
        self.seen = 0
        self.process = None

    def resize(self, columns, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def is_raw(self):
        return not termios.tcgetattr(self.slave)[3] & termios.ICANON

    def type(self, keys):
        os.write(self.master, keys.encode())

    def _read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 1 << 16)

    def expect(self, pattern):
        """Waits for output, after the last match, that matches."""
        wanted = re.compile(pattern.encode(), re.DOTALL)
        match = wait_until(lambda: self._read() or wanted.search(self.output, self.seen))
        self.seen = match.end()
        return match.group().decode(errors="replace")

    def finish(self):
        """The exit status. The program must have left the terminal's modes as they were."""
        wait_until(lambda: self._read() or self.process.poll() is not None)
        self._read()
        assert termios.tcgetattr(self.slave) == self.first_modes
        return self.process.returncode
