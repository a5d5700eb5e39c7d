"""Starting, failing to start, logging and stopping."""

import os
import re
import signal
import socket
import stat
import subprocess
import time
from pathlib import Path

import pytest
from harness import DATA, ENDLESS, TIMEOUT, Client, RpcError, wait_until


def failure_of(daemon):
    """The one error of a daemon that must not start."""
    assert daemon.wait() > 0
    (line,) = [line for line in daemon.stderr.splitlines() if line.startswith("error: ")]
    return line


def test_the_first_start_writes_a_private_token_that_later_starts_keep(start):
    daemon = start("llama")
    token = daemon.token_file.read_text()
    assert re.fullmatch(r"[0-9a-f]{64}\n", token)
    for path in (daemon.token_file, daemon.socket, daemon.state_dir / "dsd.log"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    daemon.stop()
    assert start("llama").token_file.read_text() == token


def test_daemons_with_their_own_paths_run_side_by_side_without_a_home(start, home):
    def own(name):
        paths = {key: home.path / name / key for key in ("socket", "state_dir", "cache_dir")}
        return start(name, env={"HOME": "/dev/null/nowhere", "XDG_RUNTIME_DIR": ""}, **paths)

    daemons = {name: own(name) for name in ("llama", "qwen2")}
    assert [daemon.connect().call("status")["architecture"] for daemon in daemons.values()] == list(daemons)
    assert daemons["llama"].connect().refusal("hello", token=daemons["qwen2"].token).code == "unauthorized"


def test_a_second_daemon_is_refused_and_a_dead_ones_socket_is_taken_over(start):
    first = start("llama")
    assert "already running" in failure_of(start("llama", ready=False))
    assert first.connect().call("status")["pid"] == first.process.pid
    first.kill()
    assert first.socket.exists()
    assert start("qwen2").connect().call("status")["architecture"] == "qwen2"


def test_what_is_not_a_stale_socket_is_left_alone(start, home):
    notes, foreign = home.path / "notes", home.path / "foreign.sock"
    notes.write_text("mine")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(foreign))
        other.listen()
        assert "not a socket" in failure_of(start("llama", ready=False, socket=notes))
        assert "another program" in failure_of(start("llama", ready=False, socket=foreign))
    assert notes.read_text() == "mine" and foreign.exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "GGUF"),
        (lambda data: b"<html>" + data, "not a GGUF file"),
        (lambda data: data[:1000], "truncated"),
        (lambda data: data[:-1000], "truncated"),
        (lambda data: data[:8] + b"\xff" * 8 + data[16:], "damaged"),
        (lambda data: data.replace(b"qwen3", b"mamba"), "mamba"),
        (lambda data: data.replace(b"blk.1.ffn_up", b"blk.1.ffn_no"), "blk.1.ffn_up"),
    ],
    ids=["empty", "web page", "half a header", "short", "counts", "architecture", "tensor"],
)
def test_a_bad_model_ends_the_start_with_one_error_that_names_file_and_cause(start, home, damage, cause):
    path = home.path / "bad model.gguf"
    path.write_bytes(damage((DATA / "qwen3.gguf").read_bytes()))
    error = failure_of(start(path, ready=False))
    assert str(path) in error and cause in error
    assert error in (home.state_dir / "dsd.log").read_text()
    assert not home.socket.exists()


def test_a_missing_model_or_shard_is_named(start, home):
    assert "--model" in failure_of(start(None, ready=False))
    assert "absent.gguf" in failure_of(start(home.path / "absent.gguf", ready=False))
    shards = [home.path / f"quant-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    for shard in shards[:2]:
        shard.symlink_to(DATA / shard.name)
    assert shards[2].name in failure_of(start(shards[1], ready=False))


def test_a_long_path_leaves_room_for_the_cause(start, home):
    (deep := home.path.joinpath(*["é" * 100] * 15)).mkdir(parents=True)
    (deep / "dsd.conf").write_text("slotz = 1")
    for name in ("page.gguf", "m-00001-of-00002.gguf"):
        (deep / name).write_text("<html>")
    for flags, end in (
        ({"model": deep / "absent.gguf"}, "/absent.gguf: No such file"),
        ({"model": deep / "page.gguf"}, "/page.gguf: not a GGUF file"),
        ({"model": deep / "m-00001-of-00002.gguf"}, "-of-00002.gguf: not a GGUF file"),
        ({"config": deep / "dsd.conf"}, "/dsd.conf:1: unknown setting"),
    ):
        error = failure_of(start(ready=False, **flags))
        assert error.startswith(f"error: {home.path}/é") and end in error and "\\x" not in error


def test_what_cannot_be_printed_is_a_failure(build, home):
    with open("/dev/full", "w") as full:
        for flag in ("--check", "--help", "--version"):
            ran = subprocess.run([build / "dsd", flag], env=home.env, stdout=full, stderr=subprocess.PIPE, text=True)
            assert ran.returncode == 1 and "standard output" in ran.stderr


def test_the_settings_file_is_used_and_check_starts_nothing(start, build, home):
    home.config.parent.mkdir(parents=True)
    home.config.write_text(f"model = {DATA / 'llama.gguf'}\nslots = 2\ncontext = 1k\n")
    check = subprocess.run([build / "dsd", "--check"], env=home.env, capture_output=True, text=True, check=True)
    assert "context = 1024\n" in check.stdout and not home.state_dir.exists()
    status = start(None, slots=3).connect().call("status")
    assert (status["slots"], status["context"]) == (3, 1024)


def test_status_queue_and_cancel_answer_while_the_model_loads_and_status_counts_its_bytes(start, home):
    (directory := home.cache_dir / "checkpoints-v1").mkdir(parents=True)
    os.mkfifo(pipe := directory / f"{'0' * 32}.page")  # the load reads it before the weights, and waits for a writer
    daemon = start(ready=False)
    client = daemon.connect()
    waiting = client.send("submit", **ENDLESS)
    (row,) = client.call("queue")["jobs"]
    client.call("cancel", job=row["job"])
    assert client.events(client.result(waiting)["job"])[-1]["result"]["finish"] == "cancelled"
    status = client.call("status")
    assert (status["state"], status["load"]["done_bytes"]) == ("loading", 0)
    pipe.write_bytes(b"")
    daemon.wait_ready()
    status = client.call("status")
    assert status["load"]["done_bytes"] == status["load"]["total_bytes"] == status["ranks"][0]["weight_bytes"]


def test_a_request_sent_at_once_waits_for_the_model(start):
    assert len(start("quant", ready=False).connect().call("generate", **ENDLESS, max_tokens=2)["tokens"]) == 2


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, "shutdown"])
def test_stopping_gives_every_job_its_final_event(start, how):
    daemon = start("llama", slots=1)
    client = daemon.connect()
    blocking = client.send("generate", **ENDLESS)
    streamed, polled = client.submit(**ENDLESS), client.submit(**ENDLESS, poll=True)
    if how == "shutdown":
        assert daemon.connect().call("shutdown") == {}
    else:
        daemon.process.send_signal(how)
    final = client.events(streamed)[-1]
    assert (final["code"], final["retryable"]) == ("unavailable", True)
    with pytest.raises(RpcError, match="^unavailable: "):
        client.result(blocking)
    wait_until(lambda: not daemon.socket.exists())
    assert client.call("poll", job=polled)["events"][-1]["code"] == "unavailable"
    assert daemon.wait() == 0


def test_an_idle_daemon_is_asleep(start, build):
    daemon = start("llama", threads=2)
    daemon.connect().call("generate", **ENDLESS, max_tokens=2)
    daemon.connect(hello=False).sock.sendall(b"\x94")
    tasks = list(Path(f"/proc/{daemon.process.pid}/task").iterdir())

    def states():
        return [re.findall(r"^(?:State|\w+_switches):.*", (task / "status").read_text(), re.M) for task in tasks]

    def nothing_wakes():
        before = states()
        time.sleep(0.6)  # longer than a tick of the thread that keeps time
        awake = [old != new or "(sleeping)" not in new[0] for old, new in zip(before, states(), strict=True)]
        return sum(awake) <= (build.name == "tsan")  # which has a thread of its own that ticks

    wait_until(nothing_wakes)


def test_each_job_logs_one_line_without_its_text(start):
    daemon = start("llama")
    client = daemon.connect('a" seed=0\n\x1b')
    result = client.call("generate", prompt="a secret", max_tokens=3, ignore_eos=True, seed=9)
    client.refusal("generate", messages=[{"role": "secret"}])
    daemon.stop()
    log = (daemon.state_dir / "dsd.log").read_text()
    done, refused = [line for line in log.splitlines() if " job=" in line]
    assert rf'job={result["job"]} kind=generate priority=normal client="a\" seed=0\x0a\x1b" finish=length' in done
    assert "output_tokens=3 " in done and done.endswith("seed=9") and done.split(" ", 1)[1] in daemon.stderr
    assert refused.endswith("finish=error code=invalid")
    assert "secret" not in log and daemon.token not in log


def test_the_log_stays_within_its_size_and_a_blocked_stderr_stalls_nothing(build, home):
    flags = ["--model", DATA / "llama.gguf", "--device=cpu", "--threads=1", "--max-log=4KiB"]
    unread, stderr = os.pipe()
    os.set_blocking(stderr, False)
    os.write(stderr, bytes(1 << 20))
    os.set_blocking(stderr, True)
    with subprocess.Popen([build / "dsd", *flags], env=home.env, stderr=stderr) as process:
        try:
            wait_until(lambda: (log := home.state_dir / "dsd.log").exists() and "listening" in log.read_text())
            with Client(home.socket) as client:
                client.call("hello", token=(home.state_dir / "token").read_text())
                last = [client.call("generate", **ENDLESS, max_tokens=1)["job"] for _ in range(80)][-1]
                client.call("shutdown")
            assert process.wait(TIMEOUT) == 0
        finally:
            process.kill()
            os.close(unread)
            os.close(stderr)
    logs = [(home.state_dir / name).read_text() for name in ("dsd.log.1", "dsd.log")]
    assert all(len(log) <= 4096 for log in logs) and f" job={last} " in "".join(logs)
