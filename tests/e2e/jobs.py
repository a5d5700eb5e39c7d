"""What the tests of scheduling and caching share."""

import random

from harness import wait_until


def words(seed, n):
    """n seeded token ids, none of them special."""
    rng = random.Random(seed)
    return [rng.randrange(3, 490) for _ in range(n)]


def prose(seed, n):
    """Text of about n tokens."""
    rng = random.Random(seed)
    return "".join(rng.choice("0456789,;") for _ in range(n))


def job(tokens, max_tokens=4, **options):
    return {"tokens": tokens, "max_tokens": max_tokens, "ignore_eos": True, "logprobs": True, "seed": 1, **options}


def chat(messages, max_tokens=4, **options):
    return {"messages": messages, "max_tokens": max_tokens, "ignore_eos": True, "temperature": 0, **options}


def user(content):
    return {"role": "user", "content": content}


def bits(result):
    return result["tokens"], result["logprobs"]


def cached(result):
    return result["usage"]["cached_tokens"]


def prefilled(result):
    """Of a job that got through its prompt."""
    usage = result["usage"]
    assert usage["cached_tokens"] + usage["prefilled_tokens"] == usage["prompt_tokens"]
    return usage["prefilled_tokens"]


def outcome(client, job_id):
    final = client.events(job_id)[-1]
    assert final["type"] == "done", final
    return final["result"]


def listed(client, job_id):
    return next((row for row in client.call("queue")["jobs"] if row["job"] == job_id), None)


def wait_for_state(client, job_id, state):
    return wait_until(lambda: (row := listed(client, job_id)) and row["state"] == state and row)
