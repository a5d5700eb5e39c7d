"""Who runs when. Order is judged by events and steps, never by the clock."""

import itertools
import signal
import time

import pytest
from harness import ENDLESS, wait_until
from jobs import bits, cached, job, listed, outcome, prefilled, wait_for_state, words


def hold_slot(client, priority="interactive"):
    blocker = client.submit(**ENDLESS, priority=priority, cache=False)
    wait_for_state(client, blocker, "decode")
    return blocker


def finishing_order(client, job_ids):
    for job_id in job_ids:
        outcome(client, job_id)
    return [row["job"] for row in reversed(client.call("queue", recent=True)["jobs"]) if row["job"] in job_ids]


def events_until(client, stop):
    """Events of all jobs in the order that they were sent, up to and with the first that `stop` accepts."""
    events = []
    while not events or not stop(events[-1]):
        message = client.read()
        if message[0] == 2:
            events.append(message[2][0])
    return events


def let_time_pass(seconds, *daemons):
    """To a daemon that is frozen meanwhile, its step has lasted that long, and it has cost no processor."""
    for daemon in daemons:
        daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    for daemon in daemons:
        daemon.process.send_signal(signal.SIGCONT)


def steps_and_tokens_during(client, action):
    before = client.call("status")["totals"]
    action()
    after = client.call("status")["totals"]
    return after["steps"] - before["steps"], after["output_tokens"] - before["output_tokens"]


def test_streams_share_their_steps(start):
    client = start(slots=4, spec="off").connect()
    for _ in range(3):
        hold_slot(client, "normal")
    steps, tokens = steps_and_tokens_during(client, lambda: client.call("generate", **job([5], 50)))
    assert tokens == 3 * steps + 50


def test_jobs_go_by_priority_and_then_by_arrival(start):
    client = start(slots=1).connect()
    blocker = hold_slot(client)
    priorities = ["background", "normal", "interactive", "normal", "background"]
    ids = [client.submit(**job([5]), priority=priority) for priority in priorities]
    rows = sorted(client.call("queue")["jobs"], key=lambda row: row["job"])[1:]
    client.call("cancel", job=blocker)

    assert [row["position"] for row in rows] == [4, 2, 1, 3, 5]
    assert rows[2]["wait_ms"] < rows[1]["wait_ms"] < rows[4]["wait_ms"]
    assert finishing_order(client, ids) == [ids[i] for i in (2, 1, 3, 0, 4)]


def test_a_client_with_many_jobs_does_not_hold_up_another(start):
    client = start(slots=1).connect()
    blocker = hold_slot(client)
    many = [client.submit(**job([5], 20), client="agent") for _ in range(30)]
    one = client.submit(**job([6], 20), client="person")
    client.call("cancel", job=blocker)
    assert finishing_order(client, [*many, one]).index(one) <= 1


def test_a_client_that_holds_every_slot_gives_one_up(start):
    client = start(slots=2).connect()
    blockers = [hold_slot(client, "normal") for _ in range(2)]
    assert client.call("generate", **job([5]), client="other")["finish"] == "length"
    assert all(listed(client, blocker) for blocker in blockers)


@pytest.mark.waits
def test_a_prompt_whose_step_takes_many_seconds_still_gets_events(start):
    daemon = start(context=1 << 14, chunk=1 << 13, prefill="full", step_ms=3600000)
    client = daemon.connect()
    prompt = client.submit(**job(words(1, 8000), cache=False))
    wait_until(lambda: client.next_event(prompt)["type"] == "progress")
    let_time_pass(4.5, daemon)
    assert client.next_event(prompt)["done"] == 0
    daemon.kill()


def test_status_queue_and_cancel_answer_in_the_middle_of_a_step(start):
    daemon = start(context=1 << 15, chunk=1 << 14, prefill="full", step_ms=3600000, slots=1)
    client = daemon.connect()
    prompt, waiting = (client.submit(**job(words(seed, 16000), cache=False)) for seed in (1, 2))
    wait_for_state(client, prompt, "prefill")
    client.call("cancel", job=waiting)
    assert outcome(client, waiting)["finish"] == "cancelled"
    assert [(row["job"], row["done"]) for row in client.call("queue")["jobs"]] == [(prompt, 0)]
    assert client.call("status")["totals"]["prefilled_tokens"] == 0
    daemon.kill()


def test_a_result_counts_its_wait_for_a_slot_as_time_in_the_queue(start):
    client = start(slots=1).connect()
    blocker = hold_slot(client)
    waiting = client.submit(**job(words(1, 8)))
    waited_ms = listed(client, waiting)["age_ms"]
    client.call("cancel", job=blocker)
    timings = outcome(client, waiting)["timings"]
    assert timings["queue_ms"] > waited_ms > 0 and timings["prefill_ms"] > 0


def test_a_long_prefill_gives_a_running_stream_a_token_every_step(start):
    client = start(chunk=32, spec="off").connect()
    hold_slot(client, "normal")
    steps, tokens = steps_and_tokens_during(client, lambda: client.call("cache.warm", tokens=words(1, 2000)))
    assert tokens == steps >= 2000 // 32


def test_an_interactive_job_starts_within_two_steps_though_background_work_has_every_slot(start):
    client = start(slots=2, chunk=32, context=1 << 17).connect()
    background = [client.submit(**job([token] * 100_000), priority="background") for token in (5, 6)]
    wait_for_state(client, background[1], "prefill")
    client.send("submit", **job(words(3, 20)), priority="interactive")
    events = events_until(client, lambda event: event["type"] == "done")
    mine = [i for i, event in enumerate(events) if event["job"] not in background]

    assert events[-1]["result"]["usage"]["output_tokens"] == 4
    assert mine[1] - mine[0] - 1 <= 2, "progress events of the others between queued and started"


def test_a_paused_job_goes_on_to_the_same_output(start, sim):
    client = start(sim=sim, slots=1, chunk=8).connect()
    request = job(words(1, 24), 12 if sim else 400, temperature=1, cache=False)
    wanted = client.call("generate", **request)
    paused = client.submit(**request, priority="background")
    wait_until(lambda: client.next_event(paused)["type"] == "progress")
    client.call("generate", **job([5, 6], 2), priority="interactive")
    assert bits(outcome(client, paused)) == bits(wanted)


def test_a_prompt_whose_long_step_is_abandoned_goes_on_to_the_same_output(start):
    client = start(chunk=2048, step_ms=1).connect()
    request = job(words(1, 2000))
    wanted = client.call("generate", **request, cache=False)
    client.call("cache.warm", tokens=request["tokens"][:102])  # so that the step has windows that it could spoil
    disturbed = client.submit(**request, priority="background")
    wait_until(lambda: client.next_event(disturbed)["type"] == "progress")
    client.call("generate", **job([5, 6], 2), priority="interactive")
    assert bits(outcome(client, disturbed)) == bits(wanted)


def test_jobs_that_together_exceed_the_history_all_finish_as_they_would_alone(start):
    client = start(slots=4, context=256, history=256).connect()
    requests = [job(words(seed, 40), 200, temperature=1, cache=False) for seed in range(6)]
    wanted = [bits(client.call("generate", **request)) for request in requests]
    ids = [client.submit(**request) for request in requests]
    assert [bits(outcome(client, job_id)) for job_id in ids] == wanted
    pages = client.call("status")["pages"]
    assert pages["free"] == pages["total"] == 256 // pages["tokens"]


def crowded_pool(start, priority, **flags):
    """A daemon, its client with one endless job, and a request that needs every page."""
    context = 1 << 20
    daemon = start(context=context, history=context, **flags)
    client = daemon.connect()
    return daemon, client, hold_slot(client, priority), job([5] * (context - 4), cache=False)


@pytest.mark.waits
def test_clients_take_turns_with_pages_that_they_cannot_share(start):
    daemon, client, blocker, huge = crowded_pool(start, "interactive")
    waiting = client.submit(**huge, priority="interactive", client="other")
    let_time_pass(2, daemon)
    wait_for_state(client, waiting, "prefill")
    assert listed(client, blocker)


def test_a_job_that_waits_for_its_own_clients_pages_holds_up_no_other_client(start):
    _, client, blocker, huge = crowded_pool(start, "normal")
    waiting = client.submit(**huge)
    assert client.call("generate", **job([5]), client="other")["finish"] == "length"
    assert listed(client, blocker) and listed(client, waiting)["state"] == "queued"


@pytest.mark.waits
def test_background_work_is_starved_of_neither_slots_nor_pages_and_waiting_jobs_hear_of_it(start, home):
    second = {"socket": home.path / "run/second.sock", "state_dir": home.path / "second", "cache_disk": 0}
    daemon = start(slots=1, context=1 << 20)
    other_daemon, crowded, _, huge = crowded_pool(start, "interactive", **second)  # so that the waits overlap
    short_of_pages = crowded.submit(**huge, priority="background")
    client = daemon.connect()
    blocker = hold_slot(client)
    short_of_slots = client.submit(**job([5]), priority="background")

    let_time_pass(4.1, daemon, other_daemon)
    assert [client.next_event(short_of_slots)["type"] for _ in range(2)] == ["queued"] * 2
    let_time_pass(5.9, daemon, other_daemon)
    assert outcome(client, short_of_slots)["finish"] == "length" and listed(client, blocker)
    wait_until(lambda: listed(crowded, short_of_pages)["done"])


def test_cancelling_frees_a_waiting_job_at_once_and_a_running_one_within_a_step_and_keeps_its_text(start):
    client = start(slots=1, spec="off").connect()
    running = hold_slot(client)
    waiting = client.submit(**job([5]))
    client.call("cancel", job=waiting)
    assert listed(client, waiting) is None
    assert (result := outcome(client, waiting))["finish"] == "cancelled" and result["tokens"] == []

    client.call("cancel", job=running)
    n_by_then = client.call("status")["totals"]["output_tokens"]
    assert (result := outcome(client, running))["finish"] == "cancelled" and 0 < len(result["tokens"]) <= n_by_then + 1
    assert client.call("status")["pages"]["jobs"] == 0


LONG_PROMPT = words(1, 30000)  # a retry takes only its beginning, some way past what was done


def test_a_retry_after_a_cancelled_prefill_repeats_nothing_that_was_reported(start):
    client = start(chunk=64).connect()
    first = client.submit(**job(LONG_PROMPT))
    wait_until(lambda: client.next_event(first).get("done", 0) > 200)
    client.notify("cancel", job=first)
    done = max([201, *(event.get("done", 0) for event in client.events(first))])
    request = job(LONG_PROMPT[: done + 200])
    retry = client.call("generate", **request)

    assert cached(retry) >= done
    assert bits(retry) == bits(client.call("generate", **request, cache=False))


def test_a_retry_after_a_prefill_that_was_cancelled_while_paused_repeats_nothing(start):
    client = start(slots=1, chunk=7).connect()
    first = client.submit(**job(LONG_PROMPT), priority="background")
    wait_until(lambda: client.next_event(first).get("done", 0) > 20)
    blocker = hold_slot(client)
    done = listed(client, first)["done"]
    client.call("cancel", job=first)
    client.call("cancel", job=blocker)
    assert cached(client.call("generate", **job(LONG_PROMPT[: done + 200]))) == done


def test_only_the_newest_job_with_a_supersede_key_completes(start):
    client = start(slots=2).connect()
    other_client = client.submit(**ENDLESS, supersede="cursor", client="other")
    ids = [client.submit(**ENDLESS, supersede="cursor") for _ in range(19)]
    ids.append(client.submit(**job([5]), supersede="cursor"))

    assert [outcome(client, job_id)["finish"] for job_id in ids] == ["superseded"] * 19 + ["length"]
    assert listed(client, other_client)


def test_a_job_past_its_deadline_never_starts_and_a_running_one_ends(start):
    client = start(slots=1).connect()
    assert client.call("generate", **job([5]), deadline_ms=0)["tokens"] == []
    assert client.call("generate", **ENDLESS, deadline_ms=50)["finish"] == "deadline"
    hold_slot(client)
    late = client.events(client.submit(**job([5]), deadline_ms=20))
    assert late[-1]["result"]["finish"] == "deadline" and "progress" not in [event["type"] for event in late]


def test_a_full_queue_refuses_at_once_and_takes_jobs_again_later(start):
    client = start(slots=1, max_jobs=3).connect()
    ids = [client.submit(**ENDLESS) for _ in range(3)]
    error = client.refusal("submit", **job([5]))
    assert error.code == "busy" and "3" in error.message

    client.call("cancel", job=ids[2])
    assert client.submit(**job([5]))


def test_stopping_gives_every_job_one_final_event(start):
    daemon = start(slots=2)
    client = daemon.connect()
    priorities = itertools.cycle(["background", "normal", "interactive"])
    ids = [client.submit(**ENDLESS, priority=next(priorities)) for _ in range(9)]
    daemon.stop()
    finals = [client.events(job_id)[-1] for job_id in ids]
    assert [(event["code"], event["retryable"]) for event in finals] == [("unavailable", True)] * 9
    assert not any(client.pending_events.values())
    with pytest.raises(EOFError):
        client.read()


def test_jobs_that_arrive_together_compute_their_prefix_once(start):
    for model, slots in itertools.product(["micro", "qwen3"], [1, 4]):
        daemon = start(model, slots=slots, cache_disk=0)
        client = daemon.connect()
        blockers = [hold_slot(client) for _ in range(slots)]
        ids = [client.submit(**job(words(1, 700) + [10 + i] * 9)) for i in range(6)]
        for blocker in blockers:
            client.notify("cancel", job=blocker)
        assert sum(prefilled(outcome(client, job_id)) for job_id in ids) == 700 + 6 * 9
        daemon.stop()
