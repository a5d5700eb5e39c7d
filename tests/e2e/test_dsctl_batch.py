"""dsctl batch: every line gets one answer, whatever goes wrong around it."""

import json
import random
import signal

import pytest
from dsctl import BAD_REQUEST, FAILED, NO_DAEMON, UNAUTHORIZED, Dsctl, jobs_of, occupy, user
from harness import TIMEOUT, wait_until

BATCH = ["batch", "--seed", 1, "-n", 3, "--ignore-eos"]


@pytest.fixture
def dsctl(build, daemon):
    return Dsctl(build, daemon.home)


def requests(n):
    return "".join(json.dumps({"id": i, "prompt": f"é {i}"}) + "\n" for i in range(n)).encode()


def parse(data):
    return [json.loads(line) for line in data.splitlines()]


def tokens_by_id(data):
    return sorted((entry["id"], entry["tokens"]) for entry in parse(data))


def test_lines_get_the_answers_they_would_get_alone_and_bad_ones_an_error(dsctl, client):
    tools = [{"type": "function", "function": {"name": "f"}}]
    lines = [
        '\ufeff{"id": "a", "prompt": "x", "max_tokens": 5}'.encode(),
        b"  ",
        b'{"id": "b", "prompt": ',
        b'{"prompt": "x"}',
        b'{"id": "a", "prompt": "again"}',
        b'{"id": "c", "prompt": "x", "heat": 1}',
        b'{"id": "d", "prompt": "\xff"}',
        b'{"id": "e", "messages": ' + b"[" * 40 + b"]" * 40 + b"}",
        json.dumps({"id": 7, "messages": [user("x")], "tools": tools}).encode(),
    ]
    entries = parse(dsctl(*BATCH, stdin=b"\r\n".join(lines), status=BAD_REQUEST).stdout)
    errors = {entry["line"]: (entry["id"], entry["error"]["code"]) for entry in entries if "error" in entry}
    assert errors == {**dict.fromkeys([3, 4, 5, 7], (None, "invalid")), 6: ("c", "invalid"), 8: ("e", "too_large")}
    options = {"seed": 1, "ignore_eos": True}
    assert {entry["id"]: entry["tokens"] for entry in entries if "error" not in entry} == {
        "a": client.call("generate", prompt="x", max_tokens=5, **options)["tokens"],
        7: client.call("generate", messages=[user("x")], tools=json.dumps(tools), max_tokens=3, **options)["tokens"],
    }


def test_output_that_was_cut_anywhere_resumes_without_repeating_work(dsctl):
    output = dsctl.home.path / "cut.jsonl"
    whole = dsctl(*BATCH, stdin=requests(6)).stdout
    first_end = whole.index(b"\n")
    for cut in [0, 3, first_end, first_end + 1, len(whole), *random.Random(1).sample(range(len(whole)), 5)]:
        output.write_bytes(whole[:cut])
        dsctl(*BATCH, "-o", output, stdin=requests(6))
        assert tokens_by_id(output.read_bytes()) == tokens_by_id(whole)
        assert output.read_bytes().startswith(whole[: whole.rfind(b"\n", 0, cut + 1) + 1])


def test_a_corrected_line_replaces_its_error(dsctl):
    dsctl(*BATCH, "-o", "fixed.jsonl", stdin=requests(2).replace(b"prompt", b"promt", 1), status=BAD_REQUEST)
    assert "1 before" in dsctl(*BATCH, "-o", "fixed.jsonl", stdin=requests(2)).err
    assert [entry["id"] for entry in parse((dsctl.home.path / "fixed.jsonl").read_bytes())] == [1, 0]


def test_a_token_without_the_scope_ends_the_batch_and_fails_no_line(dsctl, client):
    (dsctl.home.path / "reader").write_text(client.call("token.create", name="reader", scope="read")["token"])
    assert not dsctl(*BATCH, "--token-file=reader", stdin=requests(3), status=UNAUTHORIZED).out


@pytest.mark.parametrize("content", [requests(1), requests(1).strip(), b"notes"])
def test_a_file_that_is_not_batch_output_is_left_alone(dsctl, content):
    path = dsctl.home.path / "other"
    path.write_bytes(content)
    assert "not the output of a batch" in dsctl(*BATCH, "-o", path, stdin=requests(1), status=BAD_REQUEST).err
    assert path.read_bytes() == content


def test_batch_keeps_jobs_in_flight_and_resumes_after_an_interrupt_or_a_stop(build, home, start):
    daemon, dsctl = start(slots=2), Dsctl(build, home)
    client = daemon.connect()
    (home.path / "in").write_bytes(requests(9))
    for ending, status in (
        (lambda p: p.send_signal(signal.SIGINT), -signal.SIGINT),
        (lambda _: daemon.stop(), NO_DAEMON),
    ):
        wait_until(lambda: not jobs_of(client, "dsctl-batch"))
        with dsctl.spawn("batch", "in", "-o", "out", "--ignore-eos") as process:
            wait_until(lambda: [job["priority"] for job in jobs_of(client, "dsctl-batch")] == ["background"] * 4)
            assert "another batch" in dsctl(*BATCH, "in", "-o", "out", status=FAILED).err
            ending(process)
            assert process.wait(TIMEOUT) == status
    start()
    dsctl(*BATCH, "in", "-o", "out")
    assert [name for name, _ in tokens_by_id((home.path / "out").read_bytes())] == list(range(9))


def test_batch_waits_through_a_full_queue(build, home, start):
    client = start(slots=1, max_jobs=1).connect()
    job = occupy(client)
    (home.path / "in").write_bytes(requests(5))
    with Dsctl(build, home).terminal(*BATCH, "in", "-o", "out", "--jobs", 4) as terminal:
        terminal.expect("the queue is full")
        client.call("cancel", job=job)
        assert terminal.finish() == 0
    assert len(tokens_by_id((home.path / "out").read_bytes())) == 5
