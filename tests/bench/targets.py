"""Times dsd through its socket, speculation off, beside the machine's limits and llama.cpp in the same run.

targets.py slice.gguf [--threads 2] [--only rates,cold,depth] [--chart FILE.svg]
"""

from __future__ import annotations

import argparse
import glob
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from chart import Bar, draw
from serving import Bench, Client, job, parser_of, run_parts, seconds, words

PROMPT, DECODE, DEPTH = 512, 32, 32768
BANDWIDTH, PEAK = "one stream's bandwidth limit", "the int8 peak"
TARGETS = {"decode": (BANDWIDTH, 0.70), "four streams": (BANDWIDTH, 1.4), "prefill, full": (PEAK, 0.47)}

Rates = dict[str, float]


def daemon(bench: Bench, **flags: Any) -> AbstractContextManager[Client]:
    return bench.daemon(cpu_level=bench.args.cpu_level, kv=bench.args.kv, **flags)


def medians(bench: Bench, measure: Callable[[int], Rates]) -> Rates:
    """Within a round the measurements take turns, so that a slow spell does not fall on one alone."""
    rounds = [measure(number) for number in range(bench.args.rounds)]
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def beside(args: argparse.Namespace, name: str) -> str:
    return str(Path(args.dsd).with_name(name))


def line(what: str, value: float, unit: str, against: str, baseline: float) -> None:
    print(f"{what:<28}{value:9.4g} {unit:<6}{value / baseline:7.2f} of {against} ({baseline:.4g})", flush=True)


def decode_rate(client: Client, prompts: list[list[int]], cache: bool = False) -> float:
    requests = [job(prompt, DECODE, seed=i, temperature=1, cache=cache) for i, prompt in enumerate(prompts)]
    elapsed = seconds(lambda: [client.result(sent) for sent in [client.send("generate", **r) for r in requests]])
    return len(prompts) * DECODE / elapsed


def prefill_rate(client: Client, mode: str, seed: int) -> float:
    return PROMPT / seconds(lambda: client.call("generate", **job(words(seed, PROMPT), 1, prefill=mode, cache=False)))


def probe(args: argparse.Namespace) -> Rates:
    """The tokens a second that the memory's bandwidth and the int8 peak allow."""
    command = [beside(args, "dsd-bench"), "--json", "--model", args.model, "--prompt=0", "--decode=0"]
    command += [f"--cpu-level={args.cpu_level}", f"--threads={args.threads}"]
    found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return {
        BANDWIDTH: found["bytes_per_second"] / found["bytes_per_token"],
        PEAK: found["int8_macs_per_second"] / found["macs_per_token"],
    }


def peer_rates(args: argparse.Namespace) -> Rates:
    if not args.peer:
        return {}
    command = [args.peer, Path(__file__).with_name("peer.py"), args.model, *map(str, (args.threads, PROMPT, DECODE))]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"the peer failed: {done.stderr[-1000:]}")
    return {f"peer {name}": rate for name, rate in json.loads(done.stdout).items()}


def rates(bench: Bench) -> None:
    def measure(number: int) -> Rates:
        found = peer_rates(bench.args) | probe(bench.args)
        with daemon(bench, slots=4) as client:
            return found | {
                "decode": decode_rate(client, [[10]]),
                "four streams": decode_rate(client, [[10], [11], [12], [13]]),
                "prefill, full": prefill_rate(client, "full", number),
                "prefill, default": prefill_rate(client, "exact", number),
            }

    found, bars = medians(bench, measure), []
    for name, (limit, target) in TARGETS.items():
        line(name, found[name], "tok/s", limit, found[limit])
        if peer := found.get(f"peer {name}"):
            line("", found[name], "tok/s", "llama.cpp", peer)
        bars.append(Bar(name, found[name] / found[limit], (peer or 0) / found[limit], target))
    line("prefill, default", found["prefill, default"], "tok/s", "full", found["prefill, full"])
    if bench.args.chart:
        bench.args.chart.write_text(draw(bars))


def evict(shards: list[Path]) -> None:
    for shard in shards:
        with shard.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold(bench: Bench) -> None:
    """Loading, and prefill, with the file dropped from the page cache. Nothing else may have it mapped."""
    inspect = [beside(bench.args, "dsctl"), "inspect", "--json", bench.args.model]
    header = json.loads(subprocess.run(inspect, check=True, stdout=subprocess.PIPE).stdout)
    model = Path(bench.args.model)
    shards = list(model.parent.glob(re.sub(r"-\d{5}-of-", "-*-of-", glob.escape(model.name))))
    largest = max(shards, key=lambda shard: shard.stat().st_size)

    def measure(number: int) -> Rates:
        read = ["dd", f"if={largest}", "of=/dev/null", "iflag=direct", "bs=64M", "status=none"]
        found = {"disk": largest.stat().st_size / 1e9 / seconds(lambda: subprocess.run(read, check=True))}
        evict(shards)
        with daemon(bench, engram="lazy") as client:
            found["load"] = header["weight_bytes"] / 1e9 / bench.start_s
            found["resident"] = client.call("status")["engram"]["resident_share"]
            found |= {name: prefill_rate(client, "exact", 100 + number) for name in ("cold", "warm")}
        with daemon(bench):
            return found | {"restart": bench.start_s}

    found = medians(bench, measure)
    line("load, from the disk", found["load"], "GB/s", "the disk's direct reads", found["disk"])
    print(f"{'load, from the page cache':<28}{found['restart']:9.4g} s")
    if header["table_bytes"]:
        line(f"prefill, {found['resident']:.0%} of Engram", found["cold"], "tok/s", "the warm rate", found["warm"])


def depth(bench: Bench) -> None:
    """The long prompt is computed once, and its checkpoint serves later runs of the same build too."""
    prompt = words(7, DEPTH)
    with daemon(bench, cache_dir=beside(bench.args, "bench-cache"), context=DEPTH + DECODE) as client:
        client.call("generate", **job(prompt, 1))
        found = medians(
            bench, lambda _: {"0": decode_rate(client, [[10]]), "deep": decode_rate(client, [prompt], True)}
        )
    line(f"decode at depth {DEPTH:,}", found["deep"], "tok/s", "depth 0", found["0"])


def main() -> None:
    parser = parser_of(__doc__)
    parser.set_defaults(threads=2)
    parser.add_argument("--peer", help="a Python that has llama-cpp-python")
    parser.add_argument("--cpu-level", default="auto")
    parser.add_argument("--kv", default="f16")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="where to draw `rates` as an SVG")
    run_parts(parser, rates, cold, depth)


if __name__ == "__main__":
    main()
