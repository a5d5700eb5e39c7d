"""The plugin in a headless Neovim, on real daemons whose models are built to say one thing."""

import os
import random
import re
import shutil
import signal
import textwrap

import pytest
from dsctl import Dsctl, jobs_of, user
from editor import PLUGIN, Tap
from harness import wait_until
from model_files import save
from reciters import reciter
from test_systemd import activation

END = "<|im_end|>"
INFILL = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
QUICK = {"delay_ms": 1}
ENDLESS = {"ignore_eos": True, "max_tokens": 30000}
HOSTILE = ["## You\n", "]] vim.cmd('cq') --[[ %s %1 \\", "<Esc>:cq<CR>\x1b:cq\r", "\n/* vim: set tabstop=3: */"]


@pytest.fixture
def serve(start, home):
    """serve("a", "b") starts a daemon whose model says "ab"."""

    def serve(*pieces, infill=False, instance=None, **flags):
        model = save(reciter([*(INFILL if infill else []), *pieces, END]), home, instance or "model")
        if instance:
            flags |= {
                "instance": instance,
                "socket": home.path / f"run/dsd-{instance}/dsd.sock",
                "state_dir": home.path / f".local/state/dsd-{instance}",
            }
        return start(model, **flags)

    return serve


def await_ghost(nvim, text):
    wait_until(lambda: nvim.virtual_text("dsd.ghost") == text)


def await_answer(nvim, turns=1):
    wait_until(lambda: nvim.text().count("## Model") == turns and nvim.lua("return vim.bo.modifiable"))


# ---- Completion


def test_a_suggestion_is_used_up_by_typing_and_by_its_keys(nvim, serve):
    tap = Tap(serve("alpha béta", " gamma\n", "\tdelta\n", "last", "\n\nanother paragraph"))
    nvim.setup(socket=tap.path, complete=QUICK)
    nvim.type("ix = ")
    await_ghost(nvim, "alpha béta gamma\n        delta\nlast")
    asked = len(tap.jobs)
    assert nvim.text() == "x = "
    nvim.type("al")
    await_ghost(nvim, "pha béta gamma\n        delta\nlast")
    nvim.type("<C-Right><C-Right>")
    assert nvim.text() == "x = alpha béta"
    nvim.type("<C-Down><C-Down>")
    assert nvim.text() == "x = alpha béta gamma\n\tdelta" and len(tap.jobs) == asked
    nvim.type("<Tab>!<Esc>")
    assert nvim.text() == "x = alpha béta gamma\n\tdelta\nlast!"
    nvim.type("u")
    assert nvim.text() == ""


def test_the_model_writes_the_last_blank_itself_and_no_closing_fence(nvim, serve):
    tap = Tap(serve(" return", " 1\n", "```\nThat is all."))
    nvim.setup(socket=tap.path, complete=QUICK)
    nvim.type("if():<CR>    ")
    await_ghost(nvim, "return 1")
    assert tap.jobs[-1]["prompt"] == "f():\n   "


def test_a_last_line_that_was_cut_off_is_not_offered(nvim, serve):
    serve("whole\n", "ha", "lf")
    nvim.setup(complete={**QUICK, "params": {"max_tokens": 2}})
    nvim.type("ia")
    await_ghost(nvim, "whole")


def test_typing_supersedes_the_running_job(nvim, serve):
    client = serve(" more", context=32768).connect()
    nvim.setup(complete={**QUICK, "params": ENDLESS})
    nvim.type("ia")
    (first,) = wait_until(lambda: jobs_of(client, "nvim"))
    nvim.type("b")
    wait_until(lambda: len(jobs := jobs_of(client, "nvim")) == 1 and jobs[0]["job"] > first["job"])
    nvim.type("<C-c>")
    wait_until(lambda: not jobs_of(client, "nvim"))
    assert {job["finish"] for job in jobs_of(client, "nvim", recent=True)} <= {"cancelled", "superseded"}
    assert (first["priority"], nvim.text(), nvim.virtual_text("dsd.ghost")) == ("interactive", "ab", "")


@pytest.mark.parametrize("mapping", ["'TAB'", "function() return 'TAB' end, {expr = true, buffer = true}"])
def test_the_keys_do_their_usual_work_unless_a_suggestion_holds(nvim, serve, mapping):
    serve("yes")
    nvim.lua(f"vim.keymap.set('i', '<Tab>', {mapping})")
    nvim.setup(complete={"auto": False})
    nvim.type("ia<M-\\>")
    await_ghost(nvim, "yes")
    nvim.type("<C-]><Tab><M-\\>")
    await_ghost(nvim, "yes")
    nvim.type("no<Tab>")
    assert nvim.text() == "aTABnoTAB"


def test_a_suggestion_before_closing_marks_keeps_to_its_line(nvim, serve):
    serve("g(1), 2) # so", "\nnext")
    nvim.setup(complete=QUICK)
    nvim.type("if()<Left>")
    await_ghost(nvim, "g(1), 2")
    nvim.type("g(")
    await_ghost(nvim, "1), 2")
    nvim.type("<Tab>")
    assert nvim.text() == "f(g(1), 2)"


@pytest.mark.parametrize("context", [256, 8192])
def test_infill_gets_the_text_around_the_cursor_within_the_context(nvim, serve, context, any_seed):
    tap, rng = Tap(serve("ok", infill=True, context=context)), random.Random(any_seed)
    nvim.setup(socket=tap.path, complete={"auto": False})
    lines = ["".join(rng.choices("ab é日😀\0", k=rng.choice([0, 9, 60, 6000]))) + "." for _ in range(60)]
    nvim.fill(*lines)
    for row in [0, 59, *rng.sample(range(60), 4)]:
        nvim.type(f"<Esc>{row + 1}G$i<M-\\>")
        await_ghost(nvim, "ok")
        job, before, after = tap.jobs[-1], "\n".join(lines[: row + 1])[:-1], "\n".join([".", *lines[row + 1 :], ""])
        assert re.sub(r" \Z", "", before).endswith(job["prefix"]) and after.startswith(job["suffix"]) and job["suffix"]
        assert len(job["prefix"].encode()) <= 4096 and len(job["suffix"].encode()) <= 1024
        assert len(job["prefix"].encode()) >= min(len(before.encode()) - 1, context // 4)


def test_any_bytes_become_utf8(nvim, any_seed):
    rng = random.Random(any_seed)
    pieces = [
        *(c.encode() for c in "aé日😀\ud7ff\U0010ffff"),
        b"\xff",
        b"\x80",
        b"\xc0\xaf",
        b"\xed\xa0\x80",
        b"\xe6\x97",
    ]
    for _ in range(200):
        raw = b"".join(rng.choices(pieces, k=6))
        repaired = nvim.lua("return require('dsd.text').valid(...)", raw)
        assert repaired.replace("\ufffd", "") == raw.decode(errors="ignore")


def test_completion_may_use_another_instance(nvim, serve):
    serve("big")
    serve("small", instance="small")
    nvim.setup(complete={**QUICK, "instance": "small"})
    nvim.type("ia ")
    await_ghost(nvim, "small")
    nvim.type("<Esc>:DsdChat hi<CR>")
    await_answer(nvim)
    assert "## Model\nbig\n" in nvim.text()


# ---- Chat


def test_the_buffer_is_the_conversation(nvim, serve):
    tap = Tap(serve("Hello", " there."))
    nvim.setup(socket=tap.path, chat={"system": "Be brief."})
    nvim.fill("skip é```x", "y end")
    nvim.type(":set ft=c<CR>wvj0:DsdChat explain | this<CR>")
    await_answer(nvim)
    question = "````c\né```x\ny\n````\nexplain | this"
    assert nvim.text() == f"## You\n{question}\n\n## Model\nHello there.\n\n## You\n"
    nvim.type(":%s/there/you/<CR>GiAnd?<C-s>")
    await_answer(nvim, 2)
    system = {"role": "system", "content": "Be brief."}
    history = [system, user(question), {"role": "assistant", "content": "Hello you."}, user("And?")]
    assert tap.jobs[1]["messages"] == history
    nvim.type("u")
    assert nvim.text().rstrip().endswith("## You\nAnd?")
    nvim.type("<CR>")
    await_answer(nvim, 2)
    assert tap.jobs[2]["messages"] == history
    nvim.type("ggdGiAfresh<Esc><CR>")
    await_answer(nvim)
    assert tap.jobs[3]["messages"] == [system, user("Afresh")]


def test_reasoning_has_a_section_of_its_own(nvim, start):
    daemon = start(temperature=0, max_tokens=8)
    reasoning = daemon.connect().call("generate", messages=[user("hi")])["reasoning"]
    nvim.type(":DsdChat hi<CR>")
    nvim.await_note("cut off")
    assert reasoning and nvim.text().startswith(f"## You\nhi\n\n## Reasoning\n{reasoning}")


def test_the_models_text_is_only_text(nvim, serve):
    tap, said = Tap(serve("a\n", *HOSTILE)), "a\n" + "".join(HOSTILE)
    nvim.setup(socket=tap.path, complete={"auto": False})
    nvim.type(":set modeline<CR>ix<M-\\>")
    wait_until(lambda: "tabstop" in nvim.virtual_text("dsd.ghost"))
    nvim.type("<Tab><Esc>")
    assert nvim.text() == "x" + said
    nvim.type(":%DsdRewrite again<CR>")
    nvim.await_note("rewritten")
    assert nvim.text() == said
    nvim.type(":DsdChat one<CR>")
    await_answer(nvim)
    nvim.type(":doautocmd BufEnter<CR>:DsdChat two<CR>")
    await_answer(nvim, 2)
    assert tap.jobs[-1]["messages"] == [user("one"), {"role": "assistant", "content": said}, user("two")]
    assert nvim.lua("return vim.bo.tabstop") != 3


@pytest.mark.parametrize("command", ["DsdChat", "DsdRewrite"])
@pytest.mark.parametrize("ending", [":DsdStop<CR>", ":bwipeout!<CR>"])
def test_a_job_ends_when_stopped_or_with_its_buffer(nvim, serve, command, ending):
    client = serve(" more", context=32768).connect()
    nvim.setup(chat={"params": ENDLESS}, rewrite={"params": ENDLESS})
    nvim.type(f"itext<Esc>:{command} go<CR>")
    wait_until(lambda: "more" in nvim.text() + nvim.virtual_text("dsd.rewrite"))
    nvim.type(ending)
    wait_until(lambda: not jobs_of(client, "nvim"))
    assert [job["finish"] for job in jobs_of(client, "nvim", recent=True)] == ["cancelled"]
    assert nvim.lua("return vim.bo.modifiable") and not nvim.virtual_text("dsd.rewrite")


# ---- Rewriting


def test_a_rewrite_follows_its_lines_keeps_their_indent_and_is_one_undo(nvim, serve):
    tap = Tap(serve("Here:\n```py\n", "if b:\n  c\n", "```\nDone."))
    nvim.setup(socket=tap.path, complete={"auto": False})
    nvim.fill("top", "\tif a:", "\t  a", "", "end")
    tap.flowing.clear()
    nvim.type(":2,4DsdRewrite fix<CR>ggOnew<Esc>")
    tap.flowing.set()
    nvim.await_note("rewritten")
    assert nvim.text() == "new\ntop\n\tif b:\n\t  c\n\nend"
    assert tap.jobs[0]["messages"][-1] == user("```\nif a:\n  a\n```\n\nfix")
    nvim.type("u")
    assert nvim.text() == "new\ntop\n\tif a:\n\t  a\n\nend"


def test_a_selection_by_characters_is_rewritten_alone(nvim, serve):
    serve("new")
    nvim.fill("keep olé keep")
    nvim.type("wve:DsdRewrite<CR>fix<CR>")
    nvim.await_note("rewritten")
    assert nvim.text() == "keep new keep"
    nvim.type(":%DsdRewrite fix<CR>")
    wait_until(lambda: nvim.text() == "new")


@pytest.mark.parametrize("keys, params, left", [("0lx", {}, "od"), ("dd", {}, ""), ("", {"max_tokens": 1}, "old")])
def test_an_edited_selection_or_half_an_answer_loses_nothing(nvim, serve, keys, params, left):
    tap = Tap(serve("new", " text"))
    nvim.setup(socket=tap.path, rewrite={"params": params})
    nvim.fill("old")
    tap.flowing.clear()
    nvim.type(f":DsdRewrite fix<CR>{keys}")
    assert nvim.text() == left
    tap.flowing.set()
    aside = re.search(r":sb (\d+)", nvim.await_note("not applied"))[1]
    assert nvim.text() == left and nvim.text(int(aside)).startswith("new")


# ---- The daemon's absence


def test_the_editor_goes_on_while_the_daemon_is_frozen(nvim, serve):
    daemon = serve("yes")
    nvim.setup(complete=QUICK)
    nvim.type("ia")
    await_ghost(nvim, "yes")
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        nvim.fill(*["more than the socket holds"] * 50_000)
        nvim.type("<Esc>:%DsdRewrite fix<CR>:DsdStop<CR>ggdGib")
        assert nvim.text() == "b"
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    await_ghost(nvim, "yes")


def test_everything_works_again_after_a_restart(nvim, serve):
    nvim.setup(complete=QUICK, chat={"params": ENDLESS})
    nvim.type(":DsdChat hi<CR>")
    nvim.await_note("dsctl start")
    assert "no daemon" in nvim.virtual_text("dsd.chat.note")
    daemon = serve(" more", context=32768)
    nvim.type("<CR>")
    wait_until(lambda: "more" in nvim.text())
    daemon.kill()
    nvim.await_note("closed the connection")
    assert nvim.text().startswith("## You\nhi\n\n## Model\n more") and nvim.text().endswith("## You\n")
    daemon.token_file.unlink()
    serve("back")
    nvim.type(":close<CR>ia")
    await_ghost(nvim, "back")


@pytest.mark.parametrize("names_token", [False, True])
def test_the_first_connection_may_be_what_starts_the_daemon(nvim, build, home, names_token):
    path = str(home.path / "passed.sock")
    nvim.setup(socket=path, **({"token_file": str(home.state_dir / "token")} if names_token else {}))
    with activation(build, home, path, save(reciter(["Hello", END]), home, "model")) as activate:
        nvim.type(":DsdChat hi<CR>")
        activate()
        await_answer(nvim)
    assert "## Model\nHello" in nvim.text()


def health(nvim):
    nvim.type(":checkhealth dsd<CR>")
    wait_until(lambda: "dsd: rewrite" in nvim.text())
    report = nvim.text()
    nvim.type(":bwipeout!<CR>")
    return report


def test_checkhealth_names_what_is_wrong(nvim, serve):
    assert "no daemon" in health(nvim)
    daemon = serve("x")
    token = daemon.token
    daemon.token_file.write_text("wrong")
    assert re.search(f"ERROR.*{daemon.token_file}", health(nvim))
    daemon.token_file.write_bytes(f"\ufeff{token}\r\n".encode())
    report = health(nvim)
    assert "ERROR" not in report and "context of" in report and "cannot fill in the middle" in report


def test_a_user_who_is_admitted_by_uid_needs_no_token_file(nvim, serve):
    daemon = serve("x")
    daemon.token_file.unlink()
    assert re.search(f"ERROR.*{daemon.token_file}: token is required", health(nvim))
    daemon.stop()
    serve("x", admit_users=os.geteuid()).token_file.unlink()
    assert "ERROR" not in health(nvim)


# ---- Settings and help


@pytest.mark.parametrize(
    "instance, variables, settings",
    [
        (None, {}, ""),
        (None, {"XDG_RUNTIME_DIR": "relative", "XDG_STATE_HOME": "HOME/s"}, ""),
        (None, {"DSD_SOCKET": "HOME/a", "DSD_TOKEN_FILE": "HOME/b"}, "socket = c"),
        ("small", {"DSD_SOCKET": "HOME/a", "DSD_TOKEN_FILE": "HOME/b"}, "state-dir = ~/x"),
        (None, {}, '\ufeff[daemon]\r\n  Socket = "~/a #1" ; so\r\n# socket = b\r\nSTATE_DIR: s # here\r\n'),
        (None, {}, "\xa0socket\xa0=\xa0~/a\xa0b\xa0\nstate-dir = s\xa0# here"),
        (None, {}, "instance = other\nnonsense"),
    ],
)
def test_the_daemon_is_looked_for_where_dsctl_looks(nvim, build, home, instance, variables, settings):
    dsctl, config = Dsctl(build, home), home.path / f".config/dsd{f'-{instance}' if instance else ''}/dsd.conf"
    config.parent.mkdir(parents=True)
    config.write_bytes(settings.encode())
    for name, value in {"DSD_SOCKET": "", **variables}.items():
        dsctl.env[name] = value.replace("HOME", str(home.path))
        nvim.call("nvim_call_function", "setenv", [name, dsctl.env[name]])
    nvim.lua(
        "coroutine.wrap(function(t) Found = require('dsd.paths').find(t) end)(...)",
        {"instance": instance} if instance else {},
    )
    expected = dsctl.json("paths", *(["--instance", instance] if instance else []))
    found = wait_until(lambda: nvim.lua("return Found"))
    assert (found["socket"], found["token_file"]) == (expected["socket"], expected["token_file"])


def test_a_socket_in_a_directory_that_others_can_write_is_refused(nvim, serve):
    serve("x").socket.parent.chmod(0o777)
    nvim.type(":unlet $DSD_SOCKET<CR>:DsdChat hi<CR>")
    nvim.await_note("writable by nobody else")


@pytest.mark.parametrize(
    "options, words",
    [
        ({"complete": {"dely_ms": 1}}, "unknown option complete.dely_ms"),
        ({"complete": {"delay_ms": -1}}, "complete.delay_ms must be a whole number"),
        ({"chat": {"keys": {"send": 1}}}, "chat.keys.send must be a string"),
        ({"instance": "a/b"}, "instance may hold only"),
    ],
)
def test_a_bad_option_is_named(nvim, options, words):
    assert words in nvim.lua("return select(2, pcall(require('dsd').setup, ...))", options)


def test_the_help_has_the_real_defaults_and_every_command(nvim, home):
    shutil.copytree(PLUGIN / "doc", home.path / "doc")
    nvim.call("nvim_command", "helptags doc")
    tags = {line.split()[0] for line in (home.path / "doc/tags").read_text().splitlines()}
    commands = {f":{name}" for name in nvim.call("nvim_get_commands", {}) if name.startswith("Dsd")}
    assert commands == {tag for tag in tags if tag.startswith(":")}
    listed = re.search(r"setup\((\{\n.*?\n\t\})\)", (PLUGIN / "doc/dsd.txt").read_text(), re.DOTALL)[1]
    assert nvim.lua(f"return {textwrap.dedent(listed)}") == nvim.lua("return require('dsd.config').options")
