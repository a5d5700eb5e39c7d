"""Checkpoints on disk. Whatever happens to the files, the worst outcome is a miss."""

import contextlib
import os
import random
import shutil
import struct

import pytest
from harness import DATA, wait_until
from jobs import bits, cached, chat, job, prefilled, prose, user, words

HEADER_BYTES = 392
REQUEST = job(words(1, 100), 1, temperature=0)


def files(home, pattern="*"):
    return sorted((home.cache_dir / "checkpoints-v1").glob(pattern))


def run_once(start, request=REQUEST, model="micro", **flags):
    daemon = start(model, **flags)
    result = daemon.connect().call("generate", **request)
    daemon.stop()
    return result, daemon


@pytest.mark.parametrize("model", ["micro", "qwen3"])
def test_a_restart_changes_neither_reuse_nor_output(start, model):
    first = [user(prose(1, 200))]
    second = chat([*first, {"role": "assistant", "content": "so"}, user("and?")], 20, logprobs=True)
    daemon = start(model, cache_disk=0)
    client = daemon.connect()
    client.call("generate", **chat(first))
    wanted = client.call("generate", **second)
    daemon.stop()

    run_once(start, chat(first), model)
    got, _ = run_once(start, second, model)
    assert cached(got) == cached(wanted) > 200 and bits(got) == bits(wanted)


def test_files_are_private_and_versioned_from_their_first_byte(start, home):
    run_once(start)
    assert len(files(home, "*.page")) == 99 // 16 and len(files(home, "*.checkpoint")) == 1
    for path in files(home):
        assert path.stat().st_mode & 0o777 == 0o600
        assert struct.unpack_from("<4sI", path.read_bytes()) == (b"DSDC", 1)


def test_files_of_format_1_open_with_their_pins_and_tokens(start, home):
    shutil.copytree(DATA / "checkpoints-v1", home.cache_dir / "checkpoints-v1")
    client = start().connect()
    (entry,) = client.call("cache.list")["entries"]
    assert (entry["tokens"], entry["pinned"], entry["client"]) == (19, True, "fixture")
    client.call("cache.warm", id=entry["id"])
    assert prefilled(client.call("generate", **job(list(range(10, 30))))) == 1


def test_a_long_conversation_writes_each_page_once(start, home):
    client = start().connect()
    tokens = []
    for turn in range(100):
        tokens += words(turn, 24)
        tokens += client.call("generate", **job(tokens, 16))["tokens"]
    entries = client.call("cache.list")["entries"]
    wait_until(lambda: len(files(home, "*.checkpoint")) == len(entries))
    status = client.call("status")

    new_state = len(tokens) * status["pages"]["bytes"] / status["pages"]["tokens"]
    window = 10 * 15 * 64 * 2
    assert new_state < status["cache"]["written_bytes"] < 2 * new_state + len(entries) * window


def test_the_directory_stays_within_its_budget_and_keeps_its_pins(start, home):
    budget = 600_000
    daemon = start(cache_disk=budget, cache_memory=0)
    client = daemon.connect()
    client.call("cache.warm", tokens=REQUEST["tokens"], pin=True)
    for seed in range(10, 40):
        client.call("generate", **job(words(seed, 200)))
        with contextlib.suppress(FileNotFoundError):
            assert sum(path.stat().st_size for path in files(home)) <= budget
    daemon.stop()

    assert budget / 2 < sum(path.stat().st_size for path in files(home)) <= budget
    assert prefilled(run_once(start, cache_disk=budget // 4)[0]) == 1
    assert sum(path.stat().st_size for path in files(home)) <= budget // 4


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 4
    path.write_bytes(data)


DAMAGES = {
    "truncated": lambda path, rng: os.truncate(path, rng.randrange(path.stat().st_size)),
    "header": lambda path, rng: flip(path, rng.randrange(HEADER_BYTES)),
    "payload": lambda path, rng: flip(path, -rng.randrange(1, 1000)),
    "cut short": lambda path, rng: path.rename(f"{path}.tmp"),
}


@pytest.mark.parametrize("pattern", ["*.page", "*.checkpoint"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_costs_one_log_line_and_a_miss(start, home, pattern, damage):
    wanted, _ = run_once(start)
    rng = random.Random(damage + pattern)
    path = rng.choice(files(home, pattern))
    DAMAGES[damage](path, rng)

    got, daemon = run_once(start)
    assert cached(got) == 0 and got["cache_miss"] and bits(got) == bits(wanted)
    assert [path.name in line for line in daemon.stderr.splitlines() if "warning" in line] == [True]
    assert prefilled(run_once(start)[0]) == 1, "and is written again"


def test_a_file_that_vanishes_under_the_daemon_is_a_miss(start, home):
    wanted, _ = run_once(start)
    client = start().connect()
    files(home, "*.page")[0].unlink()
    got = client.call("generate", **REQUEST)
    assert (cached(got), got["cache_miss"]) == (0, "lost") and bits(got) == bits(wanted)


def test_a_file_that_cannot_be_opened_for_now_is_a_miss_and_is_kept(start, home):
    wanted, _ = run_once(start)
    daemon = start()
    client = daemon.connect()
    client.call("cache.pin", all=True)
    page = files(home, "*.page")[0]
    aside = page.rename(home.path / "aside")
    page.symlink_to(page)
    got = client.call("generate", **REQUEST)
    assert (cached(got), got["cache_miss"]) == (0, "lost") and bits(got) == bits(wanted)

    aside.rename(page)
    daemon.stop()
    assert len(files(home, "*.pinned")) == 1 and prefilled(run_once(start)[0]) == 1


@pytest.mark.parametrize("change, reason", [({"kv": "f32"}, "other_settings"), ({"model": "quant"}, "other_model")])
def test_a_checkpoint_under_another_key_is_listed_and_is_a_miss_with_that_reason(start, change, reason):
    daemon = start()
    daemon.connect().call("cache.warm", tokens=REQUEST["tokens"], pin=True)
    daemon.stop()

    daemon = start(**change)
    client = daemon.connect()
    (entry,) = client.call("cache.list")["entries"]
    assert (entry["stale"], entry["pinned"], entry["tokens"], entry["tier"]) == (reason, True, 99, "disk")
    result = client.call("generate", **REQUEST)
    assert (cached(result), result["cache_miss"]) == (0, reason)
    daemon.stop()
    assert daemon.stderr.count("of another model or other settings: 1;") == 1
    assert prefilled(run_once(start)[0]) == 1, "and it still serves its own key"


def test_one_changed_weight_makes_another_model(start, home):
    run_once(start)
    changed = home.path / "changed.gguf"
    shutil.copy(DATA / "micro.gguf", changed)
    flip(changed, changed.stat().st_size // 8 * 4)
    assert run_once(start, model=changed)[0]["cache_miss"] == "other_model"


def test_a_disk_that_takes_nothing_stalls_no_job_and_a_stop_tries_again(start, home):
    daemon = start()
    client = daemon.connect()
    directory = home.cache_dir / "checkpoints-v1"
    directory.rmdir()
    directory.touch()
    for seed in range(5):
        client.call("generate", **job(words(seed, 100), 1))
    wait_until(lambda: "cannot write" in daemon.stderr)
    assert prefilled(client.call("generate", **REQUEST)) == 1

    directory.unlink()
    daemon.stop()
    assert daemon.stderr.count("cannot write") == 1
    assert prefilled(run_once(start)[0]) == 1


def test_a_pin_outlives_the_failure_of_its_write(start, home):
    daemon = start(cache_memory=0)
    client = daemon.connect()
    shutil.rmtree(home.cache_dir)
    home.cache_dir.touch()
    assert client.call("cache.warm", tokens=REQUEST["tokens"], pin=True)["id"]
    wait_until(lambda: "cannot write" in daemon.stderr)
    assert prefilled(client.call("generate", **REQUEST)) == 1


def test_a_disk_that_hangs_stalls_no_job(start, home):
    run_once(start)
    (name,) = (path.name for path in files(home, "*.checkpoint"))
    shutil.rmtree(home.cache_dir)
    client = start(cache_memory=0).connect()
    os.mkfifo(pipe := home.cache_dir / "checkpoints-v1" / f"{name}.tmp")  # opening it waits for a reader
    for seed in range(1, 6):
        assert len(client.call("generate", **job(words(seed, 100), 20))["tokens"]) == 20
    assert cached(client.call("generate", **job(words(2, 100)))) == 0, "its checkpoint is behind the write that hangs"
    assert client.call("status")["cache"]["written_bytes"] == 0
    assert pipe.read_bytes().startswith(b"DSDC")


@pytest.mark.parametrize(("hits_before", "recorded"), [(0, True), (256, False)])
def test_hits_do_not_pile_up_behind_a_disk_that_hangs(start, home, hits_before, recorded):
    run_once(start)
    (name,) = (path.name for path in files(home, "*.checkpoint"))
    shutil.rmtree(home.cache_dir)
    daemon, other = start(), job(words(2, 10), 1)
    client = daemon.connect()
    client.call("generate", **other)
    wait_until(lambda: files(home, "*.checkpoint"))
    (watched,) = files(home, "*.checkpoint")
    os.utime(watched, (0, 0))
    os.mkfifo(pipe := watched.with_name(f"{name}.tmp"))
    for request in [REQUEST] * (1 + hits_before) + [other]:
        client.call("generate", **request)
    pipe.read_bytes()
    daemon.stop()
    assert (watched.stat().st_mtime > 0) == recorded


def test_a_disk_that_hangs_holds_up_a_stop_only_for_its_limit(start, home):
    run_once(start)
    (name,) = (path.name for path in files(home, "*.checkpoint"))
    shutil.rmtree(home.cache_dir)
    daemon = start(stop_limit_ms=1)
    os.mkfifo(home.cache_dir / "checkpoints-v1" / f"{name}.tmp")
    daemon.connect().call("generate", **REQUEST)
    daemon.stop()
    assert "(stop-limit-ms)" in daemon.stderr and not daemon.socket.exists()


def test_a_directory_that_is_deleted_comes_back_with_what_is_in_memory(start, home):
    daemon = start()
    client = daemon.connect()
    wanted = client.call("generate", **REQUEST)
    wait_until(lambda: files(home, "*.checkpoint"))
    home.cache_dir.rename(home.path / "trash")
    client.call("generate", **job(REQUEST["tokens"] + words(5, 40), 1))
    daemon.stop()
    got, _ = run_once(start)
    assert prefilled(got) == 1 and bits(got) == bits(wanted)
    assert daemon.stderr.count("its directory was deleted") == 1


def test_a_second_daemon_on_one_directory_says_so_and_leaves_it_alone(start, home):
    start()
    result, second = run_once(start, socket=home.path / "run/second.sock", state_dir=home.path / "second")
    assert result["finish"] == "length" and "another dsd" in second.stderr and files(home) == []
