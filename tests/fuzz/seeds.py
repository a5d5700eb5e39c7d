"""Writes each fuzz target's seeds to DIR/NAME/ and its dictionary to DIR/NAME.dict. Run it from the repository's root.

usage: seeds.py DIR
"""

import json
import re
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgpack

Seeds = Iterator[bytes]
FORMATS = range(4)

SCHEMAS: list[dict[str, Any]] = [
    {"type": "json_object"},
    {"type": "json_schema", "json_schema": {"name": "n", "strict": True, "schema": {"type": ["null", "boolean"]}}},
    {"type": "string", "minLength": 2, "maxLength": 5, "pattern": "^(?!a)(?:[a-c]{1,3}|\\d+\\.)é?$"},
    {"type": "array", "prefixItems": [{"format": "date-time"}, {"format": "uuid"}], "items": False, "minItems": 1},
    {"type": "number", "exclusiveMinimum": -1.5e-3, "maximum": 120},
    {"allOf": [{"$ref": "#/$defs/a"}, {"maximum": 20}], "$defs": {"a": {"type": "integer", "multipleOf": 6}}},
    {"anyOf": [{"items": {"$ref": "#"}, "maxItems": 2}, {"enum": [1, "a\n", None, [{"k": True}]]}, {"const": 0.5}]},
    {"properties": {"s": {"type": "string", "maxLength": 4}, "n": {"type": "integer"}}, "required": ["n", "s"]},
    {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": {}, "minProperties": 1},
    {"oneOf": [{"properties": {"k": {"const": k}}} for k in "ab"], "discriminator": {"propertyName": "k"}},
    {"items": {"enum": ["a", "b", 1, [1.0]], "const": "a"}, "uniqueItems": True, "patternProperties": {"^a": {}}},
    {"items": {"type": ["integer", "string"], "minimum": 1, "maximum": 3}, "uniqueItems": True, "minItems": 3},
]
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMAS[7]}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"n": 1, "s": "a"}'}}
MESSAGES = [
    {"role": "system", "content": "s"},
    {"role": "user", "content": [{"type": "text", "text": "é <think>"}]},
    {"role": "assistant", "content": "b", "reasoning_content": "r", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "d"},
    {"role": "tool", "tool_call_id": "b", "content": "e"},
]
SAMPLING = {"max_tokens": 9, "temperature": 0.5, "top_k": 4, "seed": 1, "stop": ["x"], "logit_bias": {"1": 2}}

DSML_CALL = (
    '\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name="f">\n'
    '<｜DSML｜ parameter name="s" string="true">a"\n</｜DSML｜ parameter>\n'
    '<｜DSML｜ parameter name="n" string="false">[1, {"k": null}]</｜DSML｜ parameter>\n'
    "</｜DSML｜ invoke>\n</｜DSML｜ calls>"
)
QWEN_CALL = '\n<tool_call>\n{"name": "f", "arguments": {"n": 1e3, "s": "\\u00e9"}}\n</tool_call>'


def wire() -> Seeds:
    requests = [
        {"prompt": "a<think>", "special": True, "priority": "background", "deadline_ms": 1.5} | SAMPLING,
        {"tokens": [1, 200, 260], "supersede": "k", "client": "c"},
        {"prefix": "a", "suffix": "b", "files": [{"name": "f", "text": "t"}]},
        {"messages": MESSAGES, "tools": json.dumps(TOOLS), "tool_choice": TOOLS[0] | {"function": {"name": "f"}}},
        {"messages": MESSAGES[:2], "response_format": json.dumps(SCHEMAS[1]), "reasoning_effort": 7},
        {"messages": [MESSAGES[1], {"role": "assistant", "content": "a", "prefix": True}], "thinking": False},
    ]
    others = [
        [2, "cancel", [{"job": 1 << 40}]],
        [1, 7, None, {"a": b"b"}],
        [0, 1, "status", [msgpack.ExtType(1, b"x")]],
    ]
    for request in requests:
        for choice in (*FORMATS, 0x80):
            yield bytes([choice]) + msgpack.packb([0, 1, "generate", [request]])
    yield b"\x80" + b"".join(map(msgpack.packb, [[0, 1, "generate", [requests[3]]], *others]))


def gguf() -> Seeds:
    """Each header ends soon after the last of its tensors' names."""
    for name in ("micro", "deepseek4", "llama", "qwen2", "qwen3", "dspark"):
        front = Path(f"tests/data/{name}.gguf").read_bytes()[: 1 << 16]
        yield front[: front.rindex(b".weight") + 128]


def checkpoints() -> Seeds:
    def recipe(flags: int, n_tokens: int) -> bytes:
        return struct.pack("<BBHI", flags, n_tokens % 251, n_tokens, 0)

    for page in (16, 32, 64, 128, 256):
        for foreign in (0, 4):
            yield recipe(foreign, page) * 2 + recipe(foreign | 1, 5) + recipe(foreign | 2 | 8, 3)
    yield recipe(4, 3) + recipe(4 | 1, 0) + recipe(4 | 1 | 8, 3)  # the same tokens, with and without a page
    yield recipe(1 | 64, 5) + b"\x20\x00\x01" + recipe(2 | 8 | 128, 3) + b"\x90\x01\x00"


def settings() -> Seeds:
    lines = re.findall(r"^[#;] ?([a-z-]+ = .*)$", Path("conf/dsd.conf").read_text(), re.MULTILINE)
    for first in range(0, len(lines), 4):
        yield "\n".join(lines[first : first + 4]).encode()
    yield b'[Model]\n  MODEL = "~/a b;c.gguf" # note\ncontext: 32k\ncache_disk = 1.5GiB\ngpus = 0, 2\nthinking = No\n'
    yield b"model = org/name:Q4_K_M@main\nlisten = [::1]:80\nsocket = ../run/x.sock\ntemperature = .5\ncpu-moe = 3\n"


def roster() -> Seeds:
    yield b"dsd-tokens 1\ntoken a b use 17 " + b"0f" * 32 + b"\r\n\nmember b g\nmember c g\n"


def tokenizer() -> Seeds:
    for choice in FORMATS:
        for text in (
            "It's aba  12345.\n\n\t</b>",
            "e\u0301 中文カナ 한글 😀\r\n\u00a0",
            "<think>a<|im_end|><｜User｜>",
        ):
            yield bytes([choice]) + text.encode()


def reply() -> Seeds:
    for choice, call, end in (
        (0, DSML_CALL, "<｜end▁of▁sentence｜>"),
        (1, QWEN_CALL, "<|im_end|>"),
        (2, QWEN_CALL, ""),
    ):
        for start in range(5):
            yield bytes([choice | start << 2 | 32]) + f"\n<think>\nré\n</think>\n\naba.{call}{call}{end}".encode()
            yield bytes([choice | start << 2]) + "abb|é中|\na ab.\n\n</think>aé中 abb".encode()


def schema() -> Seeds:
    for value in SCHEMAS:
        yield b"\0" + json.dumps(value).encode()
        for choice in (2, 3, 6):
            yield bytes([choice]) + json.dumps({"properties": {"v": value}, "required": ["v"]}).encode()


def gateway() -> Seeds:
    blocks = [{"type": "thinking", "thinking": "r"}, {"type": "tool_use", "id": "c", "name": "f", "input": {}}]
    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "d"}]}
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "a"}]},
        {"type": "reasoning", "summary": [], "encrypted_content": "dsd1:r"},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "d"},
    ]
    bodies: list[dict[str, Any]] = [
        {"messages": MESSAGES, "tools": TOOLS, "tool_choice": "auto", "logprobs": True, "response_format": SCHEMAS[1]},
        {"prompt": ["a"], "suffix": "b", "logprobs": 2, "stream_options": {"include_usage": True}},
        {
            "instructions": "i",
            "input": items,
            "tools": [{"type": "custom", "name": "f"}],
            "reasoning": {"effort": "low"},
        },
        {
            "system": [{"type": "text", "text": "x-anthropic-billing-header: 1"}],
            "messages": [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}],
            "tools": [{"name": "f", "input_schema": {}}],
            "thinking": {"type": "enabled", "budget_tokens": 1},
        },
        {"prompt": [1, 2], "n_probs": 1, "repeat_last_n": -1, "json_schema": {}, "response_fields": ["timings/a"]},
        {"input_prefix": "a", "input_suffix": "b", "input_extra": [{"filename": "f", "text": "t"}], "n_indent": 2},
    ]
    for api, body in enumerate(bodies):
        for more in ({"stream": True}, SAMPLING):
            yield bytes([api]) + json.dumps(body | more).encode()


# A dictionary holds the short string literals of these sources, each in the way that the target's input spells it.
TARGETS: list[tuple[Callable[[], Seeds], list[str], Callable[[str], bytes]]] = [
    (wire, ["daemon/input.c", "daemon/request.c", "daemon/words.c", "engine/text/conversation.c"], msgpack.packb),
    (gguf, ["engine/model/*.c", "engine/text/*.c"], str.encode),
    (checkpoints, ["engine/cache/record.c"], str.encode),
    (settings, ["conf/settings.c", "conf/parse.c", "conf/file.c"], str.encode),
    (roster, ["daemon/roster.c"], str.encode),
    (tokenizer, ["tests/unit/text_rig.c"], str.encode),
    (reply, ["tests/unit/text_rig.c", "engine/text/*_calls.c"], str.encode),
    (schema, ["engine/text/grammar/*.c", "engine/text/demands.c"], lambda word: f'"{word}"'.encode()),
    (gateway, ["client/gateway/*.c"], lambda word: f'"{word}"'.encode()),
]


def literals(patterns: list[str]) -> set[str]:
    lines = [line for pattern in patterns for path in Path().glob(pattern) for line in path.read_text().splitlines()]
    found = [word for line in lines if "#include" not in line for word in re.findall(r'"((?:[^"\\]|\\.)*)"', line)]
    return {word for word in found if re.fullmatch(r"[^ %\\]{1,40}", word)}


def main(out: Path) -> None:
    for seeds, sources, spell in TARGETS:
        name = seeds.__name__
        (out / name).mkdir(parents=True)
        for i, seed in enumerate(seeds()):
            (out / name / str(i)).write_bytes(seed)
        words = ("".join(f"\\x{byte:02x}" for byte in spell(word)) for word in sorted(literals(sources)))
        (out / f"{name}.dict").write_text("".join(f'"{word}"\n' for word in words))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
