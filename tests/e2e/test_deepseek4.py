"""What DeepSeek-V4 asks of the features that all models share. Its golden logits are in test_conformance.py."""

import json
import random
import subprocess
from dataclasses import replace
from functools import partial

import make_model
import numpy as np
import pytest
import reference
import shapes
from dsctl import Dsctl
from harness import DATA, golden
from jobs import bits, cached, job, user, words
from matrix import scores
from model_files import given, save, save_sparse, tensor_of, with_keys, with_tensors
from test_conformance import logits_of
from test_same_bits import check_crowds
from test_shapes import F32, MARGIN, errors
from test_speculation import refusal

V4 = "deepseek4"
BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
TABLE = "blk.1.ffn_gate_tid2eid.weight"


@pytest.mark.parametrize("mesh", [{"tp": 2, "layer_split": 2}, {"tp": 3}], ids=str)
def test_ranks_give_the_golden_logits_and_greedy_tokens(start, sim, mesh):
    """In the simulator, matrix.py has every placement and all the positions."""
    n_tokens, n_greedy = (24, 2) if sim else (None, None)
    client, greedy = start(V4, sim=sim, context=384, **mesh, **F32).connect(), golden(V4)["greedy"]
    logits, _ = logits_of(client, golden(V4)["tokens"][:n_tokens])
    assert errors(logits, np.load(DATA / golden(V4)["logits"])[:n_tokens]).max() <= 1e-4
    wanted = greedy["tokens"][:n_greedy]
    assert client.call("generate", **job(greedy["prompt_tokens"], len(wanted), temperature=0))["tokens"] == wanted


def test_any_shape_gives_the_reference_logits(start, home, sim, any_seed):
    """Only the CPU goes on past a group of 128, which takes the simulator too long."""
    rng = random.Random(any_seed)
    model = shapes.random_model(rng, shapes.deepseek4)
    tokens, expected = reference.network(model).screened(rng, 21 if sim else 135, MARGIN)
    flags = {"chunk": rng.choice([5, 18, 50]), "tp": rng.randint(1, 3), "layer_split": rng.randint(1, 2)}
    assert errors(scores(start, save(model, home), tokens, sim=sim, **flags, **F32), expected).max() <= 1e-4


def test_a_lone_expert_is_normalised_and_a_bias_for_images_is_passed_over(start, home):
    """V4.1 leaves a lone expert its score."""
    model, tokens = replace(make_model.V4, ratios=(0,), experts_used=1, hash_layers=1).build(1), [5, 6, 7]
    model = with_tensors(model, replace(tensor_of(model, "blk.0.attn_sinks.weight"), name="blk.0.exp_probs_b_vl.bias"))
    assert errors(scores(start, save(model, home), tokens, **F32), reference.network(model).run(tokens)).max() <= 1e-4


def test_every_job_equals_its_solo_run_under_any_load(start, any_seed):
    check_crowds(start, V4, False, any_seed, n_requests=8, longest=280, restarts=2)


def test_every_job_equals_its_solo_run_on_ranks_with_a_rounded_history(start):
    check_crowds(partial(start, kv="q8_0", tp=2, layer_split=2), V4, False, 1, n_requests=4, longest=200, restarts=1)


def test_a_restart_resumes_in_the_middle_of_a_long_group(start):
    request, first = job(words(1, 200), 70), start(V4)
    wanted = first.connect().call("generate", **request)
    first.stop()
    again = start(V4, layer_split=2, chunk=7).connect().call("generate", **request)
    assert cached(again) == 199 and bits(again) == bits(wanted)


def test_rejected_drafts_change_no_bit(start):
    """The first prompt misleads a daemon's first draft, which does not depend on the clock.

    Answers of three tokens repeat themselves enough for more drafts, and too little for all of them to stand.
    """
    requests = [
        job([5, 7] * 20, 3, logit_bias={5: 100}, cache=False),
        job(words(2, 100), 170, temperature=1, logit_bias={10: 30, 11: 27, 12: 27}, cache=False),
    ]
    plain = start(V4, spec="off")
    wanted = [plain.connect().call("generate", **request) for request in requests]
    plain.stop()
    client = start(V4, spec="ngram").connect()
    results = [client.call("generate", **request) for request in requests]
    assert results[0]["usage"]["accepted_tokens"] < results[0]["usage"]["drafted_tokens"]
    assert list(map(bits, results)) == list(map(bits, wanted))


def published_types(name, layer):
    if name in make_model.EXPERTS:
        return "MXFP4" if layer % 2 else "IQ3_XXS"
    return "BF16" if "compressor" in name else "Q8_0"


def test_the_published_types_and_a_pruned_table_give_the_same_logits_on_any_device(start, home, sim):
    """Every expert and row is always chosen, so that no rounding can flip a choice."""
    shape = replace(make_model.V4, hidden=256, expert_width=256, experts=3, experts_used=3, mix=published_types)
    model = shape.build(1)
    repeats = np.tile(np.array([2, 2, 2], "<i4"), shape.vocab)
    path, tokens = save(with_tensors(model, given(tensor_of(model, TABLE), repeats.tobytes())), home), words(3, 18)
    wanted = scores(start, path, tokens, **F32)
    assert np.median(errors(scores(start, path, tokens, sim=sim, tp=2), wanted)) <= 5e-2


@pytest.mark.sim
def test_hosted_experts_follow_the_table(start):
    logits = scores(start, V4, golden(V4)["tokens"][:12], sim=True, cpu_moe="all", **F32)
    assert errors(logits, np.load(DATA / golden(V4)["logits"])[:12]).max() <= 1e-4


def test_the_real_shapes_are_planned_onto_eight_cards_of_24_gb(build, home):
    real = {"hidden": 4096, "q_rank": 1024, "experts": 256, "expert_width": 2048, "index_heads": 64, "hash_layers": 3}
    shape = replace(make_model.DeepSeekV4(**vars(make_model.real_slice())), ratios=(0, 0, *[4, 128] * 20, 4), **real)
    model = replace(shape, mix=lambda name, _: published_types(name, 1)).build(1)
    save_sparse(home.path / "real.gguf", model.metadata, model.tensors)
    command = [build / "dsd", "--config", "/dev/null", "--model", home.path / "real.gguf", "--plan", "--json"]
    command += ["--cards", "8x3090", "--ram", "128GiB", "--tp", "8", "--cpu-moe", "0", "--chunk", "1024", "--slots"]
    few, more = (json.loads(subprocess.check_output([*command, slots])) for slots in ("4", "5"))
    assert few["context"] >= 32768
    assert more["ranks"][0]["window_bytes"] - few["ranks"][0]["window_bytes"] < 100e6, "slots share the pending rows"


def test_what_needs_v41_is_refused_with_the_reason(start):
    assert "no packed form" in refusal(start, V4, kv="packed")
    assert "write history" in refusal(start, V4, prefill="yoco")
    assert "architecture is deepseek4" in refusal(start, V4, draft_model=DATA / "dspark.gguf")
    assert "write history" in str(start(V4).connect().refusal("generate", prompt="a", prefill="yoco"))


def with_table(model, fill, **changes):
    table = tensor_of(model, TABLE)
    return with_tensors(model, given(table, fill * table.nbytes, **changes))


FAULTS = {
    "names an expert that the model lacks": lambda model: with_table(model, b"\xff"),
    "must be I32": lambda model: with_table(model, b"\0", type="F32"),
    "has 2 for layer 1": lambda model: with_keys(model, {"attention.compress_ratios": [0, 2, 128, 4, 128]}),
    "blk.2.ffn_gate_tid2eid.weight is missing": lambda model: with_keys(model, {"hash_layer_count": 3}),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_damaged_file_is_refused_with_the_reason(start, home, reason):
    assert reason in refusal(start, save(FAULTS[reason](make_model.V4.build(1)), home))


def test_inspect_finds_it_loadable_and_counts_its_tables(build, home):
    report = json.loads(Dsctl(build, home)("inspect", DATA / "deepseek4.gguf", "--json").out)
    assert (report["loadable"], report["architecture"], report["layers"]) == (True, V4, 5)
    assert {row["type"]: row["tensors"] for row in report["types"]} == {"F32": report["tensors"] - 2, "I32": 2}


# ---- The chat format


def test_a_chat_has_no_system_marker_and_tags_without_spaces(start):
    call = {"id": "c", "name": "f", "arguments": '{"a": 1}'}
    messages = [
        {"role": "system", "content": "S"},
        {"role": "developer", "content": "D"},
        user("U"),
        {"role": "assistant", "reasoning_content": "R", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "T"},
    ]
    text = start(V4).connect().call("render", messages=messages, tools='[{"name": "f"}]')["text"]
    assert text.startswith(f"{BOS}S\n\n## Tools") and "｜DSML｜ " not in text
    assert text.endswith(
        "<｜User｜>D<｜User｜>U<｜Assistant｜><think>R</think>\n\n<｜DSML｜tool_calls>\n"
        '<｜DSML｜invoke name="f">\n<｜DSML｜parameter name="a" string="false">1</｜DSML｜parameter>\n'
        f"</｜DSML｜invoke>\n</｜DSML｜tool_calls>{EOS}<｜User｜><tool_result>T</tool_result><｜Assistant｜><think>"
    )


@pytest.mark.parametrize(
    ("template", "levels"),
    [(None, ["", "", "", "Absolute"]), ("Reasoning Effort: Beyond maximum", ["", "", "Absolute", "Beyond"])],
)
def test_the_release_decides_what_each_effort_writes(start, home, template, levels):
    model = make_model.V4.build(1)
    if template:
        model.metadata["tokenizer.chat_template"] = ("s", template)
    client = start(save(model, home)).connect()
    for effort, level in zip([None, "low", "high", "max"], levels, strict=True):
        text = client.call("render", messages=[user("U")], **({"reasoning_effort": effort} if effort else {}))["text"]
        assert text.startswith(f"{BOS}Reasoning Effort: {level}" if level else f"{BOS}<｜User｜>")


def test_a_forced_call_is_spelled_as_v4_spells_it(start):
    client = start(V4).connect()
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": False}
    tools = json.dumps([{"name": "f", "parameters": schema}])
    result = client.call(
        "generate", messages=[user("U")], tools=tools, tool_choice={"name": "f"}, thinking=False, seed=1
    )
    assert [(call["name"], json.loads(call["arguments"])) for call in result["tool_calls"]] == [("f", {"a": 1})]
    assert '<｜DSML｜invoke name="f">\n<｜DSML｜parameter' in client.call("detokenize", tokens=result["tokens"])["text"]
