"""Every placement on simulated GPUs. `make test-long` runs this file; test_placement.py runs a sample of it."""

import itertools
import random
import subprocess
from dataclasses import dataclass, replace
from functools import partial

import make_model
import numpy as np
import pytest
import shapes
from gguf_writer import FORMATS
from harness import DATA, ROOT, golden
from model_files import save
from test_conformance import CASES, logits_of
from test_device import machine
from test_same_bits import check_crowds
from test_shapes import F32, errors
from test_speculation import check_drafter

pytestmark = pytest.mark.sim

PEERS = {"absent": 0, "working": 1, "lying": 2}
MESHES = [(1, 2), (1, 3), (1, 5), (1, 8), (2, 1), (3, 1), (2, 2), (2, 3), (3, 2), (2, 5), (3, 8)]
CARDS = 8
EXPERTS = {
    "cards": {"cpu_moe": 0},
    "two": {"cpu_moe": 2, "fixed_experts": "on"},
    "all": {"cpu_moe": "all", "fixed_experts": "on"},
    "streamed": {"cpu_moe": "all", "expert_stream_rows": 8},
    "cached": {"cpu_moe": "all", "expert_cache": "150k"},
    "both": {"cpu_moe": 3, "expert_cache": "300k", "expert_stream_rows": 8},
}
TYPES = [name for name in FORMATS if name != "I32"]

# Eight groups, and quantised experts of nine blocks, as the real model has.
WIDE = replace(
    make_model.QUANT,
    ratios=(0, 2, 1, 1),
    kv_sources=(1, 2),
    index_sources=(1, 2),
    candidate_source=2,
    engram_layers=(1,),
    heads=16,
    groups=8,
    o_rank=256,
    experts=3,
    experts_used=2,
    expert_width=2304,
    shards=1,
)
# Nearly all experts, for cards that are too small for them.
CROWDED = replace(make_model.QUANT, experts=96, shards=1)


@dataclass(frozen=True)
class Placement:
    stages: int
    tp: int
    peers: str
    seed: int
    experts: str = "cards"

    def __str__(self):
        return f"{self.stages}x{self.tp}-{self.peers}-seed{self.seed}-{self.experts}"

    def starter(self, start):
        """Ranks share cards where there are more of them."""
        return partial(
            start,
            sim=True,
            tp=self.tp,
            layer_split=self.stages,
            gpus=",".join(str(rank % CARDS) for rank in range(self.stages * self.tp)),
            env=machine(peers=PEERS[self.peers], seed=self.seed),
            **EXPERTS[self.experts],
        )


PLACEMENTS = [
    Placement(*mesh, peers, seed) for seed, (mesh, peers) in enumerate(itertools.product(MESHES, PEERS), start=1)
]
HOSTED = [
    Placement(*mesh, list(PEERS)[seed % len(PEERS)], seed, experts)
    for seed, (mesh, experts) in enumerate(itertools.product([(1, 1), *MESHES], list(EXPERTS)[1:]), start=1)
]
FIXED = [p for p in HOSTED if "fixed_experts" in EXPERTS[p.experts]]


def commit_sample(items, n):
    """The same for one commit, and for a tree that is no repository."""
    head = subprocess.run("git rev-parse HEAD", shell=True, cwd=ROOT, capture_output=True, check=False).stdout
    return random.Random(head).sample(items, n)


def scores(start, model, tokens, **flags):
    daemon = start(model, context=384, cache_disk=0, **flags)
    logits, _ = logits_of(daemon.connect(), tokens)
    daemon.stop()
    return logits


def check_f32_gate(start, placement, case, n_tokens=None):
    logits = scores(placement.starter(start), case, golden(case)["tokens"][:n_tokens], **F32)
    assert errors(logits, np.load(DATA / golden(case)["logits"])[:n_tokens]).max() <= 1e-4


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("placement", PLACEMENTS, ids=str)
def test_f32_arithmetic_gives_the_golden_logits(start, placement, case):
    check_f32_gate(start, placement, case)


@pytest.mark.parametrize("case", ["micro", "quant"])
@pytest.mark.parametrize("placement", HOSTED, ids=str)
def test_so_does_it_with_experts_in_ram(start, placement, case):
    check_f32_gate(start, placement, case)


@pytest.mark.parametrize(
    ("placement", "case"),
    [*itertools.product(PLACEMENTS[::4], ["micro", "quant", "qwen2"]), *itertools.product(HOSTED[::4], ["quant"])],
    ids=str,
)
def test_default_arithmetic_stays_within_its_gates(start, placement, case):
    expected = np.load(DATA / golden(case)["logits"])
    logits = scores(placement.starter(start), case, golden(case)["tokens"])
    off, same_best = errors(logits, expected), np.mean(logits.argmax(axis=1) == expected.argmax(axis=1))
    if case == "quant":
        assert np.median(off) <= 5e-2 and np.percentile(off, 90) <= 0.15 and same_best >= 0.90
    else:
        assert np.median(off) <= 3e-3 and off.max() <= 1e-2 and same_best >= 0.98


@pytest.mark.parametrize("case", ["micro", "quant", "qwen3"])
@pytest.mark.parametrize("placement", [p for p in PLACEMENTS[::2] + FIXED[::5] if p.stages > 1], ids=str)
def test_stages_change_no_bit(start, placement, case):
    tokens = golden(case)["tokens"][:100]
    in_one_stage = scores(replace(placement, stages=1).starter(start), case, tokens)
    assert np.array_equal(scores(placement.starter(start), case, tokens), in_one_stage)


@pytest.mark.parametrize("placement", PLACEMENTS[1::4] + HOSTED[::7], ids=str)
def test_wide_experts_and_eight_groups_give_the_logits_of_one_rank(start, home, placement):
    path, tokens = save(WIDE.build(1), home), golden("quant")["tokens"][:24]
    alone = scores(start, path, tokens, **F32)
    assert errors(scores(placement.starter(start), path, tokens, **F32), alone).max() <= 1e-4


@pytest.mark.parametrize("placement", PLACEMENTS[:-6], ids=str)
def test_any_shape_and_mix_of_types_gives_the_logits_of_one_rank(start, home, placement):
    """Every expert and row is always chosen, so that no rounding can flip a choice."""
    rng = random.Random(placement.seed)
    if placement.seed % 3:
        shape = shapes.deepseek(rng, unit=rng.choice([32, 32, 256]))
        shape = replace(shape, experts_used=shape.experts, top_k=12, candidate_source=-1)
    else:
        shape = replace(shapes.dense(rng), hidden=96, heads=6, kv_heads=3, head_dim=16, width=32 * rng.randint(1, 9))
    path, tokens = save(shapes.with_types(shape.build(1), rng, TYPES), home), [*range(12)]
    alone = scores(start, path, tokens, **F32)
    assert errors(scores(placement.starter(start), path, tokens, **F32), alone).max() <= 1e-4
    assert np.median(errors(scores(placement.starter(start), path, tokens), alone)) <= 5e-2


@pytest.mark.parametrize(
    ("placement", "case", "kv"),
    [(p, *kind) for p in PLACEMENTS[2::4] for kind in [("micro", "f16"), ("micro", "packed"), ("qwen3", "q8_0")]]
    + [(p, "micro", "f16") for p in FIXED[::5]],
    ids=str,
)
def test_every_job_equals_its_solo_run(start, placement, case, kv):
    check_crowds(partial(placement.starter(start), kv=kv), case, True, placement.seed, 4, longest=60, restarts=2)


@pytest.mark.parametrize("placement", FIXED[1::5], ids=str)
def test_drafts_change_no_bit_of_fixed_experts(start, home, placement):
    check_drafter(placement.starter(start), home, 12, context=64)


def check_auto(start, path, placement, n_tokens):
    """Leaves the daemon running."""
    tokens = golden("quant")["tokens"][:n_tokens]
    small_cards = machine(peers=PEERS[placement.peers], seed=placement.seed, memory_mib=44)
    flags = {"cpu_moe": "auto", "fixed_experts": None, "env": small_cards, "context": 64, "slots": 1, "chunk": 8}
    wanted = scores(start, path, tokens, **F32)
    client = placement.starter(start)(path, cache_disk=0, **flags, **F32).connect()
    assert errors(logits_of(client, tokens)[0], wanted).max() <= 1e-4
    experts = client.call("status")["experts"]
    assert experts["layers"] == len(CROWDED.ratios) and 0 < experts["cache_bytes"] < experts["host_bytes"]
    assert experts["moving"] and 0 < experts["hit_rate"] == experts["hits"] / (experts["hits"] + experts["misses"]) < 1


@pytest.mark.parametrize("mesh", [(1, 1), (1, 2), (2, 1), (1, 3)], ids=str)
def test_auto_runs_what_does_not_fit_the_cards(start, home, mesh):
    check_auto(start, save(CROWDED.build(1), home), Placement(*mesh, "working", 1), n_tokens=40)


@pytest.mark.parametrize("case", ["micro", "qwen2"])
@pytest.mark.parametrize("placement", [p for p in PLACEMENTS[::3] if p.stages * p.tp <= CARDS], ids=str)
def test_nccl_gives_the_golden_logits(start, placement, case):
    check_f32_gate(partial(start, link="nccl"), placement, case)
