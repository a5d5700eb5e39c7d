"""Starts real daemons in a temporary home, and talks to them with the stock msgpack package."""

import collections
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import msgpack

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
TIMEOUT = 120  # seconds: only a hang reaches it
SANITIZER_MARKS = ("Sanitizer:", "runtime error:")
ENDLESS = {"tokens": [1, 2, 3], "ignore_eos": True}  # a job that runs until it is stopped, or the context is full


def golden(case):
    return json.loads((DATA / f"{case}.json").read_text())


def model_file(model):
    """The file of a case in tests/data; anything else is taken as it is."""
    return DATA / golden(model)["model"] if isinstance(model, str) and (DATA / f"{model}.json").exists() else model


def wait_until(probe):
    """Returns probe's first true value."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := probe()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return value


class RpcError(Exception):
    def __init__(self, error):
        self.blame, text = error
        self.code, self.message = text.split(": ", 1)
        super().__init__(text)


class Client:
    """One connection. What arrives out of turn is kept until it is asked for."""

    def __init__(self, path):
        self.sock = socket.socket(socket.AF_UNIX)
        try:
            self.sock.connect(str(path))
        except OSError:
            self.sock.close()
            raise
        self.sock.settimeout(TIMEOUT)
        self.unpacker = msgpack.Unpacker(max_buffer_size=1 << 30)
        self.last_id = 0
        self.responses = {}
        self.pending_events = collections.defaultdict(collections.deque)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.sock.close()

    def write(self, message):
        self.sock.sendall(msgpack.packb(message))

    def read(self):
        """The next message of any kind; EOFError once the daemon has closed the connection."""
        while (message := next(self.unpacker, None)) is None:
            try:
                data = self.sock.recv(1 << 20)
            except ConnectionResetError:
                data = b""
            if not data:
                raise EOFError
            self.unpacker.feed(data)
        return message

    def _file_next(self):
        message = self.read()
        if message[0] == 1:
            assert message[1] not in self.responses, "answered twice"
            self.responses[message[1]] = message[2:]
        else:
            assert message[1] == "event", message
            self.pending_events[message[2][0]["job"]].append(message[2][0])

    def send(self, method, /, **params):
        """Sends a request and returns its id, for `result`."""
        self.last_id += 1
        self.write([0, self.last_id, method, [params]])
        return self.last_id

    def result(self, request):
        while request not in self.responses:
            self._file_next()
        error, result = self.responses.pop(request)
        if error is not None:
            raise RpcError(error)
        return result

    def call(self, method, /, **params):
        return self.result(self.send(method, **params))

    def refusal(self, method, /, **params):
        """The RpcError that the call must end in."""
        try:
            result = self.call(method, **params)
        except RpcError as error:
            return error
        raise AssertionError(f"{method} succeeded: {result}")

    def notify(self, method, /, **params):
        self.write([2, method, [params]])

    def submit(self, **params):
        return self.call("submit", **params)["job"]

    def next_event(self, job):
        while not self.pending_events[job]:
            self._file_next()
        return self.pending_events[job].popleft()

    def events(self, job):
        """The job's remaining events, the final one included."""
        events = [self.next_event(job)]
        while events[-1]["type"] not in ("done", "error"):
            events.append(self.next_event(job))
        return events


class Home:
    """A user's directories. Programs that run with `env` find each other, and nothing outside."""

    def __init__(self, path):
        self.path = Path(path)
        (self.path / "run").mkdir(mode=0o700)
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "DSD_", "HF_"))}
        self.env = {**kept, "HOME": str(path), "XDG_RUNTIME_DIR": str(self.path / "run"), "HF_HUB_OFFLINE": "1"}
        self.socket = self.path / "run/dsd/dsd.sock"
        # A client that found no socket here would otherwise go on to that of the system's daemon.
        self.client_env = {**self.env, "DSD_SOCKET": str(self.socket)}
        self.config = self.path / ".config/dsd/dsd.conf"
        self.state_dir = self.path / ".local/state/dsd"
        self.cache_dir = self.path / ".cache/dsd"


class Daemon:
    """A dsd process. Each keyword is a flag (`cache_disk=0` is `--cache-disk 0`), and None leaves the flag out."""

    def __init__(self, program, home, model, env=None, **flags):
        self.home = home
        self.env = {**home.env, **(env or {})}
        self.socket = Path(flags.get("socket") or home.socket)
        self.state_dir = Path(flags.get("state_dir") or home.state_dir)
        self.cache_dir = Path(flags.get("cache_dir") or home.cache_dir)
        self.token_file = self.state_dir / "token"
        self.clients = []
        self.exit_checked = False
        command = [str(program)]
        for key, value in {"model": model_file(model), **flags}.items():
            if value is not None:
                command += ["--" + key.replace("_", "-"), str(value)]
        self.stderr_file = home.path / f"stderr-{time.monotonic_ns()}"
        with self.stderr_file.open("wb") as stderr:
            self.process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stderr=stderr)

    @property
    def stderr(self):
        return self.stderr_file.read_text()

    @property
    def token(self):
        return self.token_file.read_text().strip()

    def _try_connect(self):
        assert self.process.poll() is None, f"dsd ended:\n{self.stderr}"
        try:
            return Client(self.socket)
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def connect(self, name="test", hello=True):
        """Waits until the daemon listens. The client is closed with the daemon."""
        client = wait_until(self._try_connect)
        self.clients.append(client)
        if hello:
            client.call("hello", token=self.token, client=name)
        return client

    def wait_ready(self):
        try:
            with self.connect() as client:
                wait_until(lambda: client.call("status")["state"] == "ready")
        except (EOFError, ConnectionError):
            raise AssertionError(f"dsd ended with {self.wait()}:\n{self.stderr}") from None
        return self

    def wait(self):
        """The exit status. A test that calls this judges the status itself."""
        self.exit_checked = True
        try:
            return self.process.wait(TIMEOUT)
        finally:
            self.process.kill()
            assert not any(mark in self.stderr for mark in SANITIZER_MARKS), self.stderr

    def kill(self):
        self.process.kill()
        self.wait()

    def stop(self):
        """Sends SIGTERM, and requires a clean exit."""
        self.process.terminate()
        assert self.wait() == 0, self.stderr

    def finish(self):
        for client in self.clients:
            client.close()
        if not self.exit_checked:
            self.stop()
