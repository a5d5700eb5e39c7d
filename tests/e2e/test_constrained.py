"""Response formats, tool choice and the thinking budget. The models are random, so all the form is the grammar's."""

import json

import jsonschema
import make_model
import pytest
from dsctl import Dsctl
from jobs import bits, listed, outcome, prefilled, user
from model_files import save
from schemas import random_schema

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Tromsø"]}}, "required": ["city"]}
TOOLS = json.dumps([{"name": "weather", "parameters": CITY}, {"name": "time", "strict": True}])
RECORDS = {"type": "array", "items": CITY, "minItems": 6, "maxItems": 6}


def ask(**options):
    return {"messages": [user("q")], "thinking": False, "temperature": 1, "seed": 1, "max_tokens": 3000} | options


def formatted(schema, **options):
    return ask(response_format=json.dumps(schema), **options)


def strict(schema):
    return json.dumps([{"type": "function", "function": {"name": "f", "strict": True, "parameters": schema}}])


def no_twins(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def validate(text, schema):
    value = json.loads(text, object_pairs_hook=no_twins)
    validator = jsonschema.Draft202012Validator
    validator(schema, format_checker=validator.FORMAT_CHECKER).validate(value)


def token(client, spelling):
    (only,) = client.call("tokenize", text=spelling, special=True)["tokens"]
    return only


def eager(client):
    """A random model seldom ends a key or a string unasked."""
    return {token(client, '"'): 7, token(client, "<"): 5, token(client, "}"): 3}


@pytest.fixture
def qwen(start, home):
    model = make_model.Dense("qwen3", layers=1).build(1)
    kind, tokens = model.metadata["tokenizer.ggml.tokens"]
    markers = ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"]
    model.metadata["tokenizer.ggml.tokens"] = (kind, tokens[: -len(markers)] + markers)
    return start(save(model, home)).connect()


@pytest.fixture(params=["deepseek41", "qwen3"])
def caller(request):
    return request.getfixturevalue("client" if request.param == "deepseek41" else "qwen")


def test_the_answer_fits_any_schema(client, any_seed):
    schemas = [random_schema(1000 * any_seed + i) for i in range(15)]
    bare = {"prompt": "x", "temperature": 1, "max_tokens": 3000, "logit_bias": eager(client)}
    jobs = [client.submit(response_format=json.dumps(schema), seed=i, **bare) for i, schema in enumerate(schemas)]
    for job, schema in zip(jobs, schemas, strict=True):
        result = outcome(client, job)
        assert result["finish"] == "stop"
        validate(result["text"], schema)


def test_a_random_model_ends_strings_and_arrays_that_have_no_bound(client, any_seed):
    names = {
        "type": "object",
        "additionalProperties": {"type": "array", "items": {"type": "string"}},
        "minProperties": 1,
    }
    result = client.call("generate", **formatted(names, seed=any_seed, max_tokens=30000))
    assert result["finish"] == "stop"
    validate(result["text"], names)


def test_the_arguments_of_a_call_fit_any_schema(caller, any_seed):
    for i in range(3):
        schema = random_schema(1000 * any_seed + i, of_object=True)
        options = ask(tools=strict(schema), tool_choice={"name": "f"}, logit_bias=eager(caller), seed=i)
        result = caller.call("generate", **options)
        (call,) = result["tool_calls"]
        assert (result["finish"], result["text"], result["dropped_tool_calls"]) == ("tool_calls", "", 0)
        validate(call["arguments"], schema)


def test_json_object_gives_some_object_after_the_reasoning(caller):
    bias = eager(caller) | {token(caller, "<think>"): 100}
    options = formatted({"type": "json_object"}, thinking=True, thinking_budget=5, logit_bias=bias)
    result = caller.call("generate", **options)
    assert isinstance(json.loads(result["text"]), dict)
    assert (result["usage"]["reasoning_tokens"], result["thinking_budget_reached"]) == (5, True)


def test_a_reply_cannot_end_in_its_reasoning_when_a_format_is_owed(client):
    ending = {token(client, "<｜end▁of▁sentence｜>"): 100}
    result = client.call("generate", **formatted(CITY, thinking=True, thinking_budget=3, logit_bias=ending))
    validate(result["text"], CITY)


@pytest.mark.parametrize("budget", [0, 7])
def test_at_its_budget_the_reasoning_is_closed_and_the_answer_follows(client, budget):
    options = ask(thinking=True, max_tokens=12, top_logprobs=0, temperature=0)
    free, cut = client.call("generate", **options), client.call("generate", thinking_budget=budget, **options)
    assert (free["thinking_budget_reached"], free["text"], free["usage"]["reasoning_tokens"]) == (False, "", 12)
    assert cut["tokens"][: budget + 1] == [*free["tokens"][:budget], token(client, "</think>")]
    assert [entry["part"] for entry in cut["top_logprobs"][: budget + 2]] == ["reasoning"] * budget + ["marker", "text"]
    assert (cut["thinking_budget_reached"], cut["usage"]["reasoning_tokens"]) == (True, budget)
    assert not client.call("generate", thinking_budget=12, **options)["thinking_budget_reached"]


def test_tool_choice_decides_whether_and_what_is_called(caller):
    opener = token(caller, "｜DSML｜" if caller.call("status")["chat_format"] == "deepseek41" else "<tool_call>")
    ends = [token(caller, "<｜end▁of▁sentence｜>"), *caller.call("tokenize", text="<|im_end|>", special=True)["tokens"]]
    keen = {token(caller, "/"): -20, token(caller, "</"): -20, opener: 12, token(caller, "<"): 12}
    keen |= dict.fromkeys(ends[: 2 if len(ends) == 2 else 1], -20)

    def names(**options):
        result = caller.call("generate", **ask(tools=TOOLS, logit_bias=keen, max_tokens=250, **options))
        return [call["name"] for call in result["tool_calls"]], opener in result["tokens"]

    assert len(names()[0]) > 1
    assert names(tool_choice="none") == ([], False)
    assert len(names(tool_choice="required", parallel_tool_calls=False)[0]) == 1
    for name in ("weather", "time"):
        assert names(tool_choice={"type": "function", "function": {"name": name}})[0] == [name]


def test_a_tool_turn_that_comes_back_changed_costs_only_that_turn(client):
    options = ask(tools=TOOLS, thinking=True, thinking_budget=20, tool_choice={"name": "weather"})
    first = client.call("generate", **options)
    (call,) = first["tool_calls"]
    call["arguments"] = json.dumps(json.loads(call["arguments"]), indent=4)
    turn = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "rain"},
    ]
    messages = [user("q"), *turn]
    second = client.call("generate", **options | {"messages": messages, "max_tokens": 1, "logprobs": True})
    assert prefilled(second) <= second["usage"]["prompt_tokens"] - first["usage"]["prompt_tokens"] + 1

    rendered = client.call("render", messages=messages, tools=TOOLS, thinking=True)["tokens"]
    assert second["usage"]["prompt_tokens"] == len(rendered)
    assert bits(second) == bits(
        client.call("generate", **options | {"messages": messages, "max_tokens": 1, "logprobs": True, "cache": False})
    )


def test_a_tool_turn_that_encodes_to_the_ids_that_were_generated_costs_only_its_result(client):
    call = {"id": "c", "name": "time", "arguments": "{ }"}
    turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": "noon"}]
    before, after = (
        client.call("render", messages=[user("q"), *more], tools=TOOLS, thinking=False)["tokens"] for more in ([], turn)
    )
    reply = after[len(before) : after.index(token(client, "<｜end▁of▁sentence｜>")) + 1]
    # Of the many ways to cut the call into tokens, a liking for the longest of these leads to the tokenizer's.
    liking = {i: min(20 * len(client.call("detokenize", tokens=[i])["text"]), 80) for i in reply}
    liking |= {token(client, " calls"): 100, reply[-1]: 10}  # the grammar would let it leave the wrapper out
    options = ask(tools=TOOLS, tool_choice={"name": "time"}, logit_bias=liking, temperature=0)
    assert client.call("generate", **options)["tokens"] == reply

    second = client.call("generate", **options | {"messages": [user("q"), *turn], "max_tokens": 1})
    assert prefilled(second) == len(after) - len(before) - len(reply) + 1


def test_a_prefix_is_continued_within_the_format(client):
    messages = [user("q"), {"role": "assistant", "content": '{"city": "T', "prefix": True}]
    assert client.call("generate", **formatted(CITY, messages=messages))["text"].startswith('romsø"')
    messages[1]["content"] = '{"town'
    assert "at byte 2" in client.refusal("generate", **formatted(CITY, messages=messages)).message


@pytest.mark.parametrize(
    "keyword",
    [
        {"uniqueItems": True},
        {"not": {"type": "null"}},
        {"patternProperties": {"^x": {}}},
        {"pattern": r"(a)\1"},
        {"multipleOf": 0.01},
        {"oneOf": [{"type": "number"}, {"type": "integer"}]},
        {"$ref": "elsewhere.json"},
        {"minLength": "3"},
        {"type": "text"},
    ],
    ids=lambda keyword: next(iter(keyword)),
)
def test_what_is_not_enforced_is_refused_by_name_unless_the_tool_is_ordinary(client, keyword):
    schema = {"type": "object", "properties": {"city": {"const": "Oslo"}, "odd": keyword}, "required": ["city"]}
    for options in (formatted(schema), ask(tools=strict(schema))):
        refusal = client.refusal("generate", **options)
        assert refusal.code == "invalid"
        assert f'property "odd": {next(iter(keyword))} ' in refusal.message
    tools = json.dumps([{"name": "f", "parameters": schema | {"maxProperties": 1}}])
    (call,) = client.call("generate", **ask(tools=tools, tool_choice={"name": "f"}))["tool_calls"]
    assert call["arguments"] == '{"city": "Oslo"}'


def test_a_choice_of_a_tool_that_is_not_there_is_refused(client):
    assert (
        '"rain": no such tool' in client.refusal("generate", **ask(tools=TOOLS, tool_choice={"name": "rain"})).message
    )
    assert "no tools" in client.refusal("generate", **ask(tool_choice="required")).message


def test_a_namespace_is_part_of_the_name(client):
    tools = json.dumps([{"type": "namespace", "name": "sky", "description": "Above.", "tools": json.loads(TOOLS)}])
    (call,) = client.call("generate", **ask(tools=tools, tool_choice={"name": "sky::time"}))["tool_calls"]
    assert (call["name"], call["arguments"]) == ("sky::time", "{}")
    tools = json.dumps([{"namespace": "sky", "function": {"name": "time"}}])
    turn = {"role": "assistant", "tool_calls": [{"namespace": "sky", "function": {"name": "time"}}]}
    text = client.call("render", messages=[user("q"), turn], tools=tools)["text"]
    assert '{"name": "sky::time"}' in text
    assert 'invoke name="sky::time"' in text


def test_steered_jobs_give_the_same_bits_with_drafts_and_in_company(start, sim):
    steered = {"prompt": "x", "seed": 3, "temperature": 0.7, "logprobs": True, "max_tokens": 30 if sim else 120}
    requests = [
        steered | {"response_format": json.dumps(RECORDS), "frequency_penalty": 0.1, "penalty_window": 9},
        steered | {"logit_bias": {40: 30, 41: 30}, "repetition_penalty": 1.2, "top_logprobs": 3},
    ]
    daemon = start(sim=sim, spec="off")
    alone = [daemon.connect().call("generate", **request) for request in requests]
    daemon.stop()
    client = start(sim=sim, spec="ngram", cache_disk=0).connect()
    together = [outcome(client, job) for job in [client.submit(**request) for request in requests]]
    assert list(map(bits, together)) == list(map(bits, alone))
    assert together[1]["top_logprobs"] == alone[1]["top_logprobs"]
    assert alone[0]["text"].lstrip().startswith("[")
    assert set(alone[1]["tokens"]) == {40, 41}


def test_steered_jobs_that_are_paused_again_and_again_give_the_same_bits(start):
    client = start(slots=1).connect()
    records = RECORDS | {"minItems": 3, "maxItems": 3}
    tools = strict({"properties": {"all": records}, "required": ["all"]})
    steered = {"logprobs": True, "cache": False, "thinking": True, "thinking_budget": 10, "frequency_penalty": 0.1}
    for request in formatted(records, **steered), ask(tools=tools, tool_choice={"name": "f"}, **steered):
        wanted = client.call("generate", **request)
        paused = client.submit(**request, priority="background")
        while listed(client, paused):
            client.call("generate", **formatted(CITY, max_tokens=2), priority="interactive")
        result = outcome(client, paused)
        assert (bits(result), result["tool_calls"]) == (bits(wanted), wanted["tool_calls"])
        assert result["finish"] != "length"


def test_dsctl_has_a_flag_for_each_demand(build, daemon):
    dsctl = Dsctl(build, daemon.home)
    flags = ("--tools", TOOLS, "--thinking-budget", 2, "--no-parallel-tool-calls", "--seed", 1)
    assert json.loads(dsctl("run", "q", *flags, "--tool-choice", "time").out)["name"] == "time"
    assert json.loads(dsctl("run", "q", *flags, "--tool-choice", "required").out)["name"] in ("weather", "time")
    start = '{"city": "O'
    flags = ("--response-format", json.dumps(CITY), "--answer-start", start, "--seed", 1)
    validate(start + dsctl("run", "q", *flags).out, CITY)
