"""Through the socket, every model gives the logits and the greedy tokens of an independent implementation."""

import numpy as np
import pytest
from harness import DATA, golden

CASES = ["micro", "quant", "llama", "qwen2", "qwen3", "deepseek4"]


def logits_of(client, tokens, **options):
    result = client.call("score", tokens=tokens, logits=True, **options)
    return np.frombuffer(result["logits"], "<f4").reshape(len(tokens) - options.get("from", 0), -1), result


def compare(client, case):
    """Each position's relative error, and the share of positions with the same best token."""
    expected = np.load(DATA / golden(case)["logits"])
    logits, _ = logits_of(client, golden(case)["tokens"])
    errors = np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
    same_best = np.mean(logits.argmax(axis=1) == expected.argmax(axis=1))
    print(f"median error {np.median(errors):.1e}, largest {errors.max():.1e}, top-1 {same_best:.1%}")  # for verify.py
    return errors, same_best


@pytest.mark.parametrize("case", CASES)
def test_f32_arithmetic_gives_the_golden_logits_and_greedy_tokens(start, sim, case):
    client = start(case, sim=sim, activations="f32", kv="f32").connect()
    errors, _ = compare(client, case)
    assert errors.max() <= 1e-4

    greedy = golden(case)["greedy"]
    assert client.call("tokenize", text=greedy["prompt"], special=True)["tokens"] == greedy["prompt_tokens"]
    options = {"temperature": 0, "ignore_eos": True, "max_tokens": len(greedy["tokens"])}
    assert client.call("generate", tokens=greedy["prompt_tokens"], **options)["tokens"] == greedy["tokens"]


@pytest.mark.parametrize("case", CASES)
def test_default_arithmetic_stays_within_its_gates(start, sim, case):
    errors, same_best = compare(start(case, sim=sim).connect(), case)
    if case == "quant":  # the only one whose activations are rounded to 8 bits
        assert np.median(errors) <= 5e-2
        assert np.percentile(errors, 90) <= 0.15
        assert same_best >= 0.90
    else:
        assert np.median(errors) <= 3e-3
        assert errors.max() <= 1e-2
        assert same_best >= 0.98


def test_scoring_from_a_token_gives_the_same_rows_and_their_log_probabilities(client):
    tokens = golden("micro")["tokens"]
    whole, _ = logits_of(client, tokens)
    tail, result = logits_of(client, tokens, **{"from": 150})
    assert np.array_equal(tail, whole[150:])
    log_softmax = tail - np.logaddexp.reduce(tail, axis=1, keepdims=True)
    assert result["logprobs"] == pytest.approx(log_softmax[np.arange(49), tokens[151:]].tolist(), abs=1e-4)
