"""Real drafts, from the job's own text and from a drafter, never change a job's bits."""

import json
import random
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import shapes
from dsctl import CUT_OFF, Dsctl
from gguf_writer import Tensor
from harness import DATA
from jobs import bits, cached, chat, job, outcome, user, words
from make_model import MICRO, DSpark
from model_files import given, save, tensor_of, with_keys, with_tensors

DRAFTER = DATA / "dspark.gguf"
SMALL_DRAFTER = DSpark(MICRO, layers=1, markov_rank=8)


def drafted(result):
    return result["usage"]["drafted_tokens"]


def accepted(result):
    return result["usage"]["accepted_tokens"]


def run_all(client, requests):
    return [outcome(client, job_id) for job_id in [client.submit(**request) for request in requests]]


def plain_results(start, model, requests, **flags):
    daemon = start(model, spec="off", cache_disk=0, **flags)
    results = run_all(daemon.connect(), requests)
    daemon.stop()
    assert not any(map(drafted, results))
    return results


def assert_same(results, wanted):
    for result, plain in zip(results, wanted, strict=True):
        assert (bits(result), result["text"], result["finish"]) == (bits(plain), plain["text"], plain["finish"])
        assert accepted(result) <= min(drafted(result), len(result["tokens"]))


def informed_drafter(home, results, shape=SMALL_DRAFTER):
    """Its Markov term knows which token followed which in these replies, but for every seventh, and it is confident."""
    vocab, hidden = shape.target.vocab, shape.target.hidden
    follows = np.zeros((vocab, vocab), np.float32)
    for tokens in (result["tokens"] for result in results):
        for i in range(1, len(tokens)):
            follows[tokens[i], tokens[i - 1]] += 100 * (i % 7 > 0)
    model = replace(shape, markov_rank=vocab).build(1)
    values = {"markov_w1": np.eye(vocab), "markov_w2": follows, "conf_proj": np.repeat([0, 3], [hidden, vocab])}
    tensors = [given(tensor_of(model, f"{name}.weight"), v.astype("<f4").tobytes()) for name, v in values.items()]
    return save(with_tensors(model, *tensors), home, "drafter")


@pytest.mark.parametrize("model", ["micro", "qwen3"])
def test_replies_that_repeat_themselves_are_drafted_by_default(start, model):
    habit = {"logit_bias": {"5": 100, "6": 100}}
    # A daemon's first draft does not depend on the clock, and this prompt makes it a wrong one.
    requests = [job([5, 7] * 20, 3, logit_bias={"5": 100})]
    # So sure a draft is tried however slow the steps have seemed.
    requests += [job([5] * 40, 40, logit_bias={"5": 100})]
    requests += [job(words(i, 9 * i + 1), 150, temperature=i / 4, seed=i, **habit) for i in range(4)]
    wanted = plain_results(start, model, requests)
    client = start(model, slots=3).connect()
    results = [client.call("generate", **request) for request in requests] + run_all(client, requests)

    assert_same(results, 2 * wanted)
    assert accepted(results[0]) < drafted(results[0])
    assert 0 < sum(map(accepted, results)) < sum(map(drafted, results))
    status = client.call("status")
    assert status["settings"]["spec"] == "ngram"
    assert status["totals"]["drafted_tokens"] == sum(map(drafted, results))
    assert status["totals"]["accepted_tokens"] == sum(map(accepted, results))


def check_drafter(start, home, n_tokens, **flags):
    requests = [job(words(i, 17 + i), n_tokens, temperature=i / 2, seed=i) for i in range(3)]
    wanted = plain_results(start, "micro", requests, **flags)
    drafter = informed_drafter(home, wanted)
    for is_restored in (False, True):
        daemon = start(draft_model=drafter, slots=3, **flags)
        client = daemon.connect()
        results = run_all(client, requests) if is_restored else [client.call("generate", **r) for r in requests]
        assert client.call("status")["settings"]["spec"] == "dspark"
        daemon.stop()
        assert_same(results, wanted)
        assert all(bool(cached(result)) == is_restored for result in results)
        assert sum(map(accepted, results)) > 0


def test_a_drafter_changes_no_bit_alone_batched_or_after_a_restart(start, home):
    check_drafter(start, home, 60)


@pytest.mark.sim
def test_nor_does_it_on_two_cards(start, home):
    check_drafter(start, home, 7, sim=True, context=64, tp=2)


def test_nor_when_a_stop_string_an_end_token_or_a_limit_falls_inside_its_draft(start, home):
    requests = [job(words(1, 5), 70, temperature=1, seed=seed, ignore_eos=False) for seed in range(16)]
    wanted = plain_results(start, "micro", requests)
    ended = [(request, plain) for request, plain in zip(requests, wanted, strict=True) if plain["finish"] == "stop"]
    text = max(wanted, key=lambda result: len(result["tokens"]))
    longest = requests[wanted.index(text)]
    requests = [request for request, _ in ended[:2]] + [{**longest, "max_tokens": n} for n in range(1, 9)]
    requests += [{**longest, "stop": [text["text"][i : i + 3]]} for i in range(12, 40, 3)]
    wanted = plain_results(start, "micro", requests)
    client = start(draft_model=informed_drafter(home, wanted[:2] + [text])).connect()
    results = [client.call("generate", **request) for request in requests]

    assert_same(results, wanted)
    assert ended and sum(map(accepted, results)) > len(results)


def test_a_drafter_works_on_any_shape_with_any_prefill_and_through_pauses(start, home, any_seed):
    rng = random.Random(any_seed)
    shape = replace(shapes.deepseek(rng), unused_keys=False)
    model = save(shape.build(any_seed), home)
    requests = [
        job([rng.randrange(3, 256) for _ in range(rng.randint(1, 120))], 40, seed=i, prefill=prefill, client=str(i))
        for i, prefill in enumerate(["exact", "yoco", "full", "exact"])
    ]
    wanted = plain_results(start, model, requests)
    drafter = informed_drafter(home, wanted, DSpark(shape, layers=rng.randint(1, 3), block=rng.choice([1, 4, 5, 9])))
    client = start(model, draft_model=drafter, context=160, history=160, chunk=rng.choice([1, 64])).connect()
    results = run_all(client, requests) + [client.call("generate", **request) for request in requests]

    assert_same(results, 2 * wanted)
    assert sum(map(accepted, results)) > 0


def test_checkpoints_serve_with_and_without_a_drafter_and_with_another(start, home):
    other = save(DSpark(MICRO, markov_rank=8).build(2), home)
    requests, wanted, sizes = [], [], []
    for i, drafter in enumerate([None, DRAFTER, other, None]):
        daemon = start(draft_model=drafter)
        client = daemon.connect()
        results = run_all(client, requests)
        assert_same(results, wanted)
        assert [cached(result) for result in results] == [39] * i
        requests.append(job(words(i, 40), 20))
        wanted.append(client.call("generate", **requests[-1]))
        sizes.append(next(entry["bytes"] for entry in client.call("cache.list")["entries"] if entry["tokens"] == 39))
        daemon.stop()
    assert sizes[0] == sizes[3] < sizes[1] == sizes[2]


STRINGS = {"type": "array", "items": {"type": "string", "maxLength": 8}, "minItems": 4}
SHAPED = {"response_format": json.dumps({"type": "json_schema", "json_schema": {"schema": STRINGS}})}


@pytest.mark.parametrize(
    "steered",
    [
        chat([user("hello")], 50, **SHAPED, thinking=False, logprobs=True, ignore_eos=False),
        job(words(1, 9), 50, temperature=1, presence_penalty=0.5, frequency_penalty=0.5, top_logprobs=3),
    ],
    ids=["grammar", "penalties"],
)
def test_nor_with_a_grammar_penalties_and_alternatives(start, home, steered):
    """Each is its daemon's first job, and the drafter is sure of the opening: only that draft ignores the clock."""
    wanted = plain_results(start, "micro", [steered])
    drafter = informed_drafter(home, wanted + 9 * [{"tokens": wanted[0]["tokens"][:3]}])
    result = start(draft_model=drafter).connect().call("generate", **steered)

    assert_same([result], wanted)
    assert result.get("top_logprobs") == wanted[0].get("top_logprobs")
    assert accepted(result)


def test_a_drafter_of_damaged_weights_only_guesses_nothing(start, home):
    requests = [job(words(1, 20), 20, temperature=1)]
    wanted = plain_results(start, "micro", requests)
    model = SMALL_DRAFTER.build(1)
    fc = tensor_of(model, "fc.weight")
    drafter = save(with_tensors(model, given(fc, b"\xff" * fc.nbytes)), home)
    assert_same(run_all(start(draft_model=drafter).connect(), requests), wanted)


def test_dsctl_shows_drafted_and_accepted_tokens(start, home, build):
    request = {"prompt": "one two", "max_tokens": 30, "temperature": 0, "ignore_eos": True}
    start(draft_model=informed_drafter(home, plain_results(start, "micro", [request])))
    dsctl = Dsctl(build, home)
    flags = ["--prompt", "one two", "--max-tokens", 30, "--temperature", 0, "--ignore-eos", "--stats"]
    stats = dsctl("run", *flags, status=CUT_OFF).err
    n_drafted, n_accepted = re.search(r"drafts: (\d+) tokens, ([1-9]\d*) accepted", stats).groups()
    assert f"{n_accepted} accepted of {n_drafted} drafted" in dsctl("top", "--interval-ms", 10).out


def test_the_plan_counts_the_drafter_unless_it_is_not_used(start):
    def weight_bytes(**flags):
        daemon = start(**flags)
        status = daemon.connect().call("status")
        daemon.stop()
        return status["ranks"][0]["weight_bytes"]

    plain = weight_bytes()
    assert weight_bytes(draft_model=DRAFTER, spec="ngram") == plain
    assert weight_bytes(draft_model=DRAFTER) - plain == pytest.approx(DRAFTER.stat().st_size, rel=0.05)


def without(model, name):
    return replace(model, tensors=[tensor for tensor in model.tensors if tensor.name != name])


def sized(**changes):
    return lambda _: replace(SMALL_DRAFTER, target=replace(MICRO, **changes)).build(1)


FAULTS = {
    'architecture is "deepseek41"': lambda _: MICRO.build(1),
    "single_pass": lambda model: with_keys(model, {"hyper_connection.single_pass": None}),
    "markov_w1.weight": lambda model: without(model, "markov_w1.weight"),
    "embedding_length is 96": sized(hidden=96),
    "vocabulary of 500": sized(vocab=500),
    "sliding_window is 9": sized(window=9),
    "target_layers has 40": lambda model: with_keys(model, {"target_layers": [1, 2, 40]}),
    "sample_from_anchor": lambda model: with_keys(model, {"sample_from_anchor": ("?", False)}),
    "d2t is no part": lambda model: with_tensors(model, Tensor("d2t", (4,), "F32", 1, 0, "")),
}


def refusal(start, model="micro", **flags):
    daemon = start(model, ready=False, **flags)
    assert daemon.wait() != 0
    return daemon.stderr.splitlines()[-1]


@pytest.mark.parametrize("reason", FAULTS)
def test_a_drafter_that_does_not_match_is_refused_with_the_reason(start, home, reason):
    path = save(FAULTS[reason](SMALL_DRAFTER.build(1)), home, "unfit")
    message = refusal(start, draft_model=path)
    assert str(path) in message and reason in message


def test_so_is_one_that_is_cut_short(start, home):
    path = home.path / "half.gguf"
    path.write_bytes(DRAFTER.read_bytes()[: DRAFTER.stat().st_size // 2])
    assert f"{path}: the file is truncated" in refusal(start, draft_model=path)


def test_so_is_one_that_the_target_does_not_expect_or_cannot_use(start, home):
    model = save(with_keys(MICRO.build(1), {"dspark.block_size": ("I", 4)}), home)
    assert "deepseek41.dspark.block_size" in refusal(start, model, draft_model=DRAFTER)
    assert "qwen3" in refusal(start, "qwen3", draft_model=DRAFTER)
    assert "absent.gguf" in refusal(start, draft_model=home.path / "absent.gguf")
    assert "--draft-model" in refusal(start, spec="dspark")
    assert "--draft-model" in refusal(start, DRAFTER)


def test_checking_the_settings_looks_for_the_drafter(build, home):
    command = [build / "dsd", "--check", "--draft-model", home.path / "absent.gguf"]
    checked = subprocess.run(command, env=home.env, capture_output=True, text=True, check=False)
    assert checked.returncode == 2 and "absent.gguf" in checked.stderr
