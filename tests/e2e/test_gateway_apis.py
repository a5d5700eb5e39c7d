"""What each HTTP API asks of the daemon, and how it tells of the answer. The daemon is a script."""

import json

import pytest
from conftest import temporary_home
from fake_daemon import KEY, FakeDaemon, delta
from gateway import BODIES, CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES, Gateway

SCHEMA = {"type": "object", "properties": {"z": {"maximum": 10**30}, "a": {"type": "string"}}}
FUNCTION = {"name": "look", "description": "Looks.", "parameters": SCHEMA}
CALLS = [{"id": f"call_{i}", "name": "look", "arguments": f'{{"z": {10**25 + i}, "a": "é"}}'} for i in range(2)]
TEXT = 'a\n\ndata: [DONE]\n\n\u2028\x85\0"b'
TURN = [delta(reasoning="Hm"), delta(reasoning="m."), delta(text=TEXT[:5]), delta(text=TEXT[5:])]
TURN += [delta(tool_call=call) for call in CALLS]
# What must reach the daemon when that turn comes back, with its results, through any API.
HISTORY = [
    {"role": "system", "content": "Be brief."},
    *HELLO,
    {"role": "assistant", "content": TEXT, "reasoning_content": "Hmm.", "tool_calls": CALLS},
    *({"role": "tool", "content": "seen", "tool_call_id": call["id"]} for call in CALLS),
    {"role": "system", "content": "Hurry."},
]


@pytest.fixture(scope="module")
def rig(build):
    with temporary_home() as home, FakeDaemon(home) as fake, Gateway(build, home, KEY) as http:
        yield fake, http


@pytest.fixture
def fake(rig):
    rig[0].reset()
    return rig[0]


@pytest.fixture
def http(rig, fake):
    return rig[1]


def assert_history(fake):
    assert fake.job["messages"] == HISTORY
    assert fake.job["tools"] == json.dumps([FUNCTION])


def kinds(events):
    return [event["type"].removeprefix("response.") for event in events]


# ---- Chat Completions


def test_a_chat_turn_comes_back_as_the_model_wrote_it(fake, http):
    fake.say(*TURN, finish="tool_calls")
    answer = http(CHAT, BODIES[CHAT])
    (choice,) = answer["choices"]
    assert (choice["finish_reason"], answer["model"]) == ("tool_calls", "fake")
    assert answer["usage"] == {
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "total_tokens": 15,
        "prompt_tokens_details": {"cached_tokens": 6},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    first = {"role": "system", "content": [{"type": "text", "text": "Be brief.", "cache_control": {}}], "name": "x"}
    messages = [first, *HELLO, choice["message"] | {"audio": None, "unknown": 1}, *HISTORY[3:]]
    http(CHAT, {"messages": messages, "tools": [{"type": "function", "function": FUNCTION}]})
    assert_history(fake)


def test_a_chat_stream_numbers_its_calls_and_ends_with_usage(fake, http):
    fake.say(*TURN, finish="tool_calls")
    *chunks, usage, end = http.stream(CHAT, BODIES[CHAT] | {"stream_options": {"include_usage": True}})
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
    assert deltas[0]["role"] == "assistant" and "".join(delta.get("content", "") for delta in deltas) == TEXT
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "Hmm."
    assert [(call["index"], call.get("id")) for call in calls] == [(0, "call_0"), (0, None), (1, "call_1"), (1, None)]
    assert [call["function"]["arguments"] for call in calls] == ["", CALLS[0]["arguments"], "", CALLS[1]["arguments"]]
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None] * (len(chunks) - 1) + ["tool_calls"]
    assert (usage["choices"], usage["usage"]["total_tokens"], end) == ([], 15, "[DONE]")
    assert all(chunk["choices"] for chunk in http.stream(CHAT, BODIES[CHAT])[:-1])


def test_logprobs_are_those_of_the_answers_tokens(fake, http):
    token = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105], "top_logprobs": [{"token": "Ho", "logprob": -0.25}]}
    described = [{"type": "token", "logprobs": token | {"part": part}} for part in ("reasoning", "text", "marker")]
    fake.say(*described[:2], delta(text="Hi"), described[2])
    body = BODIES[CHAT] | {"logprobs": True, "top_logprobs": 1}
    assert http(CHAT, body)["choices"][0]["logprobs"] == {"content": [token]} and fake.job["top_logprobs"] == 1
    assert http.stream(CHAT, body)[1]["choices"][0]["logprobs"] == {"content": [token]}
    legacy = http(COMPLETIONS, {"prompt": "x", "logprobs": 1})["choices"][0]["logprobs"]
    assert legacy == {"tokens": ["Hi"], "token_logprobs": [-0.5], "top_logprobs": [{"Ho": -0.25}]}
    assert http("/completion", {"prompt": "x", "n_probs": 1})["completion_probabilities"] == [token]
    assert http(RESPONSES, {"input": "x", "top_logprobs": 1})["output"][0]["content"][0]["logprobs"] == [token]


# ---- Messages


def test_a_messages_turn_comes_back_as_the_model_wrote_it(fake, http):
    fake.say(*TURN[:3], TURN[4], TURN[3], TURN[5], finish="tool_calls")
    answer = http(MESSAGES, BODIES[MESSAGES])
    assert [block["type"] for block in answer["content"]] == ["thinking", "text", "tool_use", "text", "tool_use"]
    assert answer["stop_reason"] == "tool_use"
    assert (answer["usage"]["input_tokens"], answer["usage"]["cache_read_input_tokens"]) == (4, 6)
    seen = [{"type": "text", "text": "seen"}]
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": seen} for call in CALLS]
    turn = [{"role": "assistant", "content": answer["content"]}, {"role": "user", "content": results}, HISTORY[-1]]
    tools = [{"name": "look", "description": "Looks.", "input_schema": SCHEMA}, {"type": "web_search_1", "name": "web"}]
    http(MESSAGES, {"system": "Be brief.", "messages": [*HELLO, *turn], "tools": tools})
    assert_history(fake)


def test_a_messages_stream_opens_and_closes_each_block_and_knows_its_input_at_the_start(fake, http):
    fake.say(*TURN[1:5], finish="tool_calls")
    events = http.stream(MESSAGES, BODIES[MESSAGES])
    start, piece, stop = (f"content_block_{step}" for step in ("start", "delta", "stop"))
    blocks = [start, piece, piece, stop, start, piece, piece, stop, start, piece, stop]
    assert kinds(events) == ["message_start", *blocks, "message_delta", "message_stop"]
    assert [event["index"] for event in events[1:-2]] == [0] * 4 + [1] * 4 + [2] * 3
    assert events[0]["message"]["usage"] | {"output_tokens": 5} == events[-2]["usage"]
    assert events[3]["delta"]["type"] == "signature_delta" and events[9]["content_block"]["input"] == {}
    assert events[10]["delta"]["partial_json"] == CALLS[0]["arguments"]


@pytest.mark.parametrize(
    ("result", "reason"),
    [({}, "end_turn"), ({"finish": "length"}, "max_tokens"), ({"stop_sequence": "x"}, "stop_sequence")],
)
def test_an_empty_message_still_has_a_text_block_and_says_why_it_stopped(fake, http, result, reason):
    fake.say(**result)
    answer = http(MESSAGES, BODIES[MESSAGES])
    assert (answer["content"], answer["stop_reason"]) == ([{"type": "text", "text": ""}], reason)
    assert answer["stop_sequence"] == result.get("stop_sequence")


def test_the_billing_header_never_reaches_the_prompt(fake, http):
    header = "x-anthropic-billing-header: cch=1;"
    for system in (f"{header}\nBe brief.", [{"type": "text", "text": text} for text in (header, "Be brief.")]):
        http(MESSAGES, {"system": system, "messages": HELLO})
        assert fake.job["messages"] == HISTORY[:2]
    http(MESSAGES, {"system": [{"type": "text", "text": header}], "messages": HELLO})
    assert fake.job["messages"] == HELLO


def test_an_image_is_refused_from_the_user_and_noted_from_a_tool(fake, http):
    image = {"type": "image", "source": {}}
    refusal = http.refusal(MESSAGES, {"messages": [{"role": "user", "content": [image]}]})
    assert refusal.startswith('messages[0].content[0] has the type "image"')
    result = {
        "type": "tool_result",
        "tool_use_id": "a",
        "content": [{"type": "tool_reference", "tool_name": "f"}, image],
    }
    http(MESSAGES, {"messages": [{"role": "user", "content": [result]}]})
    assert fake.job["messages"][0]["content"] == "f\n\n[Left out: this part is not text.]"


# ---- Responses


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, "content"),
        ({"reasoning": {"summary": "auto"}}, "summary"),
        ({"include": ["reasoning.encrypted_content"]}, "encrypted_content"),
    ],
)
def test_a_responses_turn_comes_back_however_its_reasoning_was_kept(fake, http, options, kept):
    fake.say(*TURN, finish="tool_calls")
    thought, *rest = http(RESPONSES, BODIES[RESPONSES] | options)["output"]
    results = [{"type": "function_call_output", "call_id": call["id"], "output": "seen"} for call in CALLS]
    items = [*HELLO, {"type": "reasoning", kept: thought[kept]}, *rest, *results, HISTORY[-1]]
    tools = [{"type": "web_search"}, {"type": "function", "strict": False, **FUNCTION}, {"type": "namespace"}]
    http(RESPONSES, {"instructions": "Be brief.", "input": items, "tools": tools})
    assert_history(fake)


def test_a_responses_stream_gives_each_item_whole_and_then_all_of_them(fake, http):
    fake.say(TURN[0], TURN[2], TURN[4], finish="tool_calls")
    events = http.stream(RESPONSES, BODIES[RESPONSES])

    def item(text, *part):
        inner = [*(f"{name}.added" for name in part), f"{text}.delta", f"{text}.done", *(f"{n}.done" for n in part)]
        return ["output_item.added", *inner, "output_item.done"]

    items = item("reasoning_text", "content_part") + item("output_text", "content_part")
    assert kinds(events) == ["created", "in_progress", *items, *item("function_call_arguments"), "completed"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    whole = events[-1]["response"]
    assert [event["item"] for event in events if event["type"].endswith("item.done")] == whole["output"]
    assert whole["usage"]["input_tokens_details"]["cached_tokens"] == 6


def test_a_response_that_was_cut_off_is_incomplete(fake, http):
    fake.say(delta(text="Hi"), finish="length")
    last = http.stream(RESPONSES, BODIES[RESPONSES])[-1]
    assert (last["type"], last["response"]["output"][0]["status"]) == ("response.incomplete", "incomplete")
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_custom_tool_is_a_function_of_one_string(fake, http):
    call = {"id": "c", "name": "patch", "arguments": '{"input": "a\\nb"}'}
    fake.say(delta(tool_call=call), finish="tool_calls")
    tools = [{"type": "custom", "name": "patch"}]
    (item,) = http(RESPONSES, {"input": "x", "tools": tools})["output"]
    assert (item["type"], item["input"]) == ("custom_tool_call", "a\nb")
    assert json.loads(fake.job["tools"])[0]["parameters"]["required"] == ["input"]
    http(RESPONSES, {"input": [item, {"type": "custom_tool_call_output", "call_id": "c", "output": ""}]})
    assert fake.job["messages"][0]["tool_calls"] == [call]


# ---- Raw prompts


def test_infill_is_interactive_and_answers_with_the_fields_asked_for(fake, http):
    fields = ["content", "timings/prompt_n", "timings/predicted_per_second", "tokens_cached", "absent/field"]
    body = {"input_prefix": "a\n", "prompt": "b", "input_suffix": "c", "id_slot": 0, "samplers": ["top_k", "infill"]}
    answer = http("/infill", body | {"input_extra": [{"filename": "f", "text": "t"}], "response_fields": fields})
    assert answer == dict(zip(fields, ["Hi", 4, 500, 6], strict=False))
    wanted = {"prefix": "a\nb", "suffix": "c", "files": [{"name": "f", "text": "t"}], "priority": "interactive"}
    assert fake.job == wanted | {"client": "http"}


def test_a_completion_ends_at_a_line_that_is_indented_too_little(fake, http):
    fake.stall(delta(text="a\n\n    b\n "), delta(text=" c\n    d"))
    answer = http("/infill", BODIES["/infill"] | {"n_indent": 4})
    assert (answer["content"], answer["stop_type"]) == ("a\n\n    b\n  ", "limit")


def test_raw_streams_end_with_their_counts(fake, http):
    first, last = http.stream("/completion", BODIES["/completion"])
    assert (first["content"], first["stop"], last["content"], last["stop"]) == ("Hi", False, "", True)
    first, last, end = http.stream(COMPLETIONS, BODIES[COMPLETIONS])
    assert (first["choices"][0]["text"], last["choices"][0]["finish_reason"], end) == ("Hi", "stop", "[DONE]")


# ---- Options

FORMAT = {"type": "json_schema", "schema": SCHEMA}
PREFILL = [*HELLO, {"role": "assistant", "content": "A"}]
OPEN_REPLY = {"role": "assistant", "content": "", "prefix": True}
SEARCHED = [
    {"type": "server_tool_use"},
    {"type": "web_search_tool_result"},
    {"type": "text", "text": PREFILL[1]["content"]},
]
OPTIONS = [
    (CHAT, {"max_tokens": 1, "max_completion_tokens": 1e30}, {"max_tokens": 2**31 - 1}),
    (CHAT, {"temperature": 0, "top_k": -1, "stop": ["", "x"]}, {"temperature": 0, "top_k": 0, "stop": ["x"]}),
    (CHAT, {"seed": 1.5e17}, {"seed": 15 * 10**16}),
    (CHAT, {"seed": 2**63 - 2, "logit_bias": {"5": -100}}, {"seed": 2**63 - 2, "logit_bias": {"5": -100}}),
    (CHAT, {"n": 1, "stop": None, "functions": [], "tools": [], "unknown": [1]}, {"stop": None, "tools": None}),
    (CHAT, {"tool_choice": {"type": "function", "function": {"name": "f"}}}, {"tool_choice": {"name": "f"}}),
    (
        CHAT,
        {"tool_choice": "none", "parallel_tool_calls": False},
        {"tool_choice": "none", "parallel_tool_calls": False},
    ),
    (CHAT, {"response_format": FORMAT}, {"response_format": json.dumps(FORMAT), "thinking": None}),
    (CHAT, {"chat_template_kwargs": {"enable_thinking": False}}, {"thinking": False}),
    (CHAT, {"messages": PREFILL}, {"messages": [*HELLO, PREFILL[1] | {"prefix": True}]}),
    (CHAT, {"messages": [*HELLO, PREFILL[1] | {"prefix": False}]}, {"messages": [*PREFILL, OPEN_REPLY]}),
    (RESPONSES, {"instructions": "Be brief.", "input": []}, {"messages": [HISTORY[0], OPEN_REPLY]}),
    (CHAT, {"thinking_budget": -1}, {"thinking_budget": None}),
    (MESSAGES, {"messages": [{"role": "assistant", "content": SEARCHED}, *HELLO]}, {"messages": [PREFILL[1], *HELLO]}),
    (CHAT, {"tools": {}, "reasoning": []}, {"tools": None}),
    ("/completion", {"logit_bias": [[5, 1.5], [6, False]]}, {"logit_bias": {"5": 1.5, "6": -100}}),
    (MESSAGES, {"stop_sequences": ["x"]}, {"stop": ["x"], "thinking": False}),
    (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 9}}, {"thinking": True, "thinking_budget": 9}),
    (MESSAGES, {"output_config": {"effort": "max"}}, {"reasoning_effort": "max"}),
    (MESSAGES, {"output_config": {"format": FORMAT}}, {"response_format": json.dumps(FORMAT)}),
    (MESSAGES, {"tool_choice": {"type": "any"}}, {"tool_choice": "required"}),
    (MESSAGES, {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, {"parallel_tool_calls": False}),
    (RESPONSES, {"max_output_tokens": 3, "reasoning": {"effort": "low"}}, {"max_tokens": 3, "reasoning_effort": "low"}),
    (RESPONSES, {"text": {"format": FORMAT}}, {"response_format": json.dumps(FORMAT)}),
    (COMPLETIONS, {"suffix": "z"}, {"prefix": "Hello", "suffix": "z", "priority": "interactive"}),
    (COMPLETIONS, {"prompt": ["<|fim_prefix|>"]}, {"special": True, "priority": "interactive"}),
    (COMPLETIONS, {"prompt": [[1, 2]]}, {"tokens": [1, 2], "priority": None}),
    ("/completion", {"n_predict": -1, "seed": -1, "mirostat": 0, "grammar": ""}, {"max_tokens": None, "seed": None}),
    ("/completion", {"repeat_penalty": 1.5, "cache_prompt": False}, {"repetition_penalty": 1.5, "cache": False}),
]


def test_options_reach_the_daemon_under_its_names(fake, http):
    for path, body, wanted in OPTIONS:
        http(path, BODIES[path] | body)
        assert {key: fake.job.get(key) for key in wanted} == wanted


def test_what_cannot_be_honoured_is_refused_by_name(fake, http):
    for path, body, name in [
        (CHAT, {"n": 2}, "n "),
        (CHAT, {"temperature": "hot"}, "temperature must be a number"),
        (CHAT, {"messages": None}, "messages is required"),
        (CHAT, {"messages": [*HELLO, None]}, "messages[1] is required"),
        (CHAT, {"messages": [{"role": "assistant", "tool_calls": [{"function": {}}]}]}, "messages[0].tool_calls[0].f"),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools[0] "),
        (CHAT, {"tool_choice": {"type": "allowed_tools"}}, "tool_choice "),
        (COMPLETIONS, {"prompt": ["a", "b"]}, "prompt "),
        (COMPLETIONS, {"echo": True}, "echo "),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id "),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "x"}]}, "input[0] "),
        ("/completion", {"grammar": "root ::= x"}, "grammar "),
    ]:
        assert http.refusal(path, BODIES[path] | body).startswith(name)
    for text in (b"", b"[]", b'{"messages": NaN}', b'{"a": "\xff"}'):
        assert http.refusal(CHAT, text).startswith("the body")
    assert fake.job is None
    http(CHAT, b'\xef\xbb\xbf{"messages": [{"role": "user", "content": "\\ud83d"}]}\r\n')
    assert fake.job["messages"][0]["content"] == "\ufffd"


def test_conversations_are_clients_and_single_questions_share_their_tools_name(fake, http):
    def client(body=None, **headers):
        http(CHAT, BODIES[CHAT] | (body or {}), {name.replace("_", "-"): value for name, value in headers.items()})
        return fake.job["client"]

    def chat(opening, turns):
        return {"messages": [{"role": "user", "content": opening}, *[PREFILL[1], *HELLO] * turns]}

    assert client(x_claude_code_session_id="s") == "s"
    assert client(x_claude_code_session_id="s", x_claude_code_agent_id="a") == "s/a"
    assert client({"prompt_cache_key": "k"}) == "k"
    assert client(chat("a", 0), User_Agent="tool/1.0") == client(chat("b", 0), User_Agent="tool/2.0") == "tool"
    assert client(chat("a", 1)) == client(chat("a", 2)) != client(chat("b", 1))
    odd = {client({"user": text}) for text in ("x" * 200 + "1", "x" * 200 + "2", "a\n\0b")}
    assert len(odd) == 3 and all(name.isalnum() and len(name) <= 128 for name in odd)


# ---- Errors


def test_each_api_has_its_own_shape_of_error(fake, http):
    message = "prompt is too long: 9 tokens > 8 maximum"
    fake.refusal, fake.events = f"context_overflow: {message}", []
    errors = {path: http(path, body | {"stream": True}, status=400) for path, body in BODIES.items()}
    openai = {"message": message, "type": "invalid_request_error", "param": None, "code": "context_length_exceeded"}
    assert errors[CHAT] == errors[COMPLETIONS] == errors[RESPONSES] == {"error": openai}
    assert errors[MESSAGES] == {"type": "error", "error": {"type": "invalid_request_error", "message": message}}
    assert errors["/infill"] == {"error": {"code": 400, "message": message, "type": "exceed_context_size_error"}}


@pytest.mark.parametrize(("code", "status"), [("too_large", 400), ("busy", 429), ("unavailable", 503), ("x", 500)])
def test_a_job_that_fails_ends_in_an_error_and_never_in_success(fake, http, code, status):
    fake.stall(delta(text="Hi"), {"type": "error", "code": code, "message": "gone wrong"})
    for path, body in BODIES.items():
        assert http.refusal(path, body, status=status) == "gone wrong"
        last = http.stream(path, body)[-1]
        assert last.get("response", last)["error"]["message"] == "gone wrong"


def test_a_job_that_someone_else_cancels_is_an_error(fake, http):
    fake.say(delta(text="Hi"), finish="cancelled")
    assert "cancelled" in http.refusal(CHAT, BODIES[CHAT], status=499)
