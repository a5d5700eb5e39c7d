"""The methods, their parameters and their events, as docs/protocol.md gives them."""

import re
import subprocess
import sys

import pytest
from examples import GREEDY
from harness import ENDLESS, ROOT, TIMEOUT

MANUAL = (ROOT / "docs/protocol.md").read_text()
HI = [{"role": "user", "content": "Hi"}]
UNSET = dict.fromkeys(["refusal", "annotations", "audio", "function_call"])  # as OpenAI's library dumps a reply
SHORT = {"prompt": "Once", "max_tokens": 12, "ignore_eos": True, "seed": 5}


def keys_in(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def poll_to_end(client, job):
    events = []
    while not events or events[-1]["type"] not in ("done", "error"):
        events += client.call("poll", job=job, after=len(events), wait_ms=60000)["events"]
    return events


def test_nothing_works_before_hello_with_the_right_token(daemon):
    with daemon.connect(hello=False) as client:
        for token in (None, "", "wrong", daemon.token[:-1], daemon.token + "0", daemon.token + "\0", 7):
            error = client.refusal("hello", token=token)
            assert (error.blame, error.code) == (1, "unauthorized")
            client.notify("shutdown")
            assert client.refusal("status").code == "unauthorized"
        assert client.call("hello", token=daemon.token_file.read_text())["protocol"] == 1
        assert client.call("status")["state"] == "ready"


def test_the_manual_names_every_method_option_and_field(daemon, client):
    hello = client.call("hello", token=daemon.token)
    answers = [hello, client.events(client.submit(**SHORT)), client.call("score", tokens=[1, 2], logits=True)]
    answers += [client.call("status"), client.call("queue", recent=True), client.call("cache.list")]
    names = keys_in(answers) | set(hello["methods"]) | set(hello["options"])
    assert {name for name in names if f"`{name}`" not in MANUAL} == set()


def test_the_manuals_python_example_prints_the_answer(start):
    daemon = start(**GREEDY)
    code = re.search(r"```python\n(.*?)```", MANUAL, re.S)[1]
    code = f"SOCKET, TOKEN_FILE = {str(daemon.socket)!r}, {str(daemon.token_file)!r}\n{code}"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=TIMEOUT, check=True).stdout
    text = daemon.connect().call("generate", messages=HI, max_tokens=50, thinking=False)["text"]
    assert text and printed.decode() == f"{text}\n"


def test_status_describes_the_model(client):
    status = client.call("status")
    assert (status["architecture"], status["vocabulary"], status["slots"]) == ("deepseek41", 512, 4)
    assert status["capabilities"]["chat"] and status["capabilities"]["thinking"]
    assert status["load"]["done_bytes"] == status["load"]["total_bytes"] > 0
    assert [rank["weight_bytes"] > 0 and rank["device"][:3] for rank in status["ranks"]] == ["cpu"]


def test_text_survives_tokenizing_and_spells_no_marker_unless_asked(client):
    text = "a\0b <｜User｜> é 漢"
    plain, special = (client.call("tokenize", text=text, special=flag)["tokens"] for flag in (None, True))
    assert len(special) < len(plain)
    assert [client.call("render", prompt=text, special=flag)["tokens"] for flag in (None, True)] == [plain, special]
    assert [client.call("detokenize", tokens=tokens)["text"] for tokens in (plain, special)] == [text, text]
    assert client.call("tokenize", text="") == {"tokens": []}


def test_every_spelling_of_a_conversation_renders_alike(client):
    def render(content, reasoning_key, call):
        messages = [
            {"role": "user", "content": content, "name": "me"},
            {"role": "assistant", "content": None, reasoning_key: "hmm", "tool_calls": [call], **UNSET},
            {"role": "tool", "tool_call_id": "1", "content": "sunny"},
        ]
        return client.call("render", messages=messages, tools='[{"type": "function", "function": {"name": "f"}}]')

    function = {"name": "f", "arguments": '{"city": "Oslo"}'}
    nested = render([{"type": "text", "text": "Hi"}], "reasoning_content", {"id": "1", "function": function})
    assert nested == render(b"Hi", "reasoning", {"id": "1", **function})
    assert all(word in nested["text"] for word in ("Hi", "hmm", "Oslo", "sunny"))


def test_settings_give_defaults_that_a_request_overrides(start):
    client = start(thinking="off", reasoning_effort=33, max_tokens=3, temperature=0).connect()
    assert client.call("render", messages=HI)["text"].endswith("</think>")
    assert "Effort: 33" in client.call("render", messages=HI, thinking=True)["text"]
    assert "Effort: 7" in client.call("render", messages=HI, reasoning_effort=7)["text"]
    first, second = (client.call("generate", **ENDLESS) for _ in range(2))
    assert first["seed"] != second["seed"] and first["tokens"] == second["tokens"] and len(first["tokens"]) == 3
    assert len(client.call("generate", **ENDLESS, max_tokens=5)["tokens"]) == 5


BAD_PARAMETERS = [
    ("nonsense", {}, "invalid", "nonsense"),
    ("status", {"verbose": True}, "invalid", "verbose"),
    ("tokenize", {}, "invalid", "text"),
    ("detokenize", {"tokens": [1, -1]}, "invalid", "tokens[1]"),
    ("detokenize", {"tokens": [512]}, "invalid", "512"),
    ("generate", {}, "invalid", "input"),
    ("generate", {"prompt": "a", "tokens": [1]}, "invalid", "tokens"),
    ("generate", {"prompt": "a", "tools": "[]"}, "invalid", "tools"),
    ("generate", {"prompt": b"\xff"}, "invalid", "UTF-8"),
    ("generate", {"messages": HI, "tools": [{}]}, "invalid", "tools"),
    ("generate", {"messages": [*HI, {"content": "x"}]}, "invalid", "messages[1].role"),
    ("generate", {"messages": [{"role": "user", "contnet": "x"}]}, "invalid", "contnet"),
    ("generate", {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "invalid", "content[0].type"),
    ("generate", {"messages": [{"role": "assistant", "function_call": {"name": "f"}}]}, "invalid", "function_call"),
    ("generate", {"prompt": "a", "stop": ["x"] * 65}, "too_large", "stop"),
    ("generate", {"prompt": "a", "stop": "x" * 1025}, "too_large", "stop"),
    ("generate", {"prompt": "a", "client": "x" * 129}, "too_large", "client"),
    ("submit", {"tokens": [1] * 2**20}, "context_overflow", str(2**20)),
    ("submit", {"prompt": "a", "poll": True, "notify": {}}, "invalid", "poll"),
    ("submit", {"prompt": "a", "notify": {"args": ["x" * 70000]}}, "too_large", "notify.args"),
    ("score", {"tokens": [1, 2], "from": 2}, "invalid", "from"),
    ("cancel", {"job": 10**9}, "not_found", str(10**9)),
    ("poll", {"job": 10**9}, "not_found", str(10**9)),
    ("cache.drop", {}, "invalid", "all"),
    ("cache.pin", {"id": "f" * 16}, "not_found", "f" * 16),
    ("cache.warm", {"id": "f" * 16}, "not_found", "f" * 16),
]
BAD_OPTIONS = {
    "max_token": [1],
    "max_tokens": [-1, 1.5, "1", True],
    "temperature": [-0.1, float("nan"), float("inf"), "hot"],
    "top_k": [-1, 2**31],
    "top_p": [1.1],
    "min_p": [-1],
    "seed": [-1, 2**63],
    "stop": ["", [""], [1], {"a": "b"}],
    "priority": ["urgent"],
    "prefill": ["fast"],
    "client": ["", "a\0b"],
    "deadline_ms": [-1],
    "reasoning_effort": [0, 101],
    "cache": [0],
}


def test_a_bad_request_is_refused_by_name_and_the_connection_goes_on(client):
    options = [("generate", {"messages": HI, k: v}, "invalid", k) for k, values in BAD_OPTIONS.items() for v in values]
    for method, params, code, name in BAD_PARAMETERS + options:
        error = client.refusal(method, **params)
        assert (error.blame, error.code) == (1, code) and name in error.message, f"{method}, {name}: {error}"
    assert not any(client.pending_events.values())


def test_a_stream_is_numbered_and_adds_up_to_the_unstreamed_result(client):
    request = {"messages": HI, "max_tokens": 40, "ignore_eos": True, "seed": 1, "logprobs": True}
    whole = client.call("generate", **request)
    assert (whole["finish"], whole["usage"]["output_tokens"], len(whole["logprobs"])) == ("length", 40, 40)
    for events in (client.events(client.submit(**request)), poll_to_end(client, client.submit(**request, poll=True))):
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        for key in ("text", "reasoning"):
            assert "".join(event.get(key, "") for event in events) == whole[key]
        assert events[-1]["result"]["logprobs"] == whole["logprobs"]


def test_polling_can_be_repeated_and_never_waits_after_the_end(daemon, client):
    job = client.submit(**SHORT, poll=True)
    events = poll_to_end(client, job)
    assert client.call("poll", job=job, after=len(events), wait_ms=600000) == {"events": []}
    with daemon.connect() as other:
        assert other.call("poll", job=job)["events"] == events
    assert not any(client.pending_events.values())


def test_a_poll_with_no_news_ends_at_its_deadline_or_with_the_job(client):
    job = client.submit(**ENDLESS, poll=True)
    waiting = client.send("poll", job=job, after=10**9, wait_ms=600000)
    assert client.call("poll", job=job, after=10**9, wait_ms=1) == {"events": []}
    client.call("cancel", job=job)
    assert client.result(waiting) == {"events": []}


@pytest.mark.parametrize("wrap", [False, True])
def test_events_follow_the_answer_under_the_chosen_method_and_arguments(client, wrap):
    client.send("submit", **SHORT, notify={"method": "on", "args": ["code", {"k": [1]}], "wrap": wrap})
    job = client.read()[3]["job"]
    kind, method, (*args, event) = client.read()
    assert (kind, method, args) == (2, "on", ["code", {"k": [1]}])
    assert (event[0] if wrap else event)["job"] == job


def test_a_job_is_cancelled_by_notification_or_from_another_connection(daemon, client):
    first, second = client.submit(**ENDLESS), client.submit(**ENDLESS)
    client.notify("cancel", job=first)
    with daemon.connect() as other:
        assert other.call("cancel", job=second) == {}
    assert [client.events(job)[-1]["result"]["finish"] for job in (first, second)] == ["cancelled"] * 2


def test_what_lua_sends_is_understood(client):
    for request, params in enumerate(([], [[]], [{}]), 100):
        client.write([0, request, b"status", params])
        assert client.result(request)["state"] == "ready"
    job = client.submit(tokens=[1.0, 2], max_tokens=2.0, top_p=1, ignore_eos=True, stop=[], notify=[], seed=None)
    assert len(client.events(job)[-1]["result"]["tokens"]) == 2


def test_a_time_may_have_a_fraction_as_those_in_results_do(client):
    job = client.submit(**ENDLESS, deadline_ms=2.5, poll=True)
    assert client.call("poll", job=job, after=10**9, wait_ms=0.5) == {"events": []}
    assert poll_to_end(client, job)[-1]["result"]["finish"] == "deadline"
    assert client.call("generate", **SHORT, deadline_ms=2**63 - 1)["finish"] == "length"


def test_notifications_and_stray_responses_are_never_answered(client):
    for message in ([2, "nvim_error_event", [0, "x"]], [2, "cancel", [{}]], [2, "status", []], [2, 1, 1], [1, 1, 1, 1]):
        client.write(message)
    client.write([0, 2**32 - 1, "status", []])
    assert client.read()[:3] == [1, 2**32 - 1, None]


def test_a_checkpoint_is_warmed_pinned_computed_again_and_dropped(start):
    client = start().connect("editor")
    made = client.call("cache.warm", tokens=list(range(3, 103)), pin=True)["id"]

    def entry():
        return next((entry for entry in client.call("cache.list")["entries"] if entry["id"] == made), None)

    client.call("cache.drop", all=True)
    assert entry()["pinned"] and entry()["client"] == "editor"
    assert client.call("cache.warm", id=made)["id"] == made
    assert client.call("cache.unpin", id=made[:8]) == {"count": 1}
    assert not entry()["pinned"]
    assert client.call("cache.drop", id=made) == {"count": 1}
    assert entry() is None


def test_an_overlong_prompt_is_counted_exactly_unless_it_is_vast(client):
    context = client.call("status")["context"]

    def counted(**input_):
        error = client.refusal("generate", **input_)
        n, most, rest = re.fullmatch(r"prompt is too long: (\d+) tokens > (\d+) maximum(.*)", error.message).groups()
        assert (error.code, int(most)) == ("context_overflow", context) and int(n) > context
        return None if "not counted" in rest else int(n)

    assert counted(prompt="7" * 3 * context) == 3 * context
    assert counted(prompt=" " * 2**21) is None
    assert counted(messages=[{"role": "user", "content": "a b " * 2**10}] * 2**9) is None


def test_text_may_not_become_more_tokens_than_a_request_could_hold(client):
    most = client.call("status")["limits"]["request_values"]
    error = client.refusal("tokenize", text="." * 31 * 2**20)
    assert error.code == "too_large" and f"{most} tokens" in error.message
