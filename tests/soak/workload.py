"""The soak test's model and requests, and what each request gives when it runs alone."""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import make_model
from gguf_writer import write
from jobs import chat, job, prose, user, words

Json = dict[str, Any]

# Every kind of V4.1's state, in as little arithmetic as will hold it.
MODEL = replace(
    make_model.MICRO, ratios=(0, 2, 1, 1), kv_sources=(1, 2), index_sources=(1, 2, 3), candidate_source=2,
    engram_layers=(1,), heads=2, index_heads=2, experts=4, experts_used=2, sinkhorn_iterations=2,
)  # fmt: skip
SCHEMA = {"properties": {"a": {"enum": ["x", "yz"]}, "n": {"type": "integer", "maximum": 99}}, "required": ["a", "n"]}
TOOLS = json.dumps([{"name": "f", "parameters": SCHEMA}])
COMPARED = ("tokens", "logprobs", "text", "reasoning", "tool_calls", "finish", "stop_sequence")


@dataclass
class Case:
    request: Json
    alone: Json


def write_model(path: Path) -> Path:
    return write(MODEL.build(1), path)[0]


def tokens_request(rng: random.Random) -> Json:
    """Prompts share beginnings, some of them longer than a page, and repeat themselves so that there are drafts."""
    shared = words(rng.randrange(8), rng.choice([0, 0, 20, 150]))
    own = words(rng.random(), rng.randint(1, 4))
    likes = {"logit_bias": {str(token): 100 for token in own[:2]}} if rng.random() < 0.3 else {}
    return job(shared + own * 3, rng.randint(1, 16), temperature=rng.choice([0, 1]), **likes)


def chat_request(rng: random.Random) -> Json:
    options = rng.choice(
        [
            {"thinking": True, "thinking_budget": 3},
            {"stop": ["a", "e"], "frequency_penalty": 1},
            {"response_format": json.dumps(SCHEMA), "max_tokens": 24},
            {"tools": TOOLS, "tool_choice": "required", "max_tokens": 24},
        ]
    )
    return chat([user(prose(rng.random(), 6))], 8, thinking=False, logprobs=True, temperature=1) | options


def requests(n: int) -> list[Json]:
    rng = random.Random(1)
    return [(tokens_request if i % 8 else chat_request)(rng) | {"seed": i} for i in range(n)]


def check_result(result: Json, case: Case) -> None:
    """A job that was ended early has the beginning of the same output."""
    if result["finish"] in ("cancelled", "superseded", "deadline"):
        for key in ("tokens", "logprobs"):
            got = result[key] or []
            assert got == case.alone[key][: len(got)], (result, case)
    else:
        assert all(result[key] == case.alone[key] for key in COMPARED), (result, case)
