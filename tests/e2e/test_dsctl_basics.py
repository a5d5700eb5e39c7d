"""What dsctl does without a daemon: help, options, paths, inspect and logs."""

import json
import re
import shutil

import pytest
from dsctl import BAD_REQUEST, FAILED, NO_DAEMON, Dsctl
from harness import DATA, ROOT, TIMEOUT


@pytest.fixture
def dsctl(build, home):
    return Dsctl(build, home)


def test_help_fits_80_columns_and_the_manual_has_every_command_and_option(dsctl):
    manual = (ROOT / "docs/dsctl.md").read_text()
    overview = dsctl("--help").out
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", overview, re.MULTILINE)
    assert {"run", "cache warm", "inspect"} <= set(commands)
    for command in commands:
        text = dsctl(*command.split(), "--help").out
        assert text.startswith(f"usage: dsctl {command}")
        assert max(map(len, (overview + text).splitlines())) <= 80
        assert f"`{command}" in manual
        for option in re.findall(r"^  (?:-\w, )?(--[][a-z-]+)", text, re.MULTILINE):
            assert f"`{option}" in manual


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ([], "no command"),
        (["frob"], '"frob"'),
        (["cache"], "cache unpin"),
        (["status", "extra"], '"extra"'),
        (["status", "--json=1"], "takes no value"),
        (["inspect"], "MODEL"),
        (["run", "--frob", "x"], "--frob"),
        (["run", "x", "--seed"], "needs a value"),
        (["run", "x", "--seed", "1x"], '"1x"'),
        (["run", "x", "--temperature", "0,5"], '"0,5"'),
        (["run", "x", "--temperature", "nan"], '"nan"'),
        (["run"], "no text"),
        (["run", "--system", "s"], "no text"),
        (["run", "--tokens", "1,-2"], '"-2"'),
        (["run", "x", "--prompt", "y"], "cannot be added"),
        (["run", "x", "--messages", "absent.json"], "absent.json"),
        (["batch", "--jobs", "0"], "1 to 1024"),
        (["cancel", "1", "two"], '"two"'),
        (["cache", "drop"], "--all"),
        (["start"], "no model"),
        (["start", "--slots", "many"], "--slots"),
    ],
)
def test_a_bad_command_line_is_refused_by_its_cause(dsctl, args, cause):
    done = dsctl(*args, status=BAD_REQUEST)
    assert cause in done.err
    assert done.out == ""


@pytest.mark.parametrize("command", ["run x", "status", "stop", "top", "chat", "batch", "queue", "cache list"])
def test_without_a_daemon_the_message_says_how_to_start_one(dsctl, command):
    assert "dsctl start --instance b --model" in dsctl("--instance", "b", *command.split(), status=NO_DAEMON).err


def test_global_options_work_on_either_side_of_the_command(dsctl, home):
    assert dsctl.json("paths")["socket"] == str(home.socket)
    for args in (["--socket=/s", "paths", "--token-file", "/t"], ["--token-file=/t", "paths", "--socket", "/s"]):
        assert {"socket": "/s", "token_file": "/t"}.items() <= dsctl.json(*args).items()
    assert re.fullmatch(r"dsctl \d+\.\d+\.\d+\n", dsctl("--version").out)


def test_inspect_counts_every_tensor_of_a_split_model(dsctl):
    report = dsctl.json("inspect", DATA / "quant-00002-of-00003.gguf")
    assert (report["loadable"], report["shards"], report["architecture"]) == (True, 3, "deepseek41")
    assert sum(row["tensors"] for row in report["types"]) == report["tensors"]
    assert re.search(r"^IQ2_XXS .* 2\.06$", dsctl("inspect", report["file"]).out, re.MULTILINE)


def test_inspect_lists_all_missing_shards_at_once(dsctl, home):
    first = shutil.copy(DATA / "quant-00001-of-00003.gguf", home.path)
    out = dsctl("inspect", first, status=FAILED).out
    assert re.search("error: .*00002-of-00003", out)
    assert re.search("error: .*00003-of-00003", out)


def test_inspect_holds_a_file_to_the_daemons_limit_of_entries(dsctl, home):
    home.config.parent.mkdir(parents=True)
    home.config.write_text("max-gguf-entries = 8\n")
    assert "limit is 8 of each" in dsctl("inspect", DATA / "llama.gguf", status=FAILED).out
    home.config.write_text("no-such-key = 8\n")
    assert dsctl.json("inspect", DATA / "llama.gguf")["loadable"]


def test_a_header_or_a_file_name_cannot_send_control_sequences_to_a_terminal(dsctl, home):
    model = home.path / "\x1b[1m\udcff.gguf"
    model.write_bytes((DATA / "micro.gguf").read_bytes().replace(b"synthetic micro", b"\x1b[2J\xc2\x9b\xffic micro"))
    with dsctl.terminal("inspect", model) as terminal:
        assert terminal.finish() == 0
        assert rb"\x1b[2J\xc2\x9b" in terminal.output
        assert b"\x1b" not in terminal.output
    assert dsctl.json("inspect", model)["file"].endswith("/\x1b[1m\ufffd.gguf")


def test_the_end_of_the_log_reaches_into_the_older_file(dsctl, home):
    home.state_dir.mkdir(parents=True)
    lines = [f"line {i} {'x' * 100}\n" for i in range(600)]
    (home.state_dir / "dsd.log.1").write_text("".join(lines[:300]))
    (home.state_dir / "dsd.log").write_text("".join(lines[300:]) + "unfinished")
    for n in (0, 1, 299, 300, 301, 599, 600, 601):
        assert dsctl("logs", "-n", n).out == "".join(lines[max(600 - n, 0) :])
    assert dsctl("logs", "-n2").out == "".join(lines[-2:])


def test_a_followed_log_loses_no_line_when_it_rotates(dsctl, home):
    home.state_dir.mkdir(parents=True)
    log = home.state_dir / "dsd.log"
    log.write_text("a\n")
    with dsctl.spawn("logs", "-f") as process:
        assert process.stdout.readline() == b"a\n"
        with log.open("a") as file:
            file.write("b\n")
        log.rename(home.state_dir / "dsd.log.1")
        log.write_text("c\n")
        assert process.stdout.read(4) == b"b\nc\n"
        process.stdout.close()
        assert process.wait(TIMEOUT) != 0


def test_log_lines_become_json_objects(dsctl, home):
    home.state_dir.mkdir(parents=True)
    (home.state_dir / "dsd.log").write_text(
        '2026-01-01T00:00:00Z ready: a=b\n2026-01-01T00:00:01Z job=7 client="\\"a\\" b=\\\\" finish=stop queue_ms=0.5\n'
        "2026-01-01T00:00:02Z job=8 owner=007\n"
    )
    assert list(map(json.loads, dsctl("logs", "--json").out.splitlines())) == [
        {"time": "2026-01-01T00:00:00Z", "message": "ready: a=b"},
        {"time": "2026-01-01T00:00:01Z", "job": 7, "client": '"a" b=\\', "finish": "stop", "queue_ms": 0.5},
        {"time": "2026-01-01T00:00:02Z", "job": 8, "owner": "007"},
    ]


def test_paths_names_the_folder_that_models_are_pulled_to(dsctl, home):
    assert dsctl.json("paths")["hub_dir"] == str(home.path / ".cache/huggingface/hub")
    dsctl.env["HF_HUB_CACHE"] = str(home.path / "big-disk")
    assert dsctl.json("paths")["hub_dir"] == str(home.path / "big-disk")
