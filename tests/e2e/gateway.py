"""Runs the built dsd-gateway on a free loopback port, and calls it with the standard library."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import time

from harness import SANITIZER_MARKS, TIMEOUT, wait_until

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
HELLO = [{"role": "user", "content": "Hello"}]
# The least that each route that makes a job takes.
BODIES = {
    CHAT: {"messages": HELLO},
    COMPLETIONS: {"prompt": "Hello"},
    RESPONSES: {"input": "Hello"},
    MESSAGES: {"messages": HELLO},
    "/completion": {"prompt": "Hello"},
    "/infill": {"input_prefix": "Hello", "input_suffix": ""},
}


def read_events(response):
    """The data of each server-sent event, as it arrives. An event's name must be its type."""
    name = None
    for line in response:
        key, _, value = line.decode().rstrip("\n").partition(": ")
        assert len(line.decode().splitlines()) == 1
        if key == "event":
            name = value
        elif key == "data":
            data = value if value == "[DONE]" else json.loads(value)
            assert name is None or data["type"] == name
            yield data


class Caller:
    def __init__(self, port, key):
        self.port, self.key = port, key
        self.url = f"http://127.0.0.1:{port}"

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT))

    def raw(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT)

    def send(self, connection, path, body=None, headers=None, method=None):
        """A header that is None is left out."""
        headers = {"Authorization": f"Bearer {self.key}", **(headers or {})}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        sent = {name: value for name, value in headers.items() if value is not None}
        connection.request(method or ("GET" if body is None else "POST"), path, data, sent)

    @contextlib.contextmanager
    def open(self, *request, **options):
        with self.connect() as connection:
            self.send(connection, *request, **options)
            with connection.getresponse() as response:
                yield response

    def __call__(self, *request, status=200, **options):
        with self.open(*request, **options) as response:
            text = response.read().decode()
            assert response.status == status, text
            return json.loads(text) if text and response.headers["Content-Type"] == "application/json" else text

    def refusal(self, *request, status=400, **options):
        return self(*request, status=status, **options)["error"]["message"]

    def status(self, *request, **options):
        with self.open(*request, **options) as response:
            return response.status

    @contextlib.contextmanager
    def events(self, path, body, **options):
        with self.open(path, {**body, "stream": True}, **options) as response:
            assert response.status == 200, response.read()
            assert response.headers.get_content_type() == "text/event-stream"
            yield read_events(response)

    def stream(self, path, body, **options):
        with self.events(path, body, **options) as events:
            return list(events)


class Gateway(Caller):
    """Each keyword is a flag. As a context, it must end cleanly on SIGTERM."""

    def __init__(self, build, home, key, launcher=(), pass_fds=(), **flags):
        command = [*launcher, build / "dsd-gateway", "--listen", "127.0.0.1:0"]
        for name, value in flags.items():
            command += ["--" + name.replace("_", "-"), str(value)]
        self.log_file = home.path / f"gateway-{time.monotonic_ns()}"
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(command, env=home.client_env, stderr=log, pass_fds=pass_fds)
        super().__init__(int(wait_until(self._find_port)[1]), key)

    @property
    def log(self):
        return self.log_file.read_text()

    def _find_port(self):
        assert self.process.poll() is None, self.log
        return re.search(r"listening on http://\S+:(\d+),", self.log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.process.wait(TIMEOUT) == 0, self.log
        finally:
            self.process.kill()
        assert not any(mark in self.log for mark in SANITIZER_MARKS), self.log
