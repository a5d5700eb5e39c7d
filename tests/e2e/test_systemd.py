"""Socket activation, readiness and the watchdog, against a stand-in for systemd and systemd-socket-activate."""

import contextlib
import re
import select
import shutil
import signal
import socket
import subprocess

import pytest
from dsctl import Dsctl
from harness import DATA, ROOT, SANITIZER_MARKS, TIMEOUT, Client, wait_until

FLAGS = ["--model", DATA / "llama.gguf", "--device=cpu", "--threads=1"]
# Stdin becomes descriptor 3, in a process whose pid is known.
PASS_ON = ["sh", "-c", 'LISTEN_PID=$$ exec "$@" 3<&0 </dev/null', "sh"]


@contextlib.contextmanager
def running(command, home, stdin=subprocess.DEVNULL, **env):
    with subprocess.Popen(command, env={**home.env, **env}, stdin=stdin, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def activation(build, home, path, model=DATA / "llama.gguf"):
    """Listens as systemd does. Gives a function that waits for the first caller, and only then starts the daemon."""

    def activate():
        assert select.select([listener], [], [], TIMEOUT)[0]
        command = [*PASS_ON, build / "dsd", *FLAGS, "--model", model]
        daemons.enter_context(running(command, home, listener, LISTEN_FDS="1"))

    with socket.socket(socket.AF_UNIX) as listener, contextlib.ExitStack() as daemons:
        listener.bind(str(path))
        listener.listen()
        yield activate


def ending_of(process):
    stderr = process.communicate(timeout=TIMEOUT)[1]
    assert not any(mark in stderr for mark in SANITIZER_MARKS), stderr
    return process.returncode, stderr


def generate_and_stop(client, home):
    token = home.state_dir / "token"
    wait_until(token.exists)
    client.call("hello", token=token.read_text())
    assert len(client.call("generate", tokens=[1], max_tokens=1)["tokens"]) == 1
    client.call("shutdown")


def test_a_passed_socket_serves_those_who_came_early_and_outlives_the_daemon(build, home):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path := home.path / "passed.sock"))
        listener.listen()
        for _ in range(2):
            with (
                Client(path) as early,
                running([*PASS_ON, build / "dsd", *FLAGS], home, listener, LISTEN_FDS="1") as dsd,
            ):
                generate_and_stop(early, home)
                status, stderr = ending_of(dsd)
            assert status == 0 and f"listening on {path}" in stderr and not home.socket.parent.exists()


@pytest.mark.parametrize("flags", [[], ["--token-file=~/.local/state/dsd/token"]])
def test_the_first_client_gets_in_with_the_token_that_its_coming_makes(build, home, flags):
    path = home.path / "passed.sock"
    with (
        activation(build, home, path) as activate,
        Dsctl(build, home).spawn("status", "--socket", path, *flags) as dsctl,
    ):
        activate()
        assert dsctl.wait(TIMEOUT) == 0


@pytest.mark.parametrize(
    ("family", "listens", "count", "cause"),
    [
        (socket.AF_UNIX, False, "1", "Accept=no"),
        (socket.AF_UNIX, True, "2", "one ListenStream="),
        (socket.AF_INET, True, "1", "a Unix socket"),
    ],
)
def test_a_socket_of_the_wrong_kind_is_refused_by_its_cause(build, home, family, listens, count, cause):
    with socket.socket(family) as passed:
        passed.bind(str(home.path / "passed.sock") if family == socket.AF_UNIX else ("127.0.0.1", 0))
        if listens:
            passed.listen()
        with running([*PASS_ON, build / "dsd", *FLAGS], home, passed, LISTEN_FDS=count) as dsd:
            status, stderr = ending_of(dsd)
    assert status == 1 and cause in stderr


def test_sockets_that_were_meant_for_another_process_are_ignored(start):
    assert start("llama", env={"LISTEN_PID": "1", "LISTEN_FDS": "1"}).socket.exists()


@pytest.mark.skipif(not shutil.which("systemd-socket-activate"), reason="systemd is not installed")
def test_systemd_socket_activate_starts_the_daemon_for_its_first_client(build, home):
    path = home.path / "activated.sock"
    with running(["systemd-socket-activate", "-l", path, "-E", "HOME", build / "dsd", *FLAGS], home) as dsd:
        assert "Listening on" in dsd.stderr.readline()
        with Client(path) as client:
            generate_and_stop(client, home)
        assert ending_of(dsd)[0] == 0 and path.exists()


@pytest.mark.parametrize("abstract", [False, True])
def test_the_manager_hears_of_readiness_life_reloading_and_stopping(start, home, abstract):
    def hear(wanted):
        while wanted not in manager.recv(4096).decode().split("\n"):
            pass

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        name = str(home.path / "notify")
        manager.bind("\0" * abstract + name)
        manager.settimeout(TIMEOUT)
        daemon = start("llama", ready=False, env={"NOTIFY_SOCKET": "@" * abstract + name, "WATCHDOG_USEC": "400000"})
        hear("READY=1")
        assert daemon.connect().call("status")["state"] == "ready"
        hear("WATCHDOG=1")
        hear("WATCHDOG=1")
        daemon.process.send_signal(signal.SIGHUP)
        hear("RELOADING=1")
        hear("READY=1")
        daemon.process.terminate()
        hear("STOPPING=1")
        assert daemon.wait() == 0


def system_calls(names):
    """With the groups spelt out."""
    groups = [name for name in names if name.startswith("@")]
    if not groups:
        return set(names)
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", *groups], text=True)
    return set(names) - set(groups) | system_calls(re.findall(r"^ +([@\w-]+)$", listing, re.M))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_the_units_filter_allows_the_system_calls_that_the_sources_name():
    listed = re.search(r"^SystemCallFilter=(.*)", (ROOT / "packaging/systemd/filters.conf").read_text(), re.M)[1]
    parts = ("base", "conf", "daemon", "engine", "client/gateway", "client/libdsd")
    text = "".join(path.read_text() for part in parts for path in (ROOT / part).rglob("*.c"))
    named = set(re.findall(r"(?<![\w.>])(\w+)\(", text) + re.findall(r"\bSYS_(\w+)", text))
    own = set(re.findall(r"^\w[\w *]*?(\w+)\(", text, re.M))
    used = (named - own) & system_calls(["@known"])
    assert "mincore" in used and used - system_calls(listed.split()) - {"syscall", "getpagesize"} == set()
