"""The official SDKs, which hold every answer to their own types here, and the `llm` command."""

import contextlib
import itertools
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import anthropic
import openai
import pydantic
import pytest
from conftest import starter, temporary_home
from gateway import HELLO, Gateway
from harness import TIMEOUT
from model_files import save
from reciters import ARGUMENTS, REASONING, TEXT, qwen3_reciter

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # /v1/completions, says the SDK

CITY = {"type": "string", "enum": ["Tromsø", "Oslo"]}
SCHEMA = {"type": "object", "properties": {"city": CITY}, "required": ["city"], "additionalProperties": False}
FUNCTION = {"name": "weather", "description": "Says what it is like outside.", "parameters": SCHEMA, "strict": True}
SEEDED = {"seed": 1}  # or the random model would now and then end its reasoning before it began
BRIEF = {"thinking_budget": 8, **SEEDED}


@contextlib.contextmanager
def served(build, make):
    with temporary_home() as home, starter(build, home) as start:
        daemon = start(make(home), context=16384)
        with Gateway(build, home, daemon.token) as http:
            yield http


@pytest.fixture(scope="module")
def talker(build):
    with served(build, lambda home: save(qwen3_reciter(calls=False), home)) as http:
        yield http


@pytest.fixture(scope="module")
def caller(build):
    with served(build, lambda home: save(qwen3_reciter(calls=True), home)) as http:
        yield http


@pytest.fixture(scope="module")
def micro(build):
    """V4.1's format, and random weights."""
    with served(build, lambda home: "micro") as http:
        yield http


def connect(sdk, http, path=""):
    return sdk(base_url=http.url + path, api_key=http.key, max_retries=0, _strict_response_validation=True)


@dataclass
class Turn:
    reasoning: str
    text: str
    calls: list  # (id, name, arguments)
    prompt_tokens: int
    cached_tokens: int


class Chat:
    """Like the two classes below, it keeps a conversation as its SDK's documentation does."""

    def __init__(self, http, stream):
        self.sdk, self.stream, self.history = connect(openai.OpenAI, http, "/v1"), stream, list(HELLO)

    def ask(self, tools=False, force=False):
        request = {"model": "any", "messages": self.history}
        request |= {"tools": [{"type": "function", "function": FUNCTION}]} if tools else {}
        if force:
            request |= {"tool_choice": "required", "parallel_tool_calls": False, "extra_body": BRIEF}
        if self.stream:
            with self.sdk.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
                answer = stream.get_final_completion()
        else:
            answer = self.sdk.chat.completions.create(**request)
        message, usage = answer.choices[0].message, answer.usage
        self.history.append(message)
        calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]
        counts = usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens
        return Turn(getattr(message, "reasoning_content", ""), message.content, calls, *counts)

    def answer(self, call_id, text):
        self.history.append({"role": "tool", "tool_call_id": call_id, "content": text})


class Responses(Chat):
    def ask(self, tools=False, force=False):
        request = {"model": "any", "input": self.history}
        request |= {"tools": [{"type": "function", **FUNCTION}]} if tools else {}
        if force:
            request |= {"tool_choice": "required", "parallel_tool_calls": False, "extra_body": BRIEF}
        if self.stream:
            with self.sdk.responses.stream(**request) as stream:
                answer = stream.get_final_response()
        else:
            answer = self.sdk.responses.create(**request)
        self.history += answer.output
        reasoning = "".join(item.content[0].text for item in answer.output if item.type == "reasoning")
        calls = [(c.call_id, c.name, json.loads(c.arguments)) for c in answer.output if c.type == "function_call"]
        counts = answer.usage.input_tokens, answer.usage.input_tokens_details.cached_tokens
        return Turn(reasoning, answer.output_text, calls, *counts)

    def answer(self, call_id, text):
        self.history.append({"type": "function_call_output", "call_id": call_id, "output": text})


class Messages:
    def __init__(self, http, stream):
        self.sdk, self.stream, self.history = connect(anthropic.Anthropic, http), stream, list(HELLO)

    def ask(self, tools=False, force=False):
        thinking = {"type": "enabled", "budget_tokens": 8}
        request = {
            "model": "any",
            "messages": self.history,
            "max_tokens": 999,
            "thinking": thinking,
            "extra_body": SEEDED,
        }
        request |= {"tools": [{"name": "weather", "input_schema": SCHEMA, "strict": True}]} if tools else {}
        request |= {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}} if force else {}
        if self.stream:
            with self.sdk.messages.stream(**request) as stream:
                answer = stream.get_final_message()
        else:
            answer = self.sdk.messages.create(**request)
        self.history.append({"role": "assistant", "content": answer.content})
        reasoning, text = ("".join(getattr(b, key, "") for b in answer.content) for key in ("thinking", "text"))
        calls = [(block.id, block.name, block.input) for block in answer.content if block.type == "tool_use"]
        cached = answer.usage.cache_read_input_tokens
        return Turn(reasoning, text, calls, answer.usage.input_tokens + cached, cached)

    def answer(self, call_id, text):
        result = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        self.history.append({"role": "user", "content": [result]})


@pytest.fixture(
    params=itertools.product([Chat, Responses, Messages], ["whole", "streamed"]),
    ids=lambda p: f"{p[0].__name__}-{p[1]}",
)
def converse(request):
    api, mode = request.param
    with contextlib.ExitStack() as stack:

        def converse(http):
            conversation = api(http, mode == "streamed")
            stack.enter_context(conversation.sdk)
            conversation.history[0] = {"role": "user", "content": request.node.name}  # so that it starts uncached
            return conversation

        yield converse


def test_a_plain_answer_has_its_reasoning_and_its_text(converse, talker):
    turn = converse(talker).ask()
    assert (turn.reasoning, turn.text, turn.calls) == (REASONING, TEXT, [])


def ten_turns(conversation, **options):
    """Each prompt is the last one, the reply to it and a result; only the two new parts may be prefilled."""
    turns = []
    for number in range(10):
        turns.append(conversation.ask(tools=True, **options))
        ((call_id, name, arguments),) = turns[-1].calls
        assert name == "weather" and arguments["city"] in CITY["enum"]
        conversation.answer(call_id, f"{number} degrees")
    for before, after in itertools.pairwise(turns):
        assert before.prompt_tokens - 1 <= after.cached_tokens < after.prompt_tokens
        assert before.prompt_tokens < after.prompt_tokens
    return turns


def test_ten_tool_turns_prefill_only_the_last_reply_and_its_result(converse, caller):
    for turn in ten_turns(converse(caller)):
        assert (turn.reasoning, turn.text, turn.calls[0][2]) == (REASONING, TEXT, ARGUMENTS)


def test_so_do_ten_forced_calls_in_deepseeks_format(converse, micro):
    assert all(turn.reasoning for turn in ten_turns(converse(micro), force=True))


class Forecast(pydantic.BaseModel):
    rains: bool
    sure: bool


def test_each_sdk_parses_constrained_output(micro):
    with connect(openai.OpenAI, micro, "/v1") as gpt, connect(anthropic.Anthropic, micro) as claude:
        chat = gpt.chat.completions.parse(model="m", messages=HELLO, response_format=Forecast, reasoning_effort="none")
        response = gpt.responses.parse(model="m", input="Hi", text_format=Forecast, reasoning={"effort": "none"})
        message = claude.messages.parse(model="m", messages=HELLO, output_format=Forecast, max_tokens=999)
    for parsed in (chat.choices[0].message.parsed, response.output_parsed, message.parsed_output):
        assert isinstance(parsed, Forecast)


def test_logprobs_have_the_sdks_shapes(talker):
    with connect(openai.OpenAI, talker, "/v1") as sdk:
        chat = sdk.chat.completions.create(model="m", messages=HELLO, logprobs=True, top_logprobs=2)
        legacy = sdk.completions.create(model="m", prompt="Hi", logprobs=2, max_tokens=2)
    (token,) = chat.choices[0].logprobs.content
    assert (bytes(token.bytes).decode().strip(), len(token.top_logprobs)) == (TEXT, 2)
    assert "".join(legacy.choices[0].logprobs.tokens) == legacy.choices[0].text


def test_completions_models_and_counts(micro):
    with connect(openai.OpenAI, micro, "/v1") as gpt, connect(anthropic.Anthropic, micro) as claude:
        request = {"model": "m", "prompt": "Hi", "max_tokens": 9, "seed": 1}
        text = gpt.completions.create(**request).choices[0].text
        assert [model.id for model in gpt.models.list()] == [claude.models.retrieve("any").id] == ["synthetic micro"]
        assert [model.max_input_tokens for model in claude.models.list()] == [16384]
        usage = claude.messages.create(model="m", messages=HELLO, max_tokens=1).usage
        count = claude.messages.count_tokens(model="m", messages=HELLO).input_tokens
        assert count == usage.input_tokens + usage.cache_read_input_tokens
    # The SDK's type has no place for the null finish_reason that OpenAI's own stream has.
    with openai.OpenAI(base_url=f"{micro.url}/v1", api_key=micro.key) as lenient:
        assert "".join(chunk.choices[0].text for chunk in lenient.completions.create(**request, stream=True)) == text


def test_each_sdk_raises_its_own_errors(micro):
    overlong = {"model": "m", "messages": HELLO * 9999, "max_tokens": 1}
    with connect(openai.OpenAI, micro, "/v1") as gpt, connect(anthropic.Anthropic, micro) as claude:
        with pytest.raises(openai.BadRequestError) as refusal:
            gpt.chat.completions.create(**overlong)
        assert refusal.value.code == "context_length_exceeded"
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            claude.messages.create(**overlong)
        with pytest.raises(openai.AuthenticationError):
            gpt.with_options(api_key="wrong").models.list()
        with pytest.raises(anthropic.AuthenticationError):
            claude.with_options(api_key="wrong").messages.count_tokens(model="m", messages=HELLO)


def llm(http, home, *args):
    """Sets it up as docs/clients.md says."""
    folder = home.path / "llm"
    folder.mkdir(exist_ok=True)
    model = {"model_id": "dsd", "model_name": "dsd", "api_base": f"{http.url}/v1", "api_key_name": "dsd"}
    (folder / "extra-openai-models.yaml").write_text(json.dumps([model | {"supports_tools": True}]))
    (folder / "keys.json").write_text(json.dumps({"dsd": http.key}))
    command = [Path(sys.executable).with_name("llm"), "-m", "dsd", *args]
    env = home.env | {"LLM_USER_PATH": str(folder)}
    return subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=TIMEOUT)


@pytest.mark.parametrize("flags", [[], ["--no-stream"]])
def test_llm_prints_an_answer(talker, home, flags):
    done = llm(talker, home, "Hello", *flags)
    assert (done.returncode, done.stdout) == (0, f"{TEXT}\n"), done.stderr


def test_llm_runs_a_tool_and_sends_its_result(caller, home):
    tool = "def weather(city: str):\n    return city.upper()"
    done = llm(caller, home, "Hello", "--functions", tool, "--tools-debug", "--chain-limit", "3")
    assert done.stderr.count("TROMSØ") == 2 and "Chain limit of 3" in done.stderr  # this model never stops calling
