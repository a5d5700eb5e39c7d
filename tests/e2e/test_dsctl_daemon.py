"""Starting, stopping, watching and steering the daemon."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from dsctl import BAD_REQUEST, CUT_OFF, ENDLESS, FAILED, NO_DAEMON, Dsctl, occupy
from harness import DATA, TIMEOUT

MICRO = ["--model", DATA / "micro.gguf", "--threads", 1, "--device", "cpu"]


@pytest.fixture
def dsctl(build, home):
    return Dsctl(build, home)


@pytest.fixture
def starting(dsctl):
    """A dsctl whose daemon is stopped after the test."""
    yield dsctl
    with dsctl.spawn("stop") as process:
        process.wait(TIMEOUT)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_start_detaches_and_stop_waits_for_the_exit(starting):
    reader, writer = os.pipe()
    with starting.spawn("start", *MICRO, "--slots=3", pass_fds=[writer]) as process, open(reader, "rb") as inherited:
        os.close(writer)
        assert b"synthetic micro" in process.communicate(timeout=TIMEOUT)[0]
        assert inherited.read() == b""
    status = starting.json("status")
    assert (status["state"], status["slots"]) == ("ready", 3)
    assert os.getsid(status["pid"]) == status["pid"]
    assert re.search(r"^state +ready$", starting("status").out, re.MULTILINE)
    starting("run", "a question", "-n", 1, "--ignore-eos", status=CUT_OFF)
    starting("stop")
    assert not is_running(status["pid"])
    starting("status", status=NO_DAEMON)
    entries = map(json.loads, starting("logs", "--json").out.splitlines())
    assert [entry["output_tokens"] for entry in entries if "job" in entry] == [1]


def test_start_keeps_the_same_model_and_replaces_another_only_if_asked(starting, home):
    starting("start", "--model", DATA / "quant-00001-of-00003.gguf", *MICRO[2:])
    pid = starting.json("status")["pid"]
    other_shard = os.path.relpath(DATA / "quant-00003-of-00003.gguf", home.path)
    assert "already" in starting("start", "--replace", "--model", other_shard).out
    assert "another model" in starting("start", *MICRO, status=FAILED).err
    assert "absent.gguf" in starting("start", "--replace", "--model", "absent.gguf", status=BAD_REQUEST).err
    (home.path / "cut.gguf").write_bytes((DATA / "micro.gguf").read_bytes()[:100000])
    assert "left running" in starting("start", "--replace", "--model", "cut.gguf", status=BAD_REQUEST).err
    assert starting.json("status")["pid"] == pid
    starting("start", "--replace", *MICRO)
    assert starting.json("status")["model"] == "synthetic micro"


def test_starts_at_the_same_moment_all_succeed(starting):
    with starting.spawn("start", *MICRO) as first, starting.spawn("start", *MICRO) as second:
        assert [first.wait(TIMEOUT), second.wait(TIMEOUT)] == [0, 0]


def test_a_failed_start_shows_the_end_of_the_log(starting, home):
    (home.path / "cut.gguf").write_bytes((DATA / "micro.gguf").read_bytes()[:100000])
    assert re.search(r"error: .*cut\.gguf", starting("start", "--model", "cut.gguf", status=FAILED).err)


def test_queue_shows_jobs_and_cancel_ends_them(dsctl, start):
    client = start(slots=1).connect("a\x1b[2J\nb")
    running, waiting = occupy(client), client.submit(**ENDLESS, priority="background")
    assert [job["job"] for job in dsctl.json("queue")["jobs"]] == [running, waiting]
    rows = [line.split() for line in dsctl("queue").out.splitlines()]
    assert rows[2][:5] == [str(waiting), r"a\x1b[2J\x0ab", "background", "queued", "#1"]
    assert "999" in dsctl("cancel", waiting, 999, running, status=BAD_REQUEST).err
    assert [client.events(job)[-1]["result"]["finish"] for job in (running, waiting)] == ["cancelled"] * 2
    assert dsctl("queue", "--recent").out.count("cancelled") == 2


def test_a_warmed_system_message_serves_later_questions_until_it_is_dropped(dsctl, start):
    start()
    system = ["--system", "Answer well. " * 8]

    def cached(question):
        return dsctl.json("run", *system, question, "-n", 1, "--ignore-eos", status=CUT_OFF)["usage"]["cached_tokens"]

    name = dsctl("cache", "warm", *system, "--pin").out.strip()
    assert re.search(f"^{name} .* pinned", dsctl("cache", "list").out, re.MULTILINE)
    dsctl("cache", "drop", "--all")
    assert [entry["id"] for entry in dsctl.json("cache", "list")["entries"]] == [name]
    assert cached("a") >= 24
    assert dsctl.json("cache", "unpin", name[:8]) == {"count": 1}
    assert dsctl("cache", "pin", name).out == "pinned 1 checkpoint\n"
    dsctl("cache", "drop", name)
    dsctl("cache", "drop", name, status=BAD_REQUEST)
    dsctl("cache", "drop", "--all")
    assert cached("b") == 0


def test_a_checkpoint_is_warmed_again_by_its_id_and_nothing_else(dsctl, start):
    start()
    name = dsctl("cache", "warm", "--prompt", "some text").out.strip()
    assert dsctl("cache", "warm", "--id", name[:8], "--priority", "background").out.strip() == name
    for other in (["text"], ["--prompt", "a"], ["--tools", "[]"], ["--system", "a"], ["--no-thinking"]):
        assert "not both" in dsctl("cache", "warm", "--id", name, *other, status=BAD_REQUEST).err


def test_top_gives_one_snapshot_to_a_pipe(dsctl, start):
    job = occupy(start().connect())
    snapshot = dsctl.json("top", "--interval-ms", 10)
    assert [row["job"] for row in snapshot["jobs"]] == [job]
    assert {"decode_tokens_per_s", "prefill_tokens_per_s", "hit_rate", "status"} <= snapshot.keys()
    text = dsctl("top", "--interval-ms", 10).out
    assert "1 of 4 busy" in text
    assert "\x1b" not in text


def next_frame(terminal, rows):
    """The lines of the next picture that has this many."""
    frame = terminal.expect(rf"\x1b\[1H(?:(?!\x1b\[1H).)*\x1b\[{rows}H(?:(?!\x1b\[\d+H).)*(?=\x1b\[1H)")
    return [re.sub(r"\x1b\[\d*[mK]", "", line) for line in re.split(r"\x1b\[\d+H", frame)[1:]]


@pytest.mark.parametrize("ending", ["q", "\x03", signal.SIGTERM])
def test_top_fits_the_terminal_at_any_size_and_restores_it(dsctl, start, ending):
    client = start(slots=1).connect("n" * 100)
    occupy(client)
    for _ in range(19):
        client.submit(**ENDLESS, priority="background")
    with dsctl.terminal("top", "--interval-ms", 20) as terminal:
        for columns, rows, last in ((80, 24, "and 8 more"), (30, 13, "and 19 more"), (200, 40, "")):
            terminal.resize(columns, rows)
            lines = next_frame(terminal, rows)
            assert max(map(len, lines)) <= columns
            assert lines[-1] == last
            assert columns < 80 or lines[10].endswith("WAIT")
        terminal.type(ending) if isinstance(ending, str) else terminal.process.send_signal(ending)
        assert terminal.finish() == (0 if isinstance(ending, str) else -ending)
        assert terminal.output.endswith(b"\x1b[?25h\x1b[?1049l")
