"""The gateway as an HTTP server: keys, guards, limits, waiting and stopping. The daemon is a script."""

import contextlib
import json
import socket
import sys

import pytest
from fake_daemon import KEY, OTHER_KEY, FakeDaemon, delta, done
from gateway import BODIES, CHAT, MESSAGES, RESPONSES, Gateway
from harness import wait_until

BODY = BODIES[CHAT]
NO_KEY = {"Authorization": None}


@pytest.fixture
def fake(home):
    with FakeDaemon(home) as fake:
        yield fake


@pytest.fixture
def gateway(build, home, fake):
    with contextlib.ExitStack() as gateways:
        yield lambda **flags: gateways.enter_context(Gateway(build, home, KEY, **flags))


def head(*lines):
    return "\r\n".join([f"POST {CHAT} HTTP/1.1", "Host: localhost", f"x-api-key: {KEY}", *lines, "", ""]).encode()


def test_each_request_reaches_the_daemon_with_its_own_key(fake, gateway):
    http = gateway()
    with http.connect() as connection:
        for headers, token in [
            ({}, KEY),
            ({"Authorization": f"bearer {OTHER_KEY}"}, OTHER_KEY),
            ({"Authorization": "Bearer stand-in", "X-Api-Key": KEY}, KEY),
            (NO_KEY | {"x-api-key": OTHER_KEY}, OTHER_KEY),
        ]:
            http.send(connection, CHAT, BODY, headers)
            response = connection.getresponse()
            assert response.read() and (response.status, response.will_close, fake.token) == (200, False, token)
    for headers in (
        NO_KEY,
        {"Authorization": "Bearer wrong"},
        {"Authorization": "Bearer "},
        NO_KEY | {"x-api-key": "é"},
    ):
        assert all(http.status(path, body, headers) == 401 for path, body in BODIES.items())
        assert all(http.status(path, None, headers) == 401 for path in ("/v1/models", "/props", "/metrics"))
    assert http(MESSAGES, BODY, NO_KEY, status=401)["error"]["type"] == "authentication_error"
    assert http("/health", None, NO_KEY) == {"status": "ok"}


def test_web_pages_are_kept_out_unless_they_are_listed(gateway):
    http = gateway(gateway_hosts="box.test, other.test", gateway_origins="https://app.test/")
    for host in ("localhost", "LOCALHOST:1", "127.0.0.1", "[::1]", "[::1]:1", "Box.test:80"):
        assert http.status("/health", None, {"Host": host}) == 200
    for host in ("evil.test", "localhost.evil.test", "127.0.0.1.evil.test:1", "192.0.2.1", "box.tes", ":1"):
        assert "gateway-hosts" in http.refusal("/health", None, {"Host": host}, status=403)
    for origin in ("https://evil.test", "null", "http://localhost:1", "https://app.test.evil.test"):
        assert "gateway-origins" in http.refusal(CHAT, BODY, {"Origin": origin}, status=403)
    assert http.status(CHAT, BODY, {"Origin": http.url}) == 200
    asking = NO_KEY | {"Origin": "https://app.test", "Access-Control-Request-Headers": "authorization"}
    with http.open(CHAT, None, asking, method="OPTIONS") as response:
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (204, "https://app.test")
        assert response.headers["Access-Control-Allow-Headers"] == "authorization"
    assert http.status(CHAT, BODY, NO_KEY | {"Origin": "https://app.test"}) == 401


def test_routes_ignore_the_query_and_the_version(gateway):
    http = gateway()
    assert all(http.status(path, BODY) == 200 for path in (f"{MESSAGES}?beta=true", "/chat/completions", f"{CHAT}/"))
    assert http("/v1/models/any/name")["context_length"] == http("/models")["data"][0]["context_length"] == 4096
    assert [http.status("/"), http.status(CHAT), http.status("/health", method="HEAD")] == [404, 405, 200]
    assert http("/v1/files", None, {"anthropic-version": "1"}, status=404)["error"]["type"] == "not_found_error"


def test_a_loading_daemon_is_unavailable_but_has_metrics(fake, gateway):
    http, fake.state = gateway(), "loading"
    with http.open(CHAT, BODY) as response:
        assert (response.status, response.headers["Retry-After"]) == (503, "2")
    assert "loading" in http.refusal("/health", status=503)
    assert "\ndsd_ready 0\n" in http("/metrics")


def test_a_body_may_be_chunked_or_wait_for_leave(gateway):
    http, data = gateway(), json.dumps(BODY).encode()
    assert http.status(CHAT, iter([data[:9], data[9:]])) == 200
    with http.raw() as sock, sock.makefile("rb") as answer:
        sock.sendall(head("Expect: 100-continue", f"Content-Length: {len(data)}"))
        assert b" 100 " in answer.readline() + answer.readline()
        sock.sendall(data)
        assert b" 200 " in answer.readline()


def test_a_body_past_a_limit_is_refused_with_the_settings_name(gateway):
    http = gateway(gateway_body="4k", gateway_depth=8, gateway_values=1600)
    with http.raw() as sock, sock.makefile("rb") as answer:
        sock.sendall(head(f"Content-Length: {1 << 40}"))
        assert b" 413 " in answer.readline()
    for body in (bytes(16 << 20), iter([bytes(4096)] * 2)):
        assert "4.0 KiB (gateway-body)" in http.refusal(CHAT, body, status=413)
    assert "gateway-depth" in http.refusal(CHAT, b'{"a":' * 100 + b"1" + b"}" * 100)
    assert "gateway-values" in http.refusal(CHAT, b"[" + b"1," * 800 + b"1]")
    assert "gateway-values" in http.refusal(CHAT, b"[" + b"{}," * 100 + b"1]")
    assert http.status(CHAT, json.dumps(BODY).ljust(4096).encode()) == 200


def test_a_connection_past_the_limit_is_told_so_and_gets_in_later(gateway):
    http = gateway(gateway_connections=2)
    with http.raw(), http.raw():
        assert "gateway-connections" in http.refusal(CHAT, BODY, status=429)
    wait_until(lambda: http.status(CHAT, BODY) == 200)


@pytest.mark.waits
def test_a_waiting_client_gets_events_and_only_an_idle_one_is_dropped(fake, gateway):
    http, fake.events = gateway(gateway_idle_ms=1000), [{"type": "queued", "position": 1}]
    with contextlib.ExitStack() as stack:
        idle, unstreamed = stack.enter_context(http.raw()), stack.enter_context(http.connect())
        http.send(unstreamed, CHAT, BODY)
        streams = {path: stack.enter_context(http.events(path, body)) for path, body in BODIES.items()}
        openings = {CHAT: 1, MESSAGES: 1, RESPONSES: 2}
        pings = {path: [next(events) for _ in range(openings.get(path, 0) + 1)][-1] for path, events in streams.items()}
        assert pings[CHAT]["choices"][0]["delta"] == {} and pings["/infill"]["content"] == ""
        assert (pings[MESSAGES]["type"], pings[RESPONSES]["type"]) == ("ping", "response.in_progress")
        assert idle.recv(1) == b""
        wait_until(lambda: len(fake.connections) == len(BODIES) + 1)
        for connection in list(fake.connections):
            connection.tell([done()])
        assert unstreamed.getresponse().status == 200 and list(streams[CHAT])[-1] == "[DONE]"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_takes_its_job_along_even_in_silence(fake, gateway, stream):
    http, fake.events = gateway(), []
    with http.connect() as connection:
        http.send(connection, CHAT, BODY | {"stream": stream})
        wait_until(lambda: fake.connections)
    wait_until(lambda: not fake.connections and "status=499" in http.log)


def test_a_daemon_that_vanishes_ends_the_stream_with_an_error(fake, gateway):
    fake.stall(delta(text="Hi"))
    with gateway().events(MESSAGES, BODY) as events:
        next(events)
        fake.connections.pop().request.shutdown(socket.SHUT_RDWR)
        assert list(events)[-1]["error"]["type"] == "overloaded_error"


def test_sigterm_gives_each_open_request_its_error(fake, gateway):
    http = gateway()
    fake.stall()
    with http.raw(), http.connect() as unstreamed, http.events(CHAT, BODY) as events:
        http.send(unstreamed, CHAT, BODY)
        wait_until(lambda: len(fake.connections) == 2)
        http.process.terminate()
        assert list(events)[-1]["error"]["message"] == "the gateway is stopping"
        assert unstreamed.getresponse().status == 503
        assert http.process.wait() == 0


def test_a_passed_socket_is_served_and_outlives_the_gateway(build, home, fake):
    activate = "import os, sys; os.dup2(int(sys.argv[1]), 3); os.execve(sys.argv[2], sys.argv[2:], {})"
    activate = activate.format("os.environ | {'LISTEN_FDS': '1', 'LISTEN_PID': str(os.getpid())}")
    with socket.create_server(("127.0.0.1", 0)) as passed:
        launcher = [sys.executable, "-c", activate, str(passed.fileno())]
        for _ in range(2):
            with Gateway(build, home, KEY, launcher, [passed.fileno()]) as http:
                assert (http.port, http.status("/health")) == (passed.getsockname()[1], 200)


def test_the_log_holds_no_prompt_and_no_key(build, home, fake):
    with Gateway(build, home, KEY, log_file=home.path / "copy") as http:
        http(f"{CHAT}?key=private", {"messages": [{"role": "user", "content": "private"}], "user": "private"})
        http(CHAT, {"messages": [{"role": "user", "content": [{"type": "private"}]}]}, status=400)
        http("/private", None, {"User-Agent": "private"}, status=404)
        http(CHAT, BODY, {"Authorization": "Bearer private"}, status=401)
    for log in (http.log, (home.path / "copy").read_text()):
        assert log.count("route=") == 4 and "private" not in log and KEY not in log
