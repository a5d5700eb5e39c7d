"""dsctl run, held to what the same request gives through the socket."""

import json
import re
import signal
import subprocess

import pytest
from dsctl import BAD_REQUEST, CUT_OFF, NO_DAEMON, OVERFLOW, UNAUTHORIZED, Dsctl, jobs_of, occupy, user
from harness import DATA, TIMEOUT, wait_until
from model_files import save
from reciters import reciter

FLAGS = ["--seed", 1, "--max-tokens", 8, "--ignore-eos", "--logprobs"]
OPTIONS = {"seed": 1, "max_tokens": 8, "ignore_eos": True, "logprobs": True}
ENDLESS_FLAGS = ["--prompt", "x", "--ignore-eos"]
TOOLS = '[{"type": "function", "function": {"name": "f", "parameters": {"z": 1.0, "a": 2}}}]'
TURNS = [user("one\ntwo"), {"role": "assistant", "content": "é"}, user("three")]


@pytest.fixture
def dsctl(build, daemon):
    return Dsctl(build, daemon.home)


def assert_same_request(dsctl, client, args, request, stdin=b""):
    """Log-probabilities are equal only if the prompts were."""
    got = dsctl.json("run", *FLAGS, *args, status=CUT_OFF, stdin=stdin)
    expected = client.call("generate", **OPTIONS, **request)
    assert (got["tokens"], got["logprobs"]) == (expected["tokens"], expected["logprobs"])


@pytest.mark.parametrize(
    ("args", "stdin", "request_"),
    [
        (["two", "words"], b"", {"messages": [user("two words")]}),
        ([], b"\xef\xbb\xbf\r\n  a\r\nb\rc\r\n\r\n", {"messages": [user("  a\nb\nc")]}),
        (["- a\n- b", "-5 + x = 3"], b"", {"messages": [user("- a\n- b -5 + x = 3")]}),
        (["why"], b"text\n", {"messages": [user("text\n\nwhy")]}),
        (["why", "--no-stdin"], b"text\n", {"messages": [user("why")]}),
        (["-s", "brief", "q"], b"", {"messages": [{"role": "system", "content": "brief"}, user("q")]}),
        (["q", "--no-thinking"], b"", {"messages": [user("q")], "thinking": False}),
        (["q", "--reasoning-effort", 7], b"", {"messages": [user("q")], "reasoning_effort": 7}),
        (["q", "--tools", TOOLS], b"", {"messages": [user("q")], "tools": TOOLS}),
        (["--raw", "b"], b"a\n", {"prompt": "a\nb"}),
        (["--prompt", "<think>", "--special"], b"unused", {"prompt": "<think>", "special": True}),
        (["--tokens", "[5, 6,7]"], b"", {"tokens": [5, 6, 7]}),
        (
            ["--prompt=a", "-t", 3, "--top-k", 9, "--top-p", 0.9, "--min-p", 0.01, "--no-cache", "--prefill", "full"],
            b"",
            {"prompt": "a", "temperature": 3, "top_k": 9, "top_p": 0.9, "min_p": 0.01},
        ),
    ],
)
def test_flags_operands_and_stdin_make_the_request(dsctl, client, args, stdin, request_):
    assert_same_request(dsctl, client, args, request_, stdin)


def test_every_option_of_the_daemon_has_a_flag(dsctl, daemon):
    with daemon.connect(hello=False) as client:
        options = set(client.call("hello", token=daemon.token)["options"]) - {"notify", "poll", "files"}
    flags = re.findall(r"--(?:\[no-\])?([a-z-]+)", dsctl("run", "--help").out)
    assert options <= {flag.replace("-", "_") for flag in flags}


@pytest.mark.parametrize("content", [TURNS, {"version": 1, "messages": TURNS}])
def test_a_file_saved_on_windows_reads_as_a_clean_one(dsctl, client, content):
    text = "\ufeff\n" + json.dumps(content, indent=2, ensure_ascii=False) + "\n\n"
    (dsctl.home.path / "m.json").write_bytes(text.replace("\n", "\r\n").encode())
    assert_same_request(dsctl, client, ["--messages", "m.json"], {"messages": TURNS})


def test_a_file_may_be_under_a_tilde_have_an_odd_name_and_spell_roles_in_capitals(dsctl, daemon, client):
    turns = [{"role": "System", "content": "old"}, {"role": "USER", "content": "Hi"}]
    (dsctl.home.path / "my; chat.json").write_text(json.dumps(turns))
    (dsctl.home.path / "a token").write_text(daemon.token)
    args = ["--token-file=~/a token", "--messages=~/my; chat.json", "--system", "new"]
    assert_same_request(dsctl, client, args, {"messages": [{"role": "system", "content": "new"}, user("Hi")]})


def test_every_command_reads_a_tilde_that_the_shell_left_alone(dsctl, daemon):
    (dsctl.home.path / "m.gguf").symlink_to(DATA / "llama.gguf")
    dsctl("inspect", "~/m.gguf")
    dsctl("batch", "-n", 1, "--output=~/out", stdin=b'{"id": 1, "prompt": "x"}')
    assert json.loads((dsctl.home.path / "out").read_text())["id"] == 1
    dsctl("eval", "-", "--save=~/saved", stdin=b"some text")
    dsctl("eval", "-", "--against=~/saved", stdin=b"some text")
    assert "listening" in dsctl("logs", "-n", 10000, "--state-dir=~/.local/state/dsd").out


def test_an_escaped_character_stays_itself_and_bad_json_is_quoted(dsctl, client):
    turns = [user("\U0002d800\U0001f600 \\ud876\\udc00")]
    (dsctl.home.path / "m.json").write_text(json.dumps(turns))
    assert_same_request(dsctl, client, ["--messages", "m.json"], {"messages": turns})
    refusal = dsctl("run", "--messages", "-", stdin=('[\n"' + "é" * 50 + 'x",]').encode(), status=BAD_REQUEST).err
    assert "line 2" in refusal and "near `" + "é" * 9 + 'x",]`' in refusal


def test_a_later_system_message_in_a_file_declares_tools_as_json(dsctl, client):
    def messages(tools):
        return [*TURNS[:2], {"role": "system", "content": "more", "tools": tools}, TURNS[2]]

    assert '"z": 1.0' in client.call("render", messages=messages(TOOLS))["text"]
    (dsctl.home.path / "m.json").write_text(json.dumps(messages(json.loads(TOOLS))))
    assert_same_request(dsctl, client, ["--messages", "m.json"], {"messages": messages(TOOLS)})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'[\n{"role": "user" "content": "a"}]', "m.json: line 2 is not valid JSON"),
        (b'[{"role": "user", "content": "a"}] []', "m.json: line 1 is not valid JSON"),
        (b'[\n\n{"role": "user", "content": "\xe9"}]', "m.json: line 3 is not UTF-8"),
        ("[]".encode("utf-16"), "not UTF-8"),
        (b"", "ends early"),
        (b'{"version": 2, "messages": []}', "newer dsctl"),
        (b'{"role": "user"}', "array of messages"),
        (b'[{"role": "user", "contents": "a"}]', "contents"),
        (b"[" * 40 + b"]" * 40, "levels deep"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(dsctl, content, cause):
    (dsctl.home.path / "m.json").write_bytes(content)
    assert cause in dsctl("run", "--messages", "m.json", status=BAD_REQUEST).err


def test_stdout_gets_exactly_the_answer_and_stderr_the_reasoning(dsctl, client):
    for thinking in (True, False):
        expected = client.call("generate", messages=[user("q")], thinking=thinking, **OPTIONS)
        done = dsctl("run", "q", "--thinking" if thinking else "--no-thinking", *FLAGS[:-1], "--stats", status=CUT_OFF)
        assert expected["reasoning" if thinking else "text"]
        assert done.out == expected["text"]
        assert done.err.startswith(expected["reasoning"])
        assert "\nprompt: " in done.err
        assert "output: 8 tokens" in done.err


def test_control_characters_reach_a_pipe_but_not_a_terminal(dsctl, client):
    text = client.call(
        "generate", prompt="a", seed=1, temperature=100, top_k=0, top_p=1, max_tokens=200, ignore_eos=True
    )["text"]
    args = ["run", "--prompt", "a", "--seed", 1, "-t", 100, "--top-k", 0, "--top-p", 1, "-n", 200, "--ignore-eos"]
    assert re.search("[\0-\x08]", text)
    assert dsctl(*args, status=CUT_OFF).out == text
    dsctl.env["TERM"] = "dumb"
    with dsctl.terminal(*args) as terminal:
        assert terminal.finish() == CUT_OFF
        assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]", terminal.output.decode().replace("\r\n", "\n"))


def test_json_holds_no_control_character_and_no_other_end_of_line_wherever_it_goes(build, home, start):
    said = "a\x1b[2J\x7f\x9b2J\x85\u2028\u2029z"
    start(save(reciter([said, "<|im_end|>"]), home, "model"))
    dsctl, request = Dsctl(build, home), json.dumps({"id": 1, "prompt": "x", "temperature": 0})
    (home.path / "in").write_text(request)
    dsctl("batch", "in", "-o", "out")
    with dsctl.terminal("run", "--json", "-t", 0, "x") as terminal:
        assert terminal.finish() == 0
    shown = terminal.output[terminal.output.index(b"{") :].replace(b"\r\n", b"\n")
    relayed = dsctl("rpc", stdin=b'{"id": 1, "method": "generate", "params": {"prompt": "x", "temperature": 0}}').stdout
    for line in shown, relayed, (home.path / "out").read_bytes(), dsctl("batch", "in").stdout:
        assert re.fullmatch(b"[ -~]*\n", line)
        assert json.loads(line).get("result", json.loads(line))["text"] == said


def test_each_ending_has_its_exit_status(dsctl, client):
    text = client.call("generate", prompt="a", **OPTIONS)["text"]
    stop = re.search("[ -~]", text).group()
    stopped = dsctl("run", "--prompt", "a", *FLAGS[:-1], "--stop", "never said", "--stop", stop)
    assert (stopped.out, stopped.err) == (text.split(stop)[0], "")
    assert "top_p" in dsctl("run", "a", "--top-p", 2, status=BAD_REQUEST).err
    assert "deadline" in dsctl("run", "a", "--deadline-ms", 0, status=CUT_OFF).err
    context = client.call("status")["context"]
    assert str(context) in dsctl("run", stdin=b"a1" * context, status=OVERFLOW).err
    (dsctl.home.path / "wrong").write_text("wrong\n")
    assert "wrong" in dsctl("--token-file", "wrong", "run", "a", status=UNAUTHORIZED).err


@pytest.mark.waits
def test_a_silent_stdin_is_given_up_with_a_warning(dsctl):
    with dsctl.spawn("run", "q", "-n", 0, stdin=subprocess.PIPE) as process:
        assert process.wait(TIMEOUT) == CUT_OFF
        assert b"--stdin" in process.stderr.read()


def test_fill_in_the_middle_takes_text_and_files(build, home, start):
    model = (DATA / "micro.gguf").read_bytes()
    markers = {"padding_token": "fim_pre_token", "<｜System｜>": "<|fim_suffix|>", "<｜Assistant｜>": "<｜fim▁end｜>"}
    for old, new in markers.items():  # each pair has the same length, so nothing in the file moves
        model = model.replace(old.encode(), new.encode())
    (home.path / "infill.gguf").write_bytes(model)
    client = start(home.path / "infill.gguf").connect()
    (home.path / "a.c").write_bytes(b"int a;\r\n")
    request = {"prefix": "int a;\n", "suffix": "}", "files": [{"name": "a.c", "text": "int a;\n"}]}
    assert_same_request(Dsctl(build, home), client, ["--prefix-file=a.c", "--suffix", "}", "--file", "a.c"], request)


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGPIPE])
def test_an_interrupt_or_a_closed_pipe_cancels_the_job(build, home, start, number, queued):
    client = start(slots=1).connect()
    if queued:
        occupy(client, priority="interactive")
    with Dsctl(build, home).spawn("run", *ENDLESS_FLAGS) as process:
        wait_until(lambda: jobs_of(client, "dsctl-run"))
        process.send_signal(number) if number == signal.SIGINT else process.stdout.close()
        assert process.wait(TIMEOUT) == -number
    assert wait_until(lambda: jobs_of(client, "dsctl-run", recent=True))[0]["finish"] == "cancelled"


def test_run_waits_through_a_full_queue_until_its_deadline(build, home, start):
    client, dsctl = start(slots=1, max_jobs=1).connect(), Dsctl(build, home)
    job = occupy(client)
    assert "deadline" in dsctl("run", "--prompt", "a", "--deadline-ms", 1, status=CUT_OFF).err
    with dsctl.terminal("run", *ENDLESS_FLAGS, "-n", 2, "--stats") as terminal:
        terminal.expect("the queue is full")
        client.call("cancel", job=job)
        terminal.expect("output: 2 tokens")


def test_losing_the_daemon_in_mid_answer_is_a_failure(build, home, start):
    daemon = start()
    with Dsctl(build, home).spawn("run", *ENDLESS_FLAGS) as process:
        process.stdout.read(1)
        daemon.kill()
        process.communicate(timeout=TIMEOUT)
        assert process.returncode == NO_DAEMON


def test_run_needs_only_a_listening_daemon_not_a_ready_one(build, home, start):
    start("quant", ready=False).connect(hello=False)
    assert len(Dsctl(build, home).json("run", "q", *FLAGS, status=CUT_OFF)["tokens"]) == 8
