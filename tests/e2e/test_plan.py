"""The planner chooses within the flags, never promises more than there is, and says what would fit."""

import json
import random
import re
import shlex
import subprocess

import pytest
from harness import DATA, ROOT, SANITIZER_MARKS
from real_size import save_real
from test_device import machine

TAKEN = ("weight_bytes", "cache_bytes", "history_bytes", "window_bytes", "work_bytes")


@pytest.fixture
def dsd(build, home):
    def dsd(flags, status=0, program="dsd", env=None):
        command = [build / program, "--plan", "--json", *shlex.split(flags)]
        done = subprocess.run(command, env=home.env | (env or {}), capture_output=True, text=True)
        assert done.returncode == status and not any(mark in done.stderr for mark in SANITIZER_MARKS), done.stderr
        if status:
            return done.stderr
        plan = json.loads(done.stdout)
        assert plan["device"] == "cpu" or all(sum(r[k] for k in TAKEN) <= r["free_bytes"] for r in plan["ranks"])
        return plan

    return dsd


def mesh(plan):
    return plan["tp"], plan["layer_split"], plan["cpu_moe"]


def test_the_real_header_fits_five_46_gb_cards_and_the_built_in_shapes_agree(dsd, home):
    built_in = dsd("--cards 5x46GB@696 --ram 256GB")
    assert not home.state_dir.exists() and not home.cache_dir.exists()
    real = dsd(f"--cards 5x46GB@696 --ram 256GB --tp 5 --model {save_real(home)[1]}")
    assert mesh(real) == mesh(built_in) == (5, 1, 0)
    assert real["ranks"] == built_in["ranks"]
    assert max(rank["read_bytes"] for rank in real["ranks"]) <= 3.5e9
    assert real["host"]["table_bytes"] == 135_172_021_600


def test_the_manuals_recipes_for_the_built_in_shapes_are_what_it_plans(dsd):
    recipes = re.findall(r"^\| V4\.1 \| `(.*)` \| `(.*)` \| (.*) \|$", (ROOT / "docs/placement.md").read_text(), re.M)
    assert recipes
    for hardware, placement, figures in recipes:
        plan = dsd(hardware)
        assert placement == "--tp {} --layer-split {} --cpu-moe {}".format(*mesh(plan)).removesuffix(" --cpu-moe 0")
        planned = [plan["context"], *(plan["estimate"][f"{part}_tokens_per_second"] for part in ("decode", "prefill"))]
        rounded = [float(figure.replace(",", "")) for figure in figures.split("|")]
        assert rounded == pytest.approx(planned, rel=0.1), hardware


def test_the_chunk_shrinks_before_experts_leave_the_cards(dsd):
    plan = dsd("--cards 8x3090 --ram 256GiB --tp 8 --slots 16")
    assert plan["chunk"] < 2048 and mesh(plan) == (8, 1, 0)


def test_slow_links_get_stages(dsd):
    assert mesh(dsd("--cards 4xA40 --link-gb-s 1")) == (1, 4, 0)


@pytest.mark.parametrize(("ram", "paged"), [("192GiB", False), ("64GiB", True)])
def test_one_card_leaves_experts_in_ram_and_says_if_that_is_short(dsd, ram, paged):
    plan = dsd(f"--cards RTX5090 --cpu-moe auto --ram {ram}")
    assert (mesh(plan), plan["host"]["paged_weights"]) == ((1, 1, 40), paged)
    assert plan["ranks"][0]["cache_bytes"] > 10e9


def test_the_chunk_takes_memory_from_the_cache_only_where_streaming_repays_it(dsd):
    chunks = [dsd(f"--cards 5090 --ram 192GiB --expert-stream-rows {rows}")["chunk"] for rows in (1024, 20000)]
    assert chunks == [8192, 2048]


def test_only_the_experts_that_no_card_has_need_ram(dsd):
    plenty, enough = (dsd(f"--cards 3xA40 --tp 3 --cpu-moe auto --ram {ram}") for ram in ("256GiB", "64GiB"))
    assert enough["host"]["expert_bytes"] > enough["host"]["free_bytes"] and not enough["host"]["paged_weights"]
    assert enough["estimate"] == plenty["estimate"]


def test_each_remedy_of_a_refusal_works(dsd):
    flags = "--device cuda --cpu-moe 0 --ram 256GB --tp 1"
    refusal = dsd(f"{flags} --cards 2xA40", status=1)
    assert re.search(r"has [\d.]+ GiB free, too little for [\d.]+ GiB of weights", refusal)
    dsd(f"{flags} --cards 2xA40 " + re.search(r"with (--tp [^,]*)", refusal)[1])
    dsd(f"{flags} --cards " + re.search(r"on (\d+) cards", refusal)[1] + "xA40")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cards A40 --cpu-moe 5", "--cpu-moe auto"),
        ("--cards A40 --cpu-moe 0", "with --device cpu"),
        ("--cards 3060,4070 --gpus 0,1 --cpu-moe 0", "too little for"),
        ("--cards A40 --cpu-moe all --gpu-reserve 40GiB", "without --gpu-reserve"),
        ("--cards 2xA40 --gpus 5", "error: there is no card 5"),
        ("--cards 2xA40 --gpus 0,5", "error: there is no card 5"),
    ],
)
def test_flags_that_ask_for_cards_are_refused_with_the_cause_and_not_moved_to_the_cpu(dsd, flags, cause):
    assert cause in dsd(f"{flags} --ram 256GB", status=1)


def test_cards_may_be_spelled_as_the_refusal_lists_them(dsd):
    plan = dsd(f"--model {DATA}/llama.gguf --gpus 0,1,2,3 --cards '2 x RTX 3090, rtx a6000, 24 GB @ 900,'")
    names = [rank["device"][7:] for rank in plan["ranks"]]
    assert names == ["(RTX 3090)", "(RTX 3090)", "(RTX A6000)", "(22.4 GiB)"]
    assert dsd(f"--model {DATA}/llama.gguf --cards None")["device"] == "cpu"


def test_a_small_model_stays_on_one_card_unless_more_are_named_and_a_drafter_counts(dsd):
    flags = f"--model {DATA}/micro.gguf --cards 4xA40"
    alone, drafted = dsd(flags), dsd(f"{flags} --draft-model {DATA}/dspark.gguf")
    assert mesh(alone) == (1, 1, 0)
    assert drafted["ranks"][0]["weight_bytes"] - alone["ranks"][0]["weight_bytes"] == drafted["drafter_bytes"] > 0
    assert [rank["device"][:6] for rank in dsd(f"{flags} --gpus 3,1")["ranks"]] == ["card 3", "card 1"]


def test_any_cards_get_a_plan_that_fits_them_and_keeps_the_flags(dsd, any_seed):
    rng = random.Random(any_seed)
    for _ in range(8):
        cards = ",".join(f"{rng.randint(785, 850)}MiB" for _ in range(rng.randint(2, 5)))
        key, value = rng.choice([("tp", 1), ("layer_split", 1), ("slots", 2), ("context", 500), ("chunk", 64)])
        plan = dsd(f"--model {DATA}/micro.gguf --cards {cards},A40 --{key} {value}")
        assert (plan["device"], plan[key]) == ("cuda", value)


@pytest.mark.parametrize("cards", ["0xA40", "A41", "24", "xA40", "A40@0", "nanGB", "200xA40"])
def test_a_bad_description_is_refused(dsd, cards):
    assert "--cards" in dsd(f"--model {DATA}/llama.gguf --cards {cards}", status=1)


@pytest.mark.sim
def test_cards_with_less_room_than_on_paper_get_a_shorter_chunk_or_another_mesh_or_a_remedy_that_works(dsd):
    """The small models take several times the scratch memory that the search allows for."""
    flags = f"--model {DATA}/micro.gguf --device cuda --history 16"

    def taken_mib(more):
        return sum(dsd(f"{flags} {more}", program="sim/dsd")["ranks"][0][key] for key in TAKEN) // 2**20

    least, most = (taken_mib(f"--chunk {chunk}") for chunk in (256, 2048))
    one = dsd(flags, program="sim/dsd", env=machine(cards=1, memory_mib=most - 4))
    assert one["chunk"] < 2048 and mesh(one) == (1, 1, 0)
    assert len(dsd(f"{flags} --cpu-moe 0", program="sim/dsd", env=machine(memory_mib=least - 4))["ranks"]) > 1
    assert "with --tp 1 --layer-split 1" not in dsd(flags, 1, "sim/dsd", machine(cards=1, memory_mib=least - 8))


@pytest.mark.sim
def test_the_daemon_spreads_what_one_card_cannot_hold_as_its_plan_says(dsd, start):
    flags = {"tp": 1, "chunk": 32, "slots": 1, "context": 256, "history": 256, "cpu_moe": 0}
    words = f"--model {DATA}/quant-00001-of-00003.gguf " + " ".join(f"--{key} {value}" for key, value in flags.items())
    (alone,) = dsd(words, program="sim/dsd")["ranks"]
    env = machine(cards=3, memory_mib=sum(alone[key] for key in TAKEN) // 2**20 - 1)
    plan = dsd(words, program="sim/dsd", env=env)
    ranks = start("quant", sim=True, env=env, **flags).connect().call("status")["ranks"]
    assert len(ranks) > 1
    assert [(r["device"], r["weight_bytes"]) for r in ranks] == [
        (r["device"], r["weight_bytes"]) for r in plan["ranks"]
    ]
