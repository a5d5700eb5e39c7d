"""Each limit is a setting, and passing it gets a refusal that names it."""

import json
import re
import subprocess

import msgpack
from harness import ENDLESS, ROOT, wait_until
from jobs import outcome, user
from test_connections import last_words

LOW = {
    "max_request": "64KiB",
    "max_values": 1000,
    "max_objects": 100,
    "max_depth": 8,
    "max_stops": 2,
    "max_stop_length": 3,
    "max_schema": 100,
    "max_notify": 20,
    "max_held": "48KiB",
    "max_hello": "1KiB",
    "max_client_jobs": 2,
    "max_polls": 1,
}
SHORT = {"prompt": "a", "max_tokens": 1}


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def schema(size):
    return '{"type": "object"}'.ljust(size)


# What just passes, and what does not.
CASES = {
    "max-request": ({"prompt": "a" * 2000}, {"prompt": "a" * 66000}),
    "max-held": ({"prompt": "a" * 2000}, {"prompt": "a" * 50000}),
    "max-values": ({"prompt": None, "tokens": [1] * 980}, {"prompt": None, "tokens": [1] * 1000}),
    "max-objects": ({"prompt": None, "messages": [user("")] * 16}, {"prompt": None, "messages": [user("")] * 20}),
    "max-depth": ({"notify": {"args": nested(4)}}, {"notify": {"args": nested(5)}}),
    "max-stops": ({"stop": ["x", "y"]}, {"stop": ["x", "y", "z"]}),
    "max-stop-length": ({"stop": "xyz"}, {"stop": ["x", "wxyz"]}),
    "max-schema": ({"response_format": schema(100)}, {"response_format": schema(101)}),
    "max-notify": ({"notify": {"args": ["x" * 19]}}, {"notify": {"args": ["x" * 20]}}),
}


def test_a_request_past_a_limit_is_refused_by_the_settings_name(start):
    daemon = start("llama", context=4096, **LOW)
    watcher = daemon.connect()
    for setting, (within, past) in CASES.items():
        client = daemon.connect(setting)
        error = client.refusal("submit", **{**SHORT, **past})
        assert (error.code, error.message[-len(setting) - 2 :]) == ("too_large", f"({setting})")
        assert client.submit(**{**SHORT, **within})
        wait_until(lambda: not watcher.call("queue")["jobs"])  # or the requests would add up to max-held
    assert "(max-hello)" in daemon.connect(hello=False).refusal("hello", token="x" * 1024).message


def test_a_prompt_of_a_million_tokens_passes_the_default_limits(start):
    client = start("llama", context="1025k", slots=1).connect()
    for prompt in ({"tokens": [300] * 2**20}, {"messages": [user("7" * 2**10)] * 1000}):
        job = client.submit(**prompt)
        client.call("cancel", job=job)
        assert outcome(client, job)["usage"]["prompt_tokens"] > 10**6


def test_a_reload_lets_a_schema_take_more_steps(start, home):
    home.config.parent.mkdir(parents=True)
    home.config.write_text("max-schema-steps = 1k")
    client = start("llama").connect()
    request = {**SHORT, "response_format": json.dumps({"enum": list(range(1000))})}
    assert re.fullmatch(r"too_large: .*\(max-schema-steps\)", str(client.refusal("generate", **request)))
    home.config.write_text("max-schema-steps = 1m")
    client.call("reload")
    assert client.call("generate", **request)["tokens"]


def test_a_result_behind_too_much_unread_output_gives_way_to_an_error(start):
    daemon = start("llama", slots=1, context=4096, max_unread="4KiB")
    client, watcher = daemon.connect(), daemon.connect()
    request = {"tokens": [1] * 1000, "logits": True}
    client.sock.sendall(b"".join(msgpack.packb([0, n, "score", [request]]) for n in (7, 8)))
    wait_until(lambda: watcher.call("status")["totals"]["jobs"] == 2)
    watcher.call("status")  # by now the loop has taken their events
    (*_, result), (*_, error, _) = client.read(), client.read()
    assert result["logits"] and re.fullmatch(r"busy: .*\(max-unread\)", error[1])


def test_a_model_with_too_many_keys_or_tensors_stops_the_start(start):
    daemon = start("llama", ready=False, max_gguf_entries=8)
    assert daemon.wait() == 1 and "limit is 8 of each (max-gguf-entries)" in daemon.stderr


def test_a_client_at_its_limit_of_jobs_or_polls_holds_up_no_other(start):
    daemon = start(slots=1, **LOW)
    client = daemon.connect("greedy")
    first, polled = client.submit(**ENDLESS, supersede="key"), client.submit(**ENDLESS, poll=True)
    assert re.fullmatch(r"busy: .*\(max-client-jobs\)", str(client.refusal("submit", **SHORT)))
    client.send("poll", job=polled, after=1 << 40, wait_ms=600000)
    assert "(max-polls)" in client.refusal("poll", job=polled, after=1 << 40, wait_ms=1).message
    assert daemon.connect("other").submit(**SHORT)
    last = client.submit(**ENDLESS, supersede="key")
    assert outcome(client, first)["finish"] == "superseded"
    client.call("cancel", job=last)
    outcome(client, last)
    assert client.submit(**SHORT)


def test_a_connection_that_is_not_admitted_in_time_is_closed_and_an_admitted_one_stays(start, home):
    daemon = start("llama")
    admitted = daemon.connect()
    home.config.parent.mkdir(parents=True)
    home.config.write_text("max-hello-ms = 1")
    admitted.call("reload")
    ((_, method, (error,)),) = last_words(daemon.connect(hello=False))
    assert (method, error["code"]) == ("error", "unauthorized") and "(max-hello-ms)" in error["message"]
    assert admitted.call("status")["state"] == "ready"


def test_more_max_tokens_than_the_context_holds_are_clamped_and_not_refused(start):
    result = start(context=48).connect().call("generate", **ENDLESS, max_tokens=2**62)
    assert result["finish"] == "length" and len(ENDLESS["tokens"]) + len(result["tokens"]) == 48


def test_a_prompt_is_counted_as_cached_or_prefilled_as_far_as_it_came(start):
    client = start().connect()
    for request, counts in (({}, (0, 40)), ({}, (39, 1)), ({"deadline_ms": 0}, (0, 0))):
        usage = client.call("generate", tokens=[5] * 40, max_tokens=3, **request)["usage"]
        assert (usage["cached_tokens"], usage["prefilled_tokens"]) == counts
    assert client.call("status")["totals"]["prefilled_tokens"] == 41


def test_the_manual_lists_every_limit_that_is_a_setting(build):
    usage = subprocess.run([build / "dsd", "--help"], capture_output=True, text=True, check=True).stdout
    table = (ROOT / "docs/operations.md").read_text().split("\n## Limits\n")[1].split("\n## ")[0]
    limits = set(re.findall(r"^  --(max-[a-z-]+|[a-z-]+-limit-ms|gateway-(?!hosts|origins)[a-z-]+)", usage, re.M))
    assert len(limits) > 20 and {key for key in limits if f"`{key}`" not in table} == set()
