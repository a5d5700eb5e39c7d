"""What the loader accepts, what it refuses and in which words, up to the size of the published files."""

import itertools
import math
from dataclasses import replace

import make_model
import numpy as np
import pytest
import reference
from dsctl import FAILED, Dsctl
from gguf_writer import FORMATS, Format, write
from make_model import MICRO
from model_files import TABLE, bytes_of, fill, given, save, save_sparse, tensor_of, with_keys, with_tensors
from test_conformance import logits_of

MODEL = MICRO.build(1)
KEYS = reference.keys_of(MODEL)
RATIOS, KV_SOURCES = "attention.compress_ratios", "attention.kv_source_layers"
INDEX_SOURCES, PICKER = "attention.indexer.source_layers", "attention.indexer.candidate_source_layer"
SIZES, OFFSETS, MULTIPLIERS = "ple.head_vocab_sizes", "ple.head_offsets", "ple.layer_multipliers"


@pytest.fixture
def inspect(build, home):
    """dsctl's report on a model's headers, which must have the given verdict."""

    def inspect(model, loadable):
        save_sparse(home.path / "model.gguf", model.metadata, model.tensors)
        return Dsctl(build, home).json("inspect", "model.gguf", status=0 if loadable else FAILED)

    return inspect


def mentions(lines, *words):
    return any(all(word in line for word in words) for line in lines)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (RATIOS, KEYS[RATIOS][:9], "has 9 entries"),
        (RATIOS, [0, 4, *KEYS[RATIOS][2:]], "has 4"),
        (KV_SOURCES, [2, 4, 6, 10], "has 10"),
        (INDEX_SOURCES, [2, 4, 6, 8, 10], "has 10"),
        (KV_SOURCES, [1, 2, 4, 6], "ratio is 0"),
        (INDEX_SOURCES, [0, 2, 4, 6, 8], "ratio is 0"),
        (KV_SOURCES, [4, 6], "for layer 2"),
        (KV_SOURCES, [2, 4], "ratio 1 for layer 6"),
        (INDEX_SOURCES, [4, 6, 8], "for layer 2"),
        (INDEX_SOURCES, [2, 6, 8], "for layer 4"),
        (PICKER, 7, "not an indexer source"),
        (PICKER, 4, "another ratio"),
        ("expert_gating_func", 2, "must be 4"),
        ("hyper_connection.count", 2, "must be 4"),
        ("attention.indexer.top_k", 0, "has 0"),
        ("ple.layers", [4, 1], "does not ascend"),
        ("ple.layers", [1, 1], "does not ascend"),
        ("ple.layers", [1, 10], "has 10"),
        *[(key, KEYS[key][:-1], "entries") for key in (MULTIPLIERS, SIZES, OFFSETS)],
        *[(key, [*KEYS[key], 2], "entries") for key in (MULTIPLIERS, SIZES, OFFSETS)],
        (SIZES, [1, *KEYS[SIZES][1:]], "has 1"),
        (OFFSETS, [offset + 1 for offset in KEYS[OFFSETS]], "past the table"),
        ("engram.token_map", KEYS["engram.token_map"][:-1], "entries"),
        ("engram.pad_token_id", MICRO.vocab, "outside"),
        ("attention.output_group_count", 3, "does not divide"),
        ("expert_used_count", MICRO.experts + 1, "outside"),
        ("rope.dimension_count", 15, "odd"),
        ("rope.freq_base", 0, "more than 1"),
        ("attention.compress_rope_freq_base", 1, "more than 1"),
        ("rope.scaling.type", ("I", 2), "not a string"),
        ("expert_weights_scale", math.nan, "finite"),
        ("block_count", ("s", "10"), "not an integer"),
    ],
)
def test_a_key_that_breaks_a_rule_is_named_with_the_cause(inspect, key, value, cause):
    assert mentions(inspect(with_keys(MODEL, {key: value}), loadable=False)["errors"], key, cause)


def test_integers_may_have_any_width_and_optional_keys_and_tensors_may_be_absent(inspect):
    keys = {"block_count": ("Q", 10), RATIOS: ("H", list(MICRO.ratios)), PICKER: -1, "swiglu_clamp_shexp": None}
    model = replace(with_keys(MODEL, keys), tensors=[t for t in MODEL.tensors if "_vl" not in t.name])
    assert inspect(model, loadable=True)["warnings"] == []


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        (["config", "engram.file", "engram.layer_ids"], "antirez/ds4"),
        (["engram.encoding"], "antirez/ds4"),
        (["engram.file", "engram.layer_ids"], "ISTA-DASLab"),
        (["engram.layer_ids"], "vcruz305"),
    ],
)
def test_another_dialect_is_refused_by_name(inspect, keys, name):
    (error,) = inspect(with_keys(MODEL, dict.fromkeys(keys, ("s", "x"))), loadable=False)["errors"]
    assert name in error


def test_missing_shards_keys_and_tensors_are_listed_in_one_go(build, home):
    keys = ["embedding_length", "attention.sliding_window", "expert_count", "ple.ngram_size"]
    model = with_keys(replace(MODEL, shards=4, tensors=MODEL.tensors[1:]), dict.fromkeys(keys))
    shards = write(model, home.path / "model.gguf")
    for shard in shards[2:]:
        shard.unlink()
    errors = Dsctl(build, home).json("inspect", shards[1], status=FAILED)["errors"]
    for name in [shards[2].name, shards[3].name, *keys, "tensor output.weight", "blk.9.attn_kv.weight", TABLE]:
        assert mentions(errors, name, "missing"), name
    assert all("missing" in error for error in errors)


def test_a_tensor_that_nothing_would_read_is_refused(inspect):
    extra = replace(tensor_of(MODEL, TABLE), name="blk.1.engram_embd.weight")
    (error,) = inspect(with_tensors(MODEL, extra), loadable=False)["errors"]
    assert extra.name in error
    assert mentions(inspect(with_keys(MODEL, {"ple.layers": None}), loadable=False)["errors"], TABLE, "no part of")


def test_a_tensor_of_another_shape_or_an_unknown_type_is_refused(inspect, monkeypatch):
    monkeypatch.setitem(FORMATS, "future", Format(99, 1, 1))
    turned = replace(tensor_of(MODEL, "blk.3.attn_kv.weight"), shape=(64, 32))
    unknown = replace(tensor_of(MODEL, "blk.5.attn_q_a.weight"), type="future")
    first, second = inspect(with_tensors(MODEL, turned, unknown), loadable=False)["errors"]
    assert mentions([first], turned.name, "[64, 32, 1]", "[32, 64, 1]")
    assert mentions([second], unknown.name, "type 99")


def test_more_tokens_than_embedding_rows_are_refused(inspect):
    model = replace(MODEL, metadata=MODEL.metadata | make_model.tokenizer(MICRO.vocab + 1, "joyai-llm"))
    assert mentions(inspect(model, loadable=False)["errors"], "513 tokens", "512 rows")


def test_quantised_hyper_connections_and_engram_gates_load_with_a_warning(inspect, start, home):
    types = {"blk.0.hc_attn_fn": "Q8_0", "blk.1.engram_gate": "Q4_0", "blk.2.hc_ffn_fn": "BF16"}
    types["blk.3.hc_ffn_base"] = "F16"
    model = with_tensors(MODEL, *(replace(tensor_of(MODEL, f"{name}.weight"), type=t) for name, t in types.items()))
    warnings = inspect(model, loadable=True)["warnings"]
    assert [mentions(warnings, *pair) for pair in types.items()] == [True] * len(warnings)

    daemon = start(save(model, home))
    assert len(daemon.connect().call("score", tokens=[5, 6, 7])["logprobs"]) == 2
    assert "blk.0.hc_attn_fn" in daemon.stderr


# ---- Type 43


def test_an_mxfp8_table_gives_the_logits_of_its_values_in_f32(start, home, monkeypatch):
    monkeypatch.setitem(FORMATS, "MXFP8", Format(43, 32, 33))
    model = replace(MICRO, engram_dim=64).build(1)
    table, rng = tensor_of(model, TABLE), np.random.default_rng(1)
    blocks = math.prod(table.shape) // 32
    scales = rng.integers(117, 123, (blocks, 1))
    signs, magnitudes = rng.integers(2, size=(blocks, 32)), rng.integers(127, size=(blocks, 32))
    exponents, fractions = np.divmod(magnitudes, 8)
    values = (-1.0) ** signs * ((exponents > 0) + fractions / 8) * 2.0 ** (np.maximum(exponents, 1) - 7 + scales - 127)
    packed = np.hstack([scales, signs << 7 | magnitudes]).astype("u1")

    def logits_with(table):
        daemon = start(save(with_tensors(model, table), home))
        logits, _ = logits_of(daemon.connect(), list(range(40)))
        daemon.stop()
        return logits

    assert np.array_equal(
        logits_with(given(table, packed, type="MXFP8")), logits_with(given(table, values.astype("<f4")))
    )


@pytest.mark.parametrize("order", [1, -1], ids=["last", "first"])
def test_type_43_without_scales_is_refused(inspect, monkeypatch, order):
    monkeypatch.setitem(FORMATS, "E4M3", Format(43, 1, 1))
    model = replace(MICRO, engram_dim=32).build(1)
    model = with_tensors(model, replace(tensor_of(model, TABLE), type="E4M3"))
    (error,) = inspect(replace(model, tensors=model.tensors[::order]), loadable=False)["errors"]
    assert mentions([error], TABLE, "without scales")


# ---- The published sizes

REAL_BUCKETS = 16_000_000
REAL_MULTIPLIERS = [76632096046245, 4839876093313, 35959672319349, 73987337458391,
                    67716810739261, 51510806800915, 30921347202721, 82619226485591]  # fmt: skip


def test_the_headers_of_the_published_model_add_up(inspect):
    report = inspect(replace(make_model.real_slice(40, 384), engram_buckets=REAL_BUCKETS).build(1), loadable=True)
    assert (report["tensors"], report["table_bytes"]) == (1043, 135_172_021_600)
    assert sum(row["bytes"] for row in report["types"]) == 300_469_616_416
    assert sum(row["values"] for row in report["types"]) == 748_494_643_824
    assert round(report["decode_bytes"] / 1e9, 2) == 10.16


def test_a_table_of_768_million_rows_is_read_at_the_published_rows(start, home):
    """All other rows are holes, so a wrong one changes the logits."""
    shape = replace(MICRO, engram_heads=8, engram_dim=44, engram_buckets=REAL_BUCKETS)
    token_map = [0, 1000, 2, 12345, 99091, *range(5, MICRO.vocab)]
    model = with_keys(shape.build(1), {MULTIPLIERS: REAL_MULTIPLIERS, "engram.token_map": token_map})
    tokens, keys = [0, 1, 3, 4], reference.keys_of(model)
    lookups = [reference.engram_rows(keys, e, tokens, p) for p, e in itertools.product(range(4), range(2))]
    assert [[rows[i] for i in (0, 7, 8, 23)] for rows in lookups[:2] + lookups[-2:]] == [
        [5702652, 121476532, 131476717, 380066193],
        [398368132, 504610715, 516231352, 756382139],
        [12153694, 114971103, 137200345, 369111141],
        [399647680, 507094251, 520370410, 759244624],
    ]

    rng = np.random.default_rng(1)
    table = {row: rng.standard_normal(shape.engram_dim, "f4") for rows in lookups for row in rows}
    path = home.path / "model.gguf"
    starts = save_sparse(path, model.metadata, model.tensors)
    fill(path, [(starts[t.name], bytes_of(t)) for t in model.tensors if t.name != TABLE])
    fill(path, [(starts[TABLE] + row * values.nbytes, values) for row, values in table.items()])
    assert max(table) * 4 * shape.engram_dim > 2**36

    network = reference.network(model, lambda tensor: table if tensor.name == TABLE else reference.values_of(tensor))
    logits, _ = logits_of(start(path, activations="f32", kv="f32").connect(), tokens)
    assert logits == pytest.approx(network.run(tokens), abs=1e-4)
