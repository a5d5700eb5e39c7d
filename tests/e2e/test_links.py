"""Which cards dsd takes, how it joins them, and that a link which fails ends in an error and never in a hang."""

import pytest
from harness import ENDLESS, RpcError
from jobs import job
from test_device import machine

pytestmark = pytest.mark.sim

SMALL = {"sim": True, "slots": 1, "chunk": 4, "spec": "off", "cache_disk": 0}


def status_of(daemon):
    return daemon.connect().call("status")


def cards_of(status):
    return [int(rank["device"].removeprefix("cuda:").split()[0]) for rank in status["ranks"]]


@pytest.mark.parametrize(
    ("flags", "cards"),
    [
        ({"tp": 2, "gpu": 3}, [3, 4]),
        ({"tp": None, "gpus": "5, 0,5"}, [5, 0, 5]),
        ({"tp": None, "layer_split": 2, "gpus": "7,2,1"}, [7, 2]),
    ],
)
def test_ranks_take_the_cards_that_are_named(start, flags, cards):
    assert cards_of(status_of(start("llama", **SMALL, **flags))) == cards


def test_status_gives_each_rank_its_layers_and_weights(start):
    status = status_of(start("micro", **SMALL, tp=2, layer_split=2))
    first, _, last, _ = status["ranks"]
    assert [rank["stage"] for rank in status["ranks"]] == [0, 0, 1, 1]
    assert (first["first_layer"], last["first_layer"]) == (0, first["layers"])
    assert first["layers"] + last["layers"] == 10
    assert all(rank["weight_bytes"] > 0 for rank in status["ranks"])


@pytest.mark.parametrize(
    ("peers", "link", "warns"),
    [(1, "peer memory", False), (0, "pinned host memory", False), (2, "pinned host memory", True)],
)
def test_peer_memory_is_used_only_where_it_passes_its_test(start, peers, link, warns):
    daemon = start("llama", **SMALL, tp=2, env=machine(peers=peers))
    assert status_of(daemon)["link"] == link
    assert ("cuda:1 (simulated GPU) reads wrong data from cuda:0" in daemon.stderr) == warns
    assert len(daemon.connect().call("generate", **job([1, 2, 3]))["tokens"]) == 4


@pytest.mark.parametrize(
    ("flags", "settings", "cause"),
    [
        ({"tp": 3}, {"cards": 2}, "needs 3 cards: there is no CUDA card 2"),
        ({"tp": 2, "layer_split": 2, "gpus": "0,1"}, {}, "needs 4 cards: --gpus names 2"),
        ({"tp": 2, "gpu_reserve": "80GiB"}, {}, "has 0 B free"),
        ({"tp": 2, "device": "auto"}, {"memory_mib": 8}, "too little for"),
        ({"tp": 2, "link": "peer"}, {"peers": 0}, "has no peer access to cuda:0"),
        ({"tp": 2, "link": "peer"}, {"peers": 2}, "reads wrong data from cuda:0"),
        (
            {"tp": 2, "link_timeout_ms": 200},
            {"peers": 3},
            "--link host avoids: cuda:1 (simulated GPU) has not answered",
        ),
        ({"tp": 2, "link": "nccl"}, {"nccl": 0}, "--link nccl needs NCCL"),
        ({"tp": 2, "link": "nccl"}, {"peers": 2}, "--link host avoids: cuda:0 (simulated GPU) gets wrong data"),
        ({"tp": 2, "link": "nccl", "link_timeout_ms": 200}, {"peers": 3}, "NCCL_P2P_DISABLE=1 may mend"),
        ({"tp": 2, "link": "nccl", "gpus": "1,1"}, {}, "NCCL cannot have two ranks on cuda:1"),
    ],
)
def test_a_placement_that_cannot_serve_stops_the_start(start, flags, settings, cause):
    daemon = start("llama", **SMALL, **flags, ready=False, env=machine(**settings))
    assert daemon.wait() > 0
    assert cause in daemon.stderr


@pytest.mark.waits
@pytest.mark.parametrize(("fault", "cause"), [("fail_at", "simulated failure"), ("hang_at", " ms")])
def test_a_rank_that_is_lost_or_stuck_fails_its_jobs_and_ends_the_daemon(start, home, fault, cause):
    """Both links at once, so that their waits overlap."""
    # The load makes fewer calls than this, and the job far more.
    flags = {**SMALL, "tp": 2, "env": machine(**{fault: 3000}), "link_timeout_ms": 3000 if fault == "hang_at" else None}
    daemons = [
        start("llama", link=link, socket=home.path / f"{link}.sock", state_dir=home.path / link, **flags)
        for link in ("host", "nccl")
    ]
    clients = [daemon.connect() for daemon in daemons]
    calls = [client.send("generate", **{**ENDLESS, "tokens": [1] * 200}) for client in clients]
    for daemon, client, call in zip(daemons, clients, calls, strict=True):
        with pytest.raises(RpcError, match=cause) as failure:
            client.result(call)
        assert failure.value.blame == 0 and "cuda:" in failure.value.message
        assert daemon.wait() > 0


def test_the_daemon_ends_without_waiting_for_its_one_stuck_card(start):
    daemon = start("llama", **SMALL, step_limit_ms=2000, env=machine(hang_at=1500))
    assert "longer than the limit" in daemon.connect().refusal("generate", **{**ENDLESS, "tokens": [1] * 200}).message
    assert daemon.wait() > 0


def test_a_card_that_hangs_during_the_load_ends_the_daemon(start):
    limits = {"step_limit_ms": 500, "link_timeout_ms": 500}
    daemon = start("llama", **SMALL, **limits, ready=False, env=machine(hang_at=35))
    assert daemon.wait() > 0
    assert "a card or the disk does not answer" in daemon.stderr


def test_kernels_are_loaded_at_the_start_whatever_the_environment_says(start):
    assert cards_of(status_of(start("llama", **SMALL, tp=2, env={"CUDA_MODULE_LOADING": "LAZY"}))) == [0, 1]
