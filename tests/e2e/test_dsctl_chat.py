"""dsctl chat, from a pipe and on a terminal. What a conversation holds is read back through /save."""

import json
import stat

import pytest
from dsctl import BAD_REQUEST, CUT_OFF, Dsctl, jobs_of, user
from harness import DATA, wait_until

CHAT = ["chat", "--seed", 1, "-n", 4, "--ignore-eos"]
PROMPT = r"\x1b\[\?2004h[^>]*> "


@pytest.fixture
def dsctl(build, daemon):
    return Dsctl(build, daemon.home)


def saved(dsctl, name="c.json"):
    return json.loads((dsctl.home.path / name).read_text())


def contents(dsctl, role):
    return [message["content"] for message in saved(dsctl)["messages"] if message["role"] == role]


def enter(terminal, keys):
    terminal.expect(PROMPT)
    wait_until(terminal.is_raw)
    terminal.type(keys)


def test_each_turn_is_answered_from_the_whole_conversation(dsctl, client):
    script = "\ufeff/system Be brief\r\n/THINK off\r\n\r\none \\\r\ntwo\r\n"
    script += '"""\n/a\n\nb\n"""\n//help\n/etc/x\n/* c */\n/save c.json'
    out = dsctl(*CHAT, stdin=script.encode()).out
    assert saved(dsctl)["version"] == 1
    assert contents(dsctl, "user") == ["one \ntwo", "/a\n\nb", "/help", "/etc/x", "/* c */"]
    assert contents(dsctl, "system") == ["Be brief"]
    *asked, last = saved(dsctl)["messages"]
    expected = client.call("generate", messages=asked, thinking=False, seed=1, max_tokens=4, ignore_eos=True)
    assert last["content"] == expected["text"]
    assert out == "".join(reply.removesuffix("\n") + "\n" for reply in contents(dsctl, "assistant") if reply)


def test_a_saved_chat_continues_in_chat_and_in_run(dsctl):
    dsctl(*CHAT, stdin=b'/think off\none\n/save "~/a b.json"\ntwo\n/save whole.json\n')
    dsctl("chat", stdin=b"/load a b.json\ntwo\n/save c.json\n")
    assert saved(dsctl) == saved(dsctl, "whole.json")
    assert dsctl("run", "--messages", "a b.json", "two", status=CUT_OFF).out == contents(dsctl, "assistant")[-1]


def test_retry_replaces_the_reply_with_another(dsctl):
    dsctl(*CHAT, "--no-thinking", "-t", 50, stdin=b"one\n/save first.json\n/retry\n/save c.json\n")
    question, reply = saved(dsctl)["messages"]
    assert question == user("one")
    assert reply != saved(dsctl, "first.json")["messages"][1]


def test_a_tool_call_stays_in_the_conversation_and_can_be_answered(dsctl):
    tools = [{"name": "f", "strict": True, "parameters": {"type": "object", "additionalProperties": False}}]
    (dsctl.home.path / "c.json").write_text(json.dumps({"messages": [], "tools": tools}))
    flags = ("--messages", "c.json", "--tool-choice", "f", "--no-parallel-tool-calls", "--no-thinking", "--seed", 1)
    first = dsctl("chat", *flags, stdin=b"one\n/save c.json\n")
    call, chat = json.loads(first.out), saved(dsctl)
    assert chat["messages"][-1]["tool_calls"] == [call]
    assert "runs no tools" in first.err
    chat["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": "result"})
    (dsctl.home.path / "c.json").write_text(json.dumps(chat))
    dsctl("chat", stdin=b"/load c.json\n/retry\ntwo\n/save c.json\n")
    assert saved(dsctl)["messages"][:3] == chat["messages"]
    assert [message["role"] for message in saved(dsctl)["messages"][3:]] == ["assistant", "user", "assistant"]


@pytest.mark.parametrize("line", ["/frob", "/save", "/retry", "/load absent", "/think purple", "/help me"])
def test_a_script_ends_at_its_first_failure(dsctl, line):
    done = dsctl(*CHAT, "--no-thinking", stdin=f"{line}\nnever sent\n".encode(), status=BAD_REQUEST)
    assert done.out == ""


def test_a_terminal_gets_editing_pastes_dim_reasoning_and_a_private_history(dsctl):
    with dsctl.terminal(*CHAT) as terminal:
        enter(terminal, "né日\x7f\x7fü\r")
        terminal.expect(r"\x1b\[2m.*cut off")
        enter(terminal, "/load absent\r")
        enter(terminal, "thrown away")
        terminal.expect("away")
        terminal.type("\x03")
        enter(terminal, "\x1b[200~a\rb\x1b[201~\x1b\rc\r")
        enter(terminal, "\x04")
        assert terminal.finish() == 0
    assert stat.S_IMODE((dsctl.home.state_dir / "history").stat().st_mode) == 0o600
    with dsctl.terminal(*CHAT) as terminal:
        enter(terminal, "\x1b[A" * 3 + "\r")
        enter(terminal, "\x1b[A" * 2 + "\r")
        enter(terminal, "/save c.json\r")
        terminal.expect("Saved")
    assert contents(dsctl, "user") == ["nü", "a\nb\nc"]


def test_ctrl_c_ends_the_reply_and_not_the_chat(build, home, start):
    client, dsctl = start().connect(), Dsctl(build, home)
    with dsctl.terminal("chat", "--ignore-eos", "--no-thinking", "--seed", 1) as terminal:
        enter(terminal, "go\r")
        terminal.expect(r"\x1b\[\?2004l.{200}")
        assert jobs_of(client, "dsctl-chat")[0]["priority"] == "interactive"
        terminal.type("\x03")
        terminal.expect("interrupted")
        assert wait_until(lambda: jobs_of(client, "dsctl-chat", recent=True))[0]["finish"] == "cancelled"
        enter(terminal, "/save c.json\r")
        enter(terminal, "/quit\r")
        assert terminal.finish() == 0
    assert contents(dsctl, "assistant")[0]


def test_thinking_cannot_be_switched_on_in_a_model_without_it(build, home, start):
    (home.path / "plain.gguf").write_bytes((DATA / "llama.gguf").read_bytes().replace(b"think>", b"other>"))
    start(home.path / "plain.gguf")
    assert "no thinking mode" in Dsctl(build, home)("chat", stdin=b"/think on\n", status=BAD_REQUEST).err
