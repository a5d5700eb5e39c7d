"""The geometry comes from the file: models of random shapes give the logits of the double-precision reference."""

import random
from dataclasses import replace

import make_model
import numpy as np
import pytest
import reference
import shapes
from gguf_writer import FORMATS
from harness import DATA, golden
from make_model import MICRO
from model_files import given, save, tensor_of, with_tensors
from test_conformance import logits_of

F32 = {"activations": "f32", "kv": "f32"}
SMALL = {"context": 256, "cache_disk": 0}
MARGIN = 1e-4  # a hundred times what F32 arithmetic moves a score by


def errors(logits, expected):
    return np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)


def on_each_device(start, path, rng, **flags):
    """A client of a daemon on the CPU, then of one in the simulator."""
    for sim in (False, True):
        daemon = start(path, sim=sim, chunk=rng.choice([3, 7, 16, 33]), **SMALL, **flags)
        yield daemon.connect()
        daemon.stop()


@pytest.mark.parametrize("case", ["micro", "llama", "qwen2", "qwen3", "deepseek4"])
def test_the_reference_gives_the_golden_logits(case):
    n = 132 if case == "deepseek4" else 64  # past its first group of 128
    logits = reference.network(make_model.PRESETS[case].build(1)).run(golden(case)["tokens"][:n])
    assert errors(logits, np.load(DATA / golden(case)["logits"])[:n]).max() <= 2e-6


@pytest.mark.sim
@pytest.mark.parametrize("family", [shapes.deepseek, shapes.dense])
def test_any_shape_gives_the_reference_logits_and_no_short_cut_changes_a_bit(start, home, family, any_seed):
    rng = random.Random(any_seed)
    model = shapes.random_model(rng, family)
    tokens, expected = reference.network(model).screened(rng, rng.randint(40, 60), MARGIN)
    first = len(tokens) - rng.randint(1, 4)
    for client in on_each_device(start, save(model, home), rng, **F32):
        full, _ = logits_of(client, tokens, prefill="full", cache=False)
        assert errors(full, expected).max() <= 1e-4

        client.call("generate", tokens=tokens[: rng.randint(2, first)], max_tokens=1)
        for cache in (False, True):
            exact, _ = logits_of(client, tokens, prefill="exact", cache=cache, **{"from": first})
            assert np.array_equal(exact, full[first:])


@pytest.mark.sim
def test_any_mix_of_types_stays_near_its_own_f32_logits(start, home, any_seed):
    """Every expert and row is always chosen, so that no rounding can flip a choice."""
    rng = random.Random(any_seed)
    shape = shapes.deepseek(rng, unit=(32, 256)[any_seed % 2])
    shape = replace(shape, experts=2, experts_used=2, top_k=16, candidate_blocks=16)
    model = shapes.with_types(shape.build(any_seed), rng, [name for name in FORMATS if name != "I32"])
    path, tokens = save(model, home), rng.choices(range(shape.vocab), k=6)
    daemon = start(path, **SMALL, **F32)
    expected, _ = logits_of(daemon.connect(), tokens)
    daemon.stop()
    for client in on_each_device(start, path, rng):
        assert np.median(errors(logits_of(client, tokens)[0], expected)) <= 5e-2


@pytest.mark.sim
def test_devices_agree_just_below_at_and_above_every_boundary(start, home):
    shape = replace(MICRO, ratios=(0, 2, 1, 1), kv_sources=(1, 2), index_sources=(1, 2, 3), candidate_source=2,
                    engram_layers=(1,), window=5, top_k=4, candidate_blocks=4, candidate_block_size=3, heads=2,
                    index_heads=3, experts=3, experts_used=2, sinkhorn_iterations=2)  # fmt: skip
    chunk, page, model = 19, 16, shape.build(1)
    candidates = shape.candidate_blocks * shape.candidate_block_size
    edges = [2, shape.window, shape.top_k, 2 * shape.top_k + 1, candidates, page, chunk, 2 * page]
    lengths = sorted({edge + step for edge in edges for step in (-1, 0, 1)})
    tokens, expected = reference.network(model).screened(random.Random(1), lengths[-1], MARGIN)
    path = save(model, home)
    for sim in (False, True):
        daemon = start(path, sim=sim, chunk=chunk, **SMALL, **F32)
        client = daemon.connect()
        assert client.call("status")["pages"]["tokens"] == page
        last_rows = [logits_of(client, tokens[:n], cache=False, **{"from": n - 1})[0][0] for n in lengths]
        assert errors(np.array(last_rows), expected[np.array(lengths) - 1]).max() <= 1e-4
        daemon.stop()


def with_nan(model, name, row=...):
    values = reference.values_of(tensor_of(model, name))
    values[row] = np.nan
    return with_tensors(model, given(tensor_of(model, name), values.astype("<f4")))


@pytest.mark.parametrize("name", ["0.ffn_gate_inp", "0.attn_sinks", "1.engram_gate", "2.attn_compressor_kv"])
def test_nan_weights_fail_each_request_and_not_the_daemon(start, home, sim, name):
    client = start(save(with_nan(MICRO.build(1), f"blk.{name}.weight"), home), sim=sim, **SMALL).connect()
    for method, options in (("generate", {"max_tokens": 2}), ("score", {})):
        refusal = client.refusal(method, tokens=[5, 6, 7], **options)
        assert (refusal.code, "NaN" in refusal.message) == ("internal", True)
    assert client.call("status")["state"] == "ready"


def test_a_request_that_met_nan_leaves_none_behind_for_the_next(start, home, sim):
    path = save(with_nan(MICRO.build(1), "token_embd.weight", row=9), home)
    client = start(path, sim=sim, slots=1, context=32, history=32, cache_disk=0).connect()
    before, _ = logits_of(client, [5, 6, 7], cache=False)
    assert "NaN" in client.refusal("generate", tokens=[9] * 20, max_tokens=1, cache=False).message
    assert np.array_equal(logits_of(client, [5, 6, 7], cache=False)[0], before)
