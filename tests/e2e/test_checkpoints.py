"""Nobody pays twice for a prefix: checkpoints in memory."""

import pytest
from harness import ENDLESS
from jobs import bits, cached, chat, job, prefilled, prose, user, wait_for_state, words


def assistant(result):
    return {
        "role": "assistant",
        "content": "12 " + str(len(result["tokens"])),
        "reasoning_content": result["reasoning"],
    }


@pytest.fixture(params=["micro", "qwen3"])
def fresh(request, start):
    """A client of a new daemon, for a model with windows and one without."""
    return start(request.param, cache_disk=0).connect()


def test_a_repeated_prompt_computes_only_its_last_token(fresh):
    first, again = (fresh.call("generate", **job(words(1, 300))) for _ in range(2))
    assert (cached(first), first["cache_miss"]) == (0, "cold")
    assert (prefilled(again), again["cache_miss"]) == (1, None)
    assert bits(again) == bits(first)


def test_a_prompt_that_continues_a_reply_computes_only_what_is_new(fresh):
    prompt = words(1, 100)
    reply = fresh.call("generate", **job(prompt, 50))["tokens"]
    result = fresh.call("generate", **job(prompt + reply + [5, 6, 7]))
    assert (prefilled(result), result["cache_miss"]) == (1 + 3, None)


def test_a_turn_that_drops_its_reasoning_resumes_one_token_before_the_last_prompt_ended(start):
    client = start().connect()
    messages, previous = [], None
    for turn, reasoning_tokens in enumerate([300, 5, 120, 1]):
        messages.append(user(prose(turn, 40)))
        result = client.call("generate", **chat(messages, reasoning_tokens, thinking=True))
        assert cached(result) == (previous["usage"]["prompt_tokens"] - 1 if previous else 0)
        messages.append(assistant(previous := result))


def test_editing_a_message_reuses_the_turn_before_and_names_the_message(fresh):
    messages, lengths = [], []
    for turn in range(3):
        messages.append(user(prose(turn, 60)))
        result = fresh.call("generate", **chat(messages))
        lengths.append(result["usage"]["prompt_tokens"])
        messages.append(assistant(result))
    edited = fresh.call("generate", **chat([*messages[:4], user(messages[4]["content"][:30] + "changed")]))

    assert cached(edited) >= lengths[1] - 1
    assert (edited["cache_miss"], edited["cache_miss_message"]) == ("diverged", 4)
    assert lengths[1] < edited["cache_miss_token"] < lengths[2]
    assert set(edited["timings"]) == {"queue_ms", "prefill_ms", "decode_ms"}


def test_a_later_system_message_leaves_the_earlier_tokens_cached(fresh):
    messages = [user(prose(1, 80))]
    first = fresh.call("generate", **chat(messages))
    later = fresh.call("generate", **chat([*messages, assistant(first), {"role": "system", "content": "Be brief."}]))
    assert cached(later) >= first["usage"]["prompt_tokens"] - 1


def test_conversations_of_different_clients_share_their_system_prompt_from_any_slot(fresh):
    system = {"role": "system", "content": prose(1, 300)}
    fresh.call("generate", **chat([system, user("one")]), client="editor")
    wait_for_state(fresh, fresh.submit(**ENDLESS), "decode")  # it has the slot that the editor had
    other = fresh.call("generate", **chat([system, user("two")]), client="shell")
    assert cached(other) > 300 and prefilled(other) <= 8


def test_a_fork_that_was_seen_once_is_kept(start):
    client = start().connect()
    results = [client.call("generate", **job(words(1, 150) + words(seed, 30))) for seed in (2, 3, 4)]
    assert [cached(result) for result in results] == [0, 0, 150]
    assert (results[1]["cache_miss"], results[1]["cache_miss_token"]) == ("diverged", 150)


def test_a_long_prompt_leaves_partial_checkpoints_that_serve_only_past_the_exact_tail(start):
    client = start().connect()
    stem, tail = words(1, 1100), 3 * 15
    client.call("generate", **job(stem))
    assert sorted(e["tokens"] for e in client.call("cache.list")["entries"] if e["partial"]) == [512, 1024]

    for n, resumes_at in ((1024 + tail, 512), (1024 + tail + 1, 1024)):
        request = job(stem[:1024] + words(n, n - 1024), cache=True)
        result = client.call("score", **{"tokens": request["tokens"], "from": n - 1, "logits": True})
        alone = client.call("score", **{"tokens": request["tokens"], "from": n - 1, "logits": True, "cache": False})
        assert cached(result) == resumes_at and result["logits"] == alone["logits"]
        client.call("cache.drop", all=True)
        client.call("generate", **job(stem))


def test_a_yoco_warm_that_is_short_of_room_keeps_the_right_windows(start):
    tokens = words(1, 200)
    longer = job(tokens + words(2, 100))
    daemon = start(cache_disk=0)
    client = daemon.connect()
    client.call("cache.warm", tokens=tokens, prefill="yoco")
    budget = client.call("status")["cache"]["memory_bytes"] + 1000
    daemon.stop()

    client = start(chunk=3, cache_memory=budget, cache_disk=0).connect()
    client.call("cache.warm", tokens=words(3, 20), client="other")
    assert client.call("cache.warm", tokens=tokens, prefill="yoco", pin=True)["id"]
    result = client.call("generate", **longer)
    assert cached(result) == 200 - (16 + 12)
    assert bits(result) == bits(client.call("generate", **longer, cache=False))


def test_a_job_without_cache_neither_reads_nor_writes(fresh):
    request = job(words(1, 100))
    fresh.call("generate", **request, cache=False)
    assert fresh.call("cache.list")["entries"] == []
    fresh.call("generate", **request)
    result = fresh.call("generate", **request, cache=False)
    assert (cached(result), result["cache_miss"]) == (0, "disabled")


def test_a_greedy_client_evicts_neither_a_modest_one_nor_a_pin(start):
    budget = 1 << 20
    client = start(cache_memory=budget, cache_disk=0).connect()
    mine, pinned = job(words(1, 200)), words(2, 200)
    client.call("generate", **mine, client="modest")
    client.call("cache.warm", tokens=pinned, pin=True, client="greedy")
    for seed in range(10, 40):
        client.call("generate", **job(words(seed, 300)), client="greedy")

    assert 30 * 300 // 16 * client.call("status")["pages"]["bytes"] > 3 * budget
    assert prefilled(client.call("generate", **mine, client="modest")) == 1
    assert prefilled(client.call("generate", **job(pinned))) == 1
    assert cached(client.call("generate", **job(words(10, 300)), client="greedy")) == 0
    assert client.call("status")["cache"]["memory_bytes"] <= budget


@pytest.mark.parametrize("budgets", [("450k", 0), (0, "450k")])
def test_a_pin_that_cannot_fit_is_refused_and_evicts_nobody(start, budgets):
    client = start(cache_memory=budgets[0], cache_disk=budgets[1]).connect()
    client.call("generate", **job(words(1, 20), 1), client="modest")
    pins = [client.call("cache.warm", tokens=words(seed, 200), pin=True)["id"] for seed in range(2, 12)]

    assert pins[0] and not pins[-1]
    assert {entry["id"] for entry in client.call("cache.list")["entries"] if entry["pinned"]} == set(pins) - {None}
    assert prefilled(client.call("generate", **job(words(1, 20), 1))) == 1


def test_checkpoints_that_lose_their_place_on_the_device_move_to_the_host(start, sim):
    client = start(sim=sim, context=48, history=48, cache_disk=0).connect()
    request = job(words(1, 40), 1)
    first = client.call("generate", **request)
    client.call("generate", **job(words(2, 40), 1))
    assert [entry["tier"] for entry in client.call("cache.list")["entries"]] == ["device", "host"]

    again = client.call("generate", **request)
    assert prefilled(again) == 1 and bits(again) == bits(first)


def test_checkpoints_can_be_listed_pinned_and_dropped(fresh):
    kept, dropped = (fresh.call("cache.warm", tokens=words(seed, 50))["id"] for seed in (1, 2))
    fresh.call("generate", **job(words(1, 50), 1))
    assert fresh.call("cache.pin", id=kept[:6].upper())["count"] == 1
    rows = [(e["id"], e["tokens"], e["hits"], e["pinned"]) for e in fresh.call("cache.list")["entries"]]
    assert rows == [(kept, 49, 1, True), (dropped, 49, 0, False)]

    assert fresh.call("cache.drop", all=True)["count"] == 1
    assert fresh.refusal("cache.pin", id=dropped).code == "not_found"
    fresh.call("cache.drop", id=kept)
    status = fresh.call("status")
    assert status["cache"]["memory_bytes"] == 0 and status["pages"]["free"] == status["pages"]["total"]
