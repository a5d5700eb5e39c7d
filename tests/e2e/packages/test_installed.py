"""What `make install` and `make deb` put on a machine."""

import contextlib
import os
import re
import shlex
import socket
import subprocess

import pytest
from gateway import CHAT, HELLO, Caller
from harness import ROOT, TIMEOUT
from stranger import execute, public_directory, stranger_of


def test_lintian_has_nothing_to_say(build):
    assert len(packages := list(build.glob("deb/*.deb"))) == 3
    said = execute("lintian", "--allow-root", "--fail-on", "error,warning", *packages)
    assert not re.search("^[EW]: ", said, re.MULTILINE)


def test_the_packages_answer_a_prompt(build):
    with public_directory() as root:
        for package in build.glob("deb/*.deb"):
            execute("dpkg-deb", "--extract", package, root)
        with stranger_of(root / "usr") as stranger, stranger.daemon():
            stranger.asks()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can install a package")
def test_the_package_makes_its_user_and_a_purge_removes_checkpoints_but_no_model(build, tmp_path):
    for directory in ("etc", "var/lib/dpkg"):
        (tmp_path / directory).mkdir(parents=True)
    dpkg = ["dpkg", f"--root={tmp_path}", "--log=/dev/null", "--force-script-chrootless", "--force-depends"]
    execute(*dpkg, "--install", *build.glob("deb/dsd_*.deb"))
    (uid,) = re.findall(r"^dsd:x:(\d+):", (tmp_path / "etc/passwd").read_text(), re.MULTILINE)
    state = (tmp_path / "var/lib/dsd").stat()
    assert (state.st_uid, state.st_mode & 0o777) == (int(uid), 0o700)

    kept = ["lib/dsd/model.gguf", "cache/dsd-unrelated/file"]
    files = [*kept, "cache/dsd/checkpoints-v1/a.page", "cache/dsd-small/checkpoints-v1/a.page"]
    for name in files:
        (tmp_path / "var" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "var" / name).touch()
    execute(*dpkg, "--purge", "dsd")
    assert [name for name in files if (tmp_path / "var" / name).exists()] == kept
    assert not (tmp_path / "usr").exists()


def test_the_installed_tree_answers_dsctl_and_a_program_of_the_users(stranger, prefix):
    (stranger.home / "loop.c").write_text(
        re.search("```c\n(.*?)```", (ROOT / "docs/libdsd.md").read_text(), re.DOTALL)[1]
    )
    stranger.env |= {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    stranger("cc", "loop.c", *shlex.split(stranger("pkg-config", "--cflags", "--libs", "dsd")))
    with stranger.daemon():
        stranger.asks()
        assert '"ready"' in stranger("./a.out")
    version = stranger("pkg-config", "--modversion", "dsd")
    for program in ("dsd", "dsctl", "dsd-gateway"):
        assert stranger(program, "--version") == f"{program} {version}"


def test_neovim_finds_the_plugin_and_its_help(stranger, prefix):
    stranger.env["XDG_DATA_DIRS"] = f"{prefix}/share"
    commands = ["+lua require('dsd').setup()", "+help :DsdChat", "+echo expand('%:t') exists(':DsdChat')", "+qa!"]
    assert stranger("nvim", "--headless", *commands).strip() == "dsd.txt 2"


def test_every_link_of_the_installed_manual_leads_to_a_file_and_its_heading(prefix):
    def anchors(page):
        headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    pages = list((prefix / "share/doc/dsd").rglob("*.md"))
    assert len(pages) > 20
    for page in pages:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.is_file(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"


def test_uninstall_removes_all_that_install_staged_and_nothing_else(make, tmp_path):
    places = [f"DESTDIR={tmp_path}/it's staged", "PREFIX=/opt/a&b"]
    make("install", *places)
    staged = tmp_path / "it's staged/opt/a&b"
    assert 'ExecStart="/opt/a&b/bin/dsd" ' in (staged / "lib/systemd/system/dsd.service").read_text()
    assert not [path for path in staged.rglob("*") if path.is_file() and bytes(tmp_path) in path.read_bytes()]
    (other := staged / "bin/other").touch()
    make("uninstall", *places)
    assert [path for path in staged.rglob("*") if not path.is_dir() or "dsd" in path.name] == [other]


@pytest.mark.parametrize(
    ("manager", "directory"), [("--system", "lib/systemd/system"), ("--user", "share/systemd/user")]
)
def test_the_units_are_sound_and_hide_no_gpu(stranger, prefix, manager, directory):
    units = prefix / directory
    stranger.env |= {"SYSTEMD_UNIT_PATH": f"{units}:", "MANPATH": f"{prefix}/share/man"}
    names = [f"{name}.{kind}" for name in ("dsd", "dsd@small", "dsd-gateway") for kind in ("service", "socket")]
    assert stranger("systemd-analyze", manager, "verify", *names) == ""
    text = "".join(path.read_text() for path in [units / "dsd.service", *units.glob("dsd.service.d/*")])
    assert "NoNewPrivileges=yes" in text
    assert not re.search("^(PrivateDevices|DevicePolicy|DeviceAllow|ProtectClock|ProcSubset)", text, re.MULTILINE)


@contextlib.contextmanager
def activated(stranger, unit, address, notices):
    """Runs the user unit's command when a client comes."""
    text = (stranger.prefix / f"share/systemd/user/{unit}.service").read_text()
    command = shlex.split(re.search("^ExecStart=(.*)", text, re.MULTILINE)[1].replace("%t", str(stranger.home)))
    variables = ["HOME", "XDG_RUNTIME_DIR", f"NOTIFY_SOCKET=@{notices}", "WATCHDOG_USEC=200000"]
    launcher = ["systemd-socket-activate", "-l", address, *(f"--setenv={name}" for name in variables)]
    with subprocess.Popen([*launcher, *command], stderr=subprocess.PIPE, text=True, **stranger.options) as process:
        try:
            assert "Listening on" in process.stderr.readline()
            yield
        finally:
            process.terminate()
        assert process.wait(TIMEOUT) == 0


def test_the_first_client_activates_the_daemon_and_the_gateway(stranger):
    def hear(wanted):
        while wanted not in manager.recv(4096).decode().split("\n"):
            pass

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    stranger("mkdir", "-m", "700", "dsd")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{stranger.home}/gateway")
        manager.settimeout(TIMEOUT)
        with activated(stranger, "dsd", f"{stranger.home}/dsd/dsd.sock", f"{stranger.home}/daemon"):
            stranger.asks()
            with activated(stranger, "dsd-gateway", f"127.0.0.1:{port}", f"{stranger.home}/gateway"):
                http = Caller(port, (stranger.home / ".local/state/dsd/token").read_text().strip())
                assert (
                    http(CHAT, {"messages": HELLO, "max_tokens": 2, "ignore_eos": True})["usage"]["completion_tokens"]
                    == 2
                )
                hear("READY=1")
                hear("WATCHDOG=1")
