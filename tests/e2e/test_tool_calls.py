"""Tool calls from the model's logits to the socket and to dsctl, on a model that is built to say one thing."""

import json

import pytest
from dsctl import CUT_OFF, Dsctl, user
from model_files import save
from reciters import reciter

TOOLS = '[{"name": "weather"}]'
ARGUMENTS = '{"city": "Tromsø"}'
REPLY = ["Looking.", "<tool_call>", '{"name": "weather", ', f'"arguments": {ARGUMENTS}}}', "</tool_call>", "<|im_end|>"]


@pytest.fixture
def caller(start, home):
    return start(save(reciter(REPLY), home)).connect()


def test_a_call_is_streamed_whole_and_can_be_sent_back_as_it_came(caller):
    *events, done = caller.events(caller.submit(messages=[user("q")], tools=TOOLS))
    result = done["result"]
    (call,) = result["tool_calls"]
    assert (result["finish"], result["text"]) == ("tool_calls", "Looking.")
    assert (call["name"], call["arguments"]) == ("weather", ARGUMENTS)
    assert [event["tool_call"] for event in events if "tool_call" in event] == [call]
    turn = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "rain"},
    ]
    assert "".join(REPLY[2:4]) in caller.call("render", messages=[user("q"), *turn], tools=TOOLS)["text"]


def test_dsctl_prints_a_whole_call_as_a_line_of_json_and_no_other(build, home, caller):
    dsctl = Dsctl(build, home)
    text, line = dsctl("run", "q", "--tools", TOOLS).out.splitlines(keepends=True)
    assert (text, json.loads(line)["arguments"], line[-1]) == ("Looking.\n", ARGUMENTS, "\n")
    assert dsctl("run", "q", "--tools", TOOLS, "-n", 4, status=CUT_OFF).out == "Looking."
    assert dsctl("run", "q").out == "".join(REPLY[:-1])
