"""Whatever one connection sends or fails to read, it gets a clear answer, costs little, and others are served."""

import contextlib
import os
import random
import resource
import socket
from dataclasses import replace

import make_model
import msgpack
import pytest
from harness import ENDLESS, TIMEOUT, Client, RpcError, wait_until
from model_files import save

PADDED = {"method": "on", "args": ["x" * 30000]}  # so that a few events fill a socket


@pytest.fixture(autouse=True)
def others_are_still_served(client):
    yield
    assert client.call("generate", tokens=[1], max_tokens=1)["usage"]["output_tokens"] == 1


def is_unfinished(client, job):
    return job in [entry["job"] for entry in client.call("queue")["jobs"]]


def finish_of(client, job):
    """Waits for it."""
    return wait_until(lambda: [e["finish"] for e in client.call("queue", recent=True)["jobs"] if e["job"] == job])[0]


def last_words(client):
    messages = []
    with contextlib.suppress(EOFError):
        while True:
            messages.append(client.read())
    return messages


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "invalid"),
        (b"\xc1", "invalid"),
        (b"\xdd\xff\xff\xff\xff", "too_large"),
        (b"\x91" * 1000, "too_large"),
        (msgpack.packb([0, 2**32, "status", []]), "invalid"),
        (msgpack.packb([0, 1, "status", []])[:-1], "invalid"),
    ],
    ids=["http", "unused byte", "huge array", "deep", "wide id", "cut short"],
)
def test_a_stream_that_cannot_be_followed_gets_one_error_and_is_closed(daemon, data, code):
    with daemon.connect() as client:
        client.sock.sendall(data)
        client.sock.shutdown(socket.SHUT_WR)
        ((kind, method, (error,)),) = last_words(client)
    assert (kind, method, error["code"]) == (2, "error", code)


def test_a_malformed_request_is_answered_under_its_id(client):
    deep = []
    for _ in range(40):
        deep = [deep]
    twice = b"\x94\x00\x09\xa5queue\x91\x82" + b"\xa6recent\xc2" * 2
    rests = (["status"], ["status", {}], [5, []], ["status", [{}, {}]], ["status", [1]], ["status", [{1: 2}]])
    cases = [(msgpack.packb([0, 9, *rest]), "invalid") for rest in rests] + [(twice, "invalid")]
    for data, code in [*cases, (msgpack.packb([0, 9, "status", deep]), "too_large")]:
        client.sock.sendall(data)
        with pytest.raises(RpcError, match=f"^{code}: "):
            client.result(9)


def test_an_oversized_request_is_refused_and_skipped(start):
    client = start("llama", max_request="100KiB").connect()
    assert "100.0 KiB" in client.refusal("tokenize", text="x" * 3_000_000).message
    assert client.refusal("detokenize", tokens=[1] * 3_000_000).code == "too_large"
    assert client.call("tokenize", text="x")["tokens"]


def test_a_request_holds_a_limited_number_of_values_that_are_not_numbers(client):
    most = client.call("status")["limits"]["request_objects"]
    message = {"role": "user", "content": ""}
    assert client.call("render", messages=[message] * (most // 5 - 2))["tokens"]
    for params in ({"messages": [message] * (most // 5 + 1)}, {"messages": [{**message, "tool_calls": [{}] * most}]}):
        error = client.refusal("render", **params)
        assert error.code == "too_large" and str(most) in error.message


def test_little_may_be_sent_before_hello(daemon):
    with daemon.connect(hello=False) as client:
        assert client.refusal("hello", token="x" * 70000).code == "too_large"
        assert [message[1] for message in last_words(client)] == ["error"]


def test_a_million_tokens_pass_in_both_directions(client):
    (token,) = client.call("tokenize", text="7")["tokens"]
    text = client.call("detokenize", tokens=[token] * 2**20)["text"]
    assert client.call("tokenize", text=text)["tokens"] == [token] * 2**20


def test_damaged_requests_never_harm_the_daemon(daemon):
    rng = random.Random(1)
    call = {"id": "1", "function": {"name": "f", "arguments": "{}"}}
    messages = [{"role": "user", "content": [{"text": "Hi"}]}, {"role": "assistant", "tool_calls": [call]}]
    sound = msgpack.packb([0, 1, "submit", [{"messages": messages, "stop": ["a"], "notify": {"args": [1]}}]])
    for _ in range(300):
        data = bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        with daemon.connect() as client:
            client.sock.sendall(data)
    assert daemon.process.poll() is None


def test_a_half_closed_connection_still_gets_its_answers(daemon):
    with daemon.connect() as client:
        client.send("generate", **ENDLESS, max_tokens=20)
        client.sock.shutdown(socket.SHUT_WR)
        (response,) = last_words(client)
    assert len(response[3]["tokens"]) == 20


@pytest.mark.parametrize("half_first", [False, True])
def test_a_job_ends_with_its_connection_though_nothing_is_being_sent(daemon, client, half_first):
    with daemon.connect() as leaver:
        job = leaver.submit(**ENDLESS, poll=True)
        if half_first:
            leaver.sock.shutdown(socket.SHUT_WR)
        assert is_unfinished(client, job)
    assert finish_of(client, job) == "cancelled"


def read_padded_stream(client):
    events = [client.read()[2][-1]]
    while events[-1]["type"] not in ("done", "error"):
        events.append(client.read()[2][-1])
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    return events


def test_a_reader_that_stalls_gets_every_byte_later(daemon, client):
    with daemon.connect() as stalled:
        job = stalled.submit(**ENDLESS, max_tokens=200, notify=PADDED)
        assert finish_of(client, job) == "length"
        events = read_padded_stream(stalled)
    assert "".join(event.get("text", "") for event in events) == events[-1]["result"]["text"]


def test_a_reader_that_falls_too_far_behind_loses_its_job_and_is_told(start):
    daemon = start("llama", max_backlog="256KiB")
    stalled, watcher = daemon.connect(), daemon.connect()
    assert finish_of(watcher, stalled.submit(**ENDLESS, notify=PADDED)) == "cancelled"
    events = read_padded_stream(stalled)
    assert (events[-1]["code"], events[-1]["retryable"]) == ("busy", True)
    assert len(events) < 50
    assert stalled.call("status")["state"] == "ready"


def test_unpolled_events_are_bounded_and_polled_ones_make_room(start):
    client = start("llama", max_backlog="16KiB").connect()
    jobs = []
    for _ in range(40):
        jobs.append(client.submit(**ENDLESS, max_tokens=10, poll=True))
        assert finish_of(client, jobs[-1]) == "length"
        assert client.call("poll", job=jobs[-1])["events"][-1]["type"] == "done"
    assert client.refusal("poll", job=jobs[0]).code == "not_found"

    neglected = client.submit(**ENDLESS, poll=True)
    assert finish_of(client, neglected) == "cancelled"
    assert client.refusal("submit", **ENDLESS, poll=True).code == "busy"
    assert client.call("poll", job=neglected)["events"][-1]["code"] == "busy"
    assert client.submit(**ENDLESS, poll=True)


def test_requests_wait_unread_while_their_answers_do(daemon, client):
    request = msgpack.packb([0, 7, "status", [{"x" * 100: 0}]])
    with daemon.connect() as greedy:
        greedy.sock.setblocking(False)
        sent = refusals = 0
        while refusals < 100:
            assert sent < 32 << 20, "the daemon reads without bound"
            try:
                sent += greedy.sock.send((request * 200)[sent % len(request) :])
                refusals = 0
            except BlockingIOError:
                refusals += 1
                client.call("status")  # gives the loop a turn
        greedy.sock.settimeout(TIMEOUT)
        assert all(greedy.read()[1] == 7 for _ in range(sent // len(request)))


def test_the_largest_logits_pass_and_one_row_more_is_refused(start, home):
    vocabulary, rows = 2**16, 2**10
    model = replace(make_model.PRESETS["qwen3"], layers=1, hidden=32, vocab=vocabulary)
    client = start(save(model.build(1), home), context=2048).connect()
    assert client.refusal("score", tokens=[5] * (rows + 1), logits=True).code == "too_large"
    assert len(client.call("score", tokens=[5] * rows, logits=True)["logits"]) == 256 << 20
    assert client.call("status")["state"] == "ready"


def test_a_connection_past_the_limit_is_told_so(start):
    daemon = start("llama", ready=False, max_connections=2)
    kept = [daemon.connect(), daemon.connect()]
    (notice,) = last_words(daemon.connect(hello=False))
    assert notice[2][0]["code"] == "busy"
    kept[1].close()
    wait_until(lambda: kept[0].call("status")["connections"] == 1)
    assert daemon.connect().call("status")["connections"] == 2


def test_without_descriptors_new_clients_wait_and_old_ones_are_served(start):
    daemon = start("llama")
    client = daemon.connect()
    limit = max(map(int, os.listdir(f"/proc/{daemon.process.pid}/fd"))) + 1
    before = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (limit, before[1]))
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(Client(daemon.socket)) for _ in range(limit)]
        wait_until(lambda: "cannot accept" in daemon.stderr)
        assert client.call("status")["state"] == "ready"
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, before)
        assert crowd[-1].call("hello", token=daemon.token)["protocol"] == 1


def test_huge_texts_that_wait_to_be_tokenized_hold_up_no_other_clients_job(start):
    daemon = start("llama")
    other, greedy = daemon.connect("other"), [daemon.connect("greedy") for _ in range(12)]
    for client in greedy * 2:
        client.send("tokenize", text="the" * 350000)
    for client in greedy:
        client.call("status")
    assert other.call("generate", prompt="a", max_tokens=1)["tokens"]
    for client in greedy:
        client.call("status")
    unanswered = sum(2 - len(client.responses) for client in greedy)
    assert unanswered > 3, "it waited its turn, behind all but one text for each thread"
