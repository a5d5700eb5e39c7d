"""Times a real dsd through its socket, and prints each figure as a ratio within the run.

serving.py slice.gguf [--threads 2] [--only latency,repeat,scaling]
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import ENDLESS, ROOT, Client, Daemon, Home  # noqa: E402
from jobs import job, outcome, wait_for_state, words  # noqa: E402


class Bench:
    """Starts daemons, one after the other, in one temporary home."""

    def __init__(self, args: argparse.Namespace, home: Home) -> None:
        self.args, self.home = args, home
        self.start_s = 0.0  # what the last one took to be ready

    @contextlib.contextmanager
    def daemon(self, model: str | None = None, **flags: Any) -> Iterator[Client]:
        flags = {"spec": "off", **flags}
        began = time.perf_counter()
        daemon = Daemon(self.args.dsd, self.home, model or self.args.model, threads=self.args.threads, **flags)
        try:
            client = daemon.wait_ready().connect()
            self.start_s = time.perf_counter() - began
            client.sock.settimeout(None)
            client.call("generate", **job(words(0, 64), 8, cache=False))
            yield client
        finally:
            daemon.finish()


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def report(what: str, value: float, baseline: float, unit: str) -> None:
    print(f"{what:<58}{value:10.4g} against {baseline:8.4g} {unit:<6}{value / baseline:8.3g} x", flush=True)


def latency(bench: Bench) -> None:
    """The worst of three tries, each made at another moment of the background prefill."""
    with bench.daemon(cache_disk=0) as client:

        def interactive() -> float:
            return seconds(lambda: client.call("generate", **job(words(1, 24), 8, priority="interactive", cache=False)))

        def disturb(seed: int, after_s: float) -> tuple[float, float, float]:
            background = client.submit(**job(words(seed, 8000), priority="background"))
            wait_for_state(client, background, "prefill")
            time.sleep(after_s)
            listing = max(seconds(lambda: client.call("queue")) for _ in range(20))
            busy = interactive()
            time.sleep(after_s)
            client.notify("cancel", job=background)
            return busy, seconds(lambda: outcome(client, background)), listing

        idle = statistics.median(interactive() for _ in range(3))
        busy, cancel, listing = (max(times) for times in zip(*map(disturb, (2, 3, 4), (1.1, 3.3, 5.7)), strict=True))
        report("24 in, 8 out during an 8,000-token prefill, against idle", busy, idle, "s")
        report("cancelling that prefill, against the idle job", cancel, idle, "s")
        report("`queue` during it, against 100 ms", listing, 0.1, "s")


def repeat(bench: Bench) -> None:
    request = job(words(5, 4000), 1)
    with bench.daemon() as client:
        cold, warm = (seconds(lambda: client.call("generate", **request)) for _ in range(2))
    with bench.daemon() as client:
        restarted = seconds(lambda: client.call("generate", **request))
    report("first token of 4,000, cold against repeated", cold, warm, "s")
    report("the same, against repeated after a restart", cold, restarted, "s")


def scaling(bench: Bench) -> None:
    """On the smallest model, so that the scheduler and the cache are a visible part of a job."""
    with bench.daemon("micro", cache_disk=0, slots=1) as client:
        stem = words(6, 16)

        def prompt(i: int) -> list[int]:
            return [*stem, 3 + i % 480, 3 + i // 480, 5]

        def job_ms(n_checkpoints: int) -> float:
            for i in range(client.call("status")["cache"]["checkpoints"], n_checkpoints):
                client.call("cache.warm", tokens=prompt(i))
            hits = [job(prompt(i * 7919 % n_checkpoints + 1), 1) for i in range(1000)]
            return seconds(lambda: [client.call("generate", **request) for request in hits])

        def queued_job_ms(n_queued: int) -> float:
            blocker = client.submit(**ENDLESS, priority="interactive", cache=False)
            ids = [client.submit(**job(prompt(i + 1), 1), client=f"c{i % 50}") for i in range(n_queued)]
            client.notify("cancel", job=blocker)
            return 1000 * seconds(lambda: [outcome(client, job_id) for job_id in ids]) / n_queued

        few, many = job_ms(1000), job_ms(10000)
        report("a cached job among 10,000 checkpoints, against 1,000", many, few, "ms")
        few, many = (statistics.median(queued_job_ms(n) for _ in range(5)) for n in (100, 1000))
        report("a job among 1,000 queued, against 100", many, few, "ms")


def parser_of(usage: str | None) -> argparse.ArgumentParser:
    """With the flags that a Bench needs."""
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--dsd", default=ROOT / "build/dsd")
    parser.add_argument("--threads", type=int)
    return parser


def run_parts(parser: argparse.ArgumentParser, *parts: Callable[[Bench], None]) -> None:
    """Those that --only names, each in a home of its own."""
    by_name = {part.__name__: part for part in parts}
    parser.add_argument("--only", default=",".join(by_name))
    args = parser.parse_args()
    if unknown := set(args.only.split(",")) - set(by_name):
        parser.error(f"--only: no part {min(unknown)}; there are {', '.join(by_name)}")
    for name in args.only.split(","):
        with tempfile.TemporaryDirectory(prefix="dsd-") as path:
            by_name[name](Bench(args, Home(path)))


def main() -> None:
    run_parts(parser_of(__doc__), latency, repeat, scaling)


if __name__ == "__main__":
    main()
