"""Listing and removing downloads, in a cache that other programs share."""

import resource
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from checkpoint import Gguf, checkpoint_of
from dsctl import BAD_REQUEST, FAILED, Dsctl
from fake_hub import hold
from harness import DATA, TIMEOUT, wait_until


@pytest.fixture
def dsctl(build, home):
    return Dsctl(build, home)


def listing(dsctl):
    return {row.pop("name"): row for row in dsctl.json("models")["models"]}


def test_removal_frees_one_model_and_the_last_leaves_nothing(dsctl, hub):
    assert listing(dsctl) == {}
    shards = {f"Q4_0/m-Q4_0-0000{i}-of-00002.gguf": bytes([i]) * 100 for i in (1, 2)}
    hub.publish("org/m", {**shards, "m-Q8_0.gguf": b"eight"})
    first, kept = hub.pull("org/m:Q4_0"), Path(hub.pull("org/m:Q8_0"))
    whole = {"path": first, "bytes": 200, "complete": True, "own": True, "in_use": False}
    assert listing(dsctl)["org/m:Q4_0"] == whole and "org/m:Q8_0" in dsctl("models", "list").out
    assert "choose a quant" in dsctl("models", "remove", "org/m", status=BAD_REQUEST).err
    assert dsctl.json("models", "remove", "org/m:q4_0") == {"removed": "org/m:Q4_0", "freed_bytes": 200}
    assert "not in the cache" in dsctl("models", "remove", "org/m:Q4_0", status=BAD_REQUEST).err
    assert kept.read_bytes() == b"eight"
    dsctl("models", "remove", "org/m")
    assert not list(hub.cache.glob("models--*"))


def test_a_blob_stays_for_as_long_as_another_revision_needs_it(dsctl, hub):
    for _ in range(2):
        hub.publish("org/m", {"m-Q8_0.gguf": b"same"})
        newest = Path(hub.pull("org/m"))
    (older,) = listing(dsctl).keys() - {"org/m:Q8_0"}
    assert dsctl.json("models", "remove", older)["freed_bytes"] == 0 and newest.read_bytes() == b"same"
    assert dsctl.json("models", "remove", "org/m")["freed_bytes"] == 4


def test_what_another_program_fetched_stays_even_after_a_pull(dsctl, hub, home):
    files = hub.publish("org/m", {"m-Q8_0.gguf": b"theirs", "m-Q4_0.gguf": b"ours"})
    (blobs := hub.cache / "models--org--m/blobs").mkdir(parents=True)
    (blobs / files["m-Q8_0.gguf"].etag).write_bytes(b"theirs")
    theirs = Path(hub.pull("org/m:Q8_0"))
    hub.pull("org/m:Q4_0")
    (notes := theirs.with_name("README.md")).write_text("notes")
    (elsewhere := home.path / "mine.gguf").write_text("mine")
    theirs.with_name("m-F16.gguf").symlink_to(elsewhere)
    for name in ("org/m:Q8_0", "org/m:F16"):
        assert "not fetched by dsd" in dsctl("models", "remove", name, status=BAD_REQUEST).err
    dsctl("models", "remove", "org/m:Q4_0")
    assert [row["own"] for row in listing(dsctl).values()] == [False, False]
    assert theirs.exists() and notes.exists() and elsewhere.exists()


def test_a_model_stays_while_any_instance_serves_it(dsctl, hub, start, home):
    hub.publish("org/m", {"m-F32.gguf": (DATA / "llama.gguf").read_bytes()})
    hub.pull("org/m")
    daemon = start("org/m", socket=home.path / "other.sock")
    assert listing(dsctl)["org/m:F32"]["in_use"]
    assert "in use" in dsctl("models", "remove", "org/m", status=FAILED).err
    daemon.stop()
    dsctl("models", "remove", "org/m")


def test_an_unfinished_pull_can_be_removed_once_it_has_ended(dsctl, hub):
    release = threading.Event()
    files = hub.publish("org/m", {f"m-Q8_0-0000{i}-of-00002.gguf": bytes([i]) * 100 for i in (1, 2)})
    files["m-Q8_0-00002-of-00002.gguf"].faults.append(hold(10, release))
    with hub.spawn("org/m") as pull:
        try:
            wait_until(lambda: [row["bytes"] for row in listing(dsctl).values()] == [100, 10])
            assert "being pulled" in dsctl("models", "remove", "org/m:unfinished", status=FAILED).err
        finally:
            pull.kill()
            pull.wait(TIMEOUT)
            release.set()
    for name, row in listing(dsctl).items():
        assert not row["complete"]
        dsctl("models", "remove", name)
    assert not list(hub.cache.glob("models--*"))


def test_what_a_killed_conversion_left_can_be_removed(dsctl, hub):
    hub.publish("org/m", checkpoint_of(Gguf(DATA / "llama.gguf")).files())
    limit = (resource.RLIMIT_FSIZE, (4096, 4096))  # its signal kills the pull as it writes
    Path(hub.pull("org/m")).unlink()
    command = dsctl.command(["pull", "org/m"])
    killed = subprocess.run(command, env=hub.env, cwd=hub.cache, preexec_fn=lambda: resource.setrlimit(*limit))
    assert killed.returncode == -signal.SIGXFSZ
    dsctl("models", "remove", "org/m:unfinished")
    assert not list(hub.cache.glob("models--*/snapshots"))


def test_an_import_goes_with_its_checkpoint(dsctl, hub):
    hub.publish("org/m", checkpoint_of(Gguf(DATA / "llama.gguf")).files())
    hub.pull("org/m")
    assert list(listing(dsctl)) == ["org/m:Q8_0"]
    dsctl("models", "remove", "org/m")
    assert not list(hub.cache.glob("models--*"))
