"""What goes wrong under a running daemon has a stated outcome, and never is a wrong answer."""

import errno
import mmap
import os
import resource
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import starter
from harness import DATA, ENDLESS, model_file, wait_until
from jobs import bits, job, prefilled, wait_for_state, words
from make_model import MICRO
from model_files import save
from test_lifecycle import failure_of
from test_shapes import with_nan

REQUEST = job(words(1, 40))


@pytest.fixture
def model(home):
    path = shutil.copy(model_file("micro"), home.path / "model.gguf")
    os.utime(path, (0, 0))
    return path


def truncate(path):
    os.truncate(path, 0)


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(bytes(1024))


@pytest.mark.parametrize("damage", [truncate, overwrite])
def test_a_model_that_changes_under_running_jobs_ends_them_and_the_daemon_by_name(start, model, damage):
    daemon = start(model, slots=1, threads=2)
    client = daemon.connect()
    jobs = [client.submit(**ENDLESS) for _ in range(2)]
    wait_for_state(client, jobs[0], "decode")
    damage(model)
    for final in (client.events(job_id)[-1] for job_id in jobs):
        assert final["code"] == "internal" and f"{model} was changed" in final["message"]
    assert f"{model} was changed" in failure_of(daemon) and daemon.wait() == 1


def overwrite_and_restore_the_time(path):
    overwrite(path)
    os.utime(path, (0, 0))


def unprotect_and_write_through_a_mapping(path):
    path.chmod(0o700)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[-4096:] = bytes(4096)


@pytest.mark.parametrize("damage", [truncate, overwrite_and_restore_the_time, unprotect_and_write_through_a_mapping])
def test_an_idle_daemon_tokenizes_nothing_with_a_changed_model(start, model, damage):
    daemon = start(model)
    damage(model)
    assert f"{model} was changed" in daemon.connect().refusal("tokenize", text="hello").message
    assert daemon.wait() == 1


def test_a_model_that_is_touched_linked_or_given_another_mode_goes_on_serving(start, home, model):
    client = start(model).connect()
    wanted = client.call("generate", **REQUEST, cache=False)
    for harmless in (model.touch, lambda: model.chmod(0o600), lambda: os.link(model, home.path / "link"), model.touch):
        harmless()
        assert bits(client.call("generate", **REQUEST, cache=False)) == bits(wanted)


def test_a_model_that_is_replaced_by_a_rename_or_deleted_goes_on_serving(start, home, model):
    client = start(model).connect()
    wanted = client.call("generate", **REQUEST, cache=False)
    os.rename(shutil.copy(DATA / "llama.gguf", home.path / "next"), model)
    assert bits(client.call("generate", **REQUEST, cache=False)) == bits(wanted)
    model.unlink()
    assert bits(client.call("generate", **REQUEST, cache=False)) == bits(wanted)


@pytest.mark.parametrize(
    "part",
    [
        "exp_probs_b.bias",
        "indexer.attn_k.weight",
        "indexer.k_norm.weight",
        "indexer.attn_q_b.weight",
        "indexer.proj.weight",
    ],
)
def test_nan_in_a_weight_that_only_selects_stops_the_start(start, home, part):
    sound = MICRO.build(1)
    name = [tensor.name for tensor in sound.tensors if tensor.name.endswith(part)][-1]
    assert f"{name} holds NaN" in failure_of(start(save(with_nan(sound, name, row=-1), home), ready=False))


def test_a_step_past_its_limit_fails_the_jobs_and_ends_the_daemon(start):
    daemon = start(step_limit_ms=1, step_ms=3600000, chunk=4096, prefill="full")
    error = daemon.connect().refusal("generate", **job(words(1, 30000)))
    assert error.code == "internal" and "longer than the limit of 1 ms" in error.message
    assert error.message in failure_of(daemon)


def test_on_a_full_disk_jobs_go_on_and_a_stop_saves_what_it_then_can(start, home):
    daemon = start()
    client = daemon.connect()
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    wanted = client.call("generate", **REQUEST)
    wait_until(lambda: "cannot write" in daemon.stderr)
    assert prefilled(client.call("generate", **REQUEST)) == 1
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    daemon.stop()
    got = start().connect().call("generate", **REQUEST)
    assert prefilled(got) == 1 and bits(got) == bits(wanted) and not list(home.cache_dir.rglob("*.tmp"))


def with_mounts(build, home, mounts):
    """A directory whose dsd runs in a namespace of its own, after these commands."""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{mounts}; exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a file system in a namespace")
    (program := home.path / "dsd").write_text(f'#!/bin/sh\nexec {shlex.join([*command, str(build / "dsd")])} "$@"\n')
    program.chmod(0o700)
    return home.path


@pytest.mark.parametrize("room", [0, 8192])
def test_a_file_system_that_fills_costs_no_job_and_keeps_no_half_written_file(build, home, room):
    home.cache_dir.mkdir(parents=True)
    with starter(with_mounts(build, home, f"mount -t tmpfs -o size=16m none {home.cache_dir}"), home) as start:
        daemon = start(cache_disk="1GiB")
        client, disk = daemon.connect(), Path(f"/proc/{daemon.process.pid}/root{home.cache_dir}")
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            (disk / "filler").write_bytes(bytes(17 << 20))
        os.truncate(disk / "filler", (disk / "filler").stat().st_size - room)
        wanted = client.call("generate", **REQUEST)
        wait_until(lambda: os.strerror(errno.ENOSPC) in daemon.stderr)
        got = client.call("generate", **REQUEST)
        assert prefilled(got) == 1 and bits(got) == bits(wanted)
        wait_until(lambda: not list(disk.rglob("*.tmp")))


def test_on_a_read_only_file_system_tokens_and_checkpoints_serve_and_jobs_go_on(start, build, home):
    daemon = start()
    wanted = daemon.connect().call("generate", **REQUEST)
    daemon.stop()
    read_only = "; ".join(f"mount -o bind,ro {path} {path}" for path in (home.state_dir, home.cache_dir))
    with starter(with_mounts(build, home, read_only), home) as start_there:
        daemon = start_there()
        client = daemon.connect()
        got = client.call("generate", **REQUEST)
        assert prefilled(got) == 1 and bits(got) == bits(wanted)
        assert [prefilled(client.call("generate", **job(words(2, 40)))) for _ in range(2)] == [40, 1]
        assert os.strerror(errno.EROFS) in client.refusal("token.create", name="alice").message
        wait_until(lambda: "logging to stderr only" in daemon.stderr and "cache: cannot write" in daemon.stderr)


def test_where_nothing_can_be_written_only_a_missing_token_stops_the_start(start, home):
    (blocked := home.path / "file").touch()
    assert str(blocked) in failure_of(start("llama", ready=False, state_dir=blocked))
    (home.state_dir / "dsd.log").mkdir(parents=True)
    daemon = start("llama", cache_dir=blocked)
    assert [prefilled(daemon.connect().call("generate", **REQUEST)) for _ in range(2)] == [40, 1]
    wait_until(lambda: "logging to stderr only" in daemon.stderr and "stay in memory only" in daemon.stderr)
