"""Sends a daemon many jobs from unruly clients, in rounds. The first rounds end in SIGKILL; one daemon serves the rest,
and is measured after each. In every third round the disk is full."""

import argparse
import os
import re
import resource
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import workload
from clients import Tally, User
from harness import Daemon, Home, wait_until
from workload import Case

N_CLIENTS = 32
N_ROUNDS, N_KILLS = 20, 6
JOBS_PER_CASE = 50
DISK_BYTES = 8 << 20
WARM_ROUNDS = 5  # after the last kill, in which the caches and the allocator reach their size
MEMORY_SLACK_KIB = 4096
# Too little of everything, so that jobs are paused and checkpoints are evicted, written and read back.
CRAMPED = {"slots": 8, "history": 2048, "cache_memory": "1MiB", "cache_disk": DISK_BYTES, "max_backlog": "32KiB"}
MUST_HAPPEN = (
    "whole cancelled superseded deadline disconnected stalls garbage constrained cached_tokens accepted_tokens"
)


class Footprint(NamedTuple):
    memory_kib: int
    descriptors: int
    threads: int


def footprint(pid: int) -> Footprint:
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    return Footprint(int(status["RssAnon"]), len(os.listdir(f"/proc/{pid}/fd")), int(status["Threads"]))


class Soak:
    def __init__(self, program: Path, home: Home, n_jobs: int) -> None:
        self.program, self.home, self.n_jobs = program, home, n_jobs
        self.model = workload.write_model(home.path / "model.gguf")
        self.tally = Tally()
        self.daemon: Daemon = None

    def start(self, **flags: object) -> None:
        self.daemon = Daemon(self.program, self.home, self.model, device="cpu", threads=1, context=1024, **flags)
        self.daemon.wait_ready()
        self.accepted_earlier = self.tally.counts["accepted"]

    def run_alone(self) -> list[Case]:
        self.start(spec="off", cache_disk=0)
        client = self.daemon.connect()
        requests = workload.requests(max(self.n_jobs // JOBS_PER_CASE, 64))
        cases = [Case(request, client.call("generate", **request, cache=False)) for request in requests]
        self.daemon.stop()
        return cases

    def fill_disk(self, is_full: bool) -> None:
        most = 4096 if is_full else resource.RLIM_INFINITY
        resource.prlimit(self.daemon.process.pid, resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))

    def play(self, users: list[User], goal: int, kills: bool) -> None:
        """Until `goal` jobs have been accepted. The client that first sees that does the killing, amid the others."""
        killed, failed = threading.Event(), threading.Event()

        def go_on() -> bool:
            is_over = self.tally.counts["accepted"] >= goal
            if is_over and kills:
                killed.set()
                self.daemon.process.kill()
            return not is_over and not failed.is_set()

        def work(user: User) -> None:
            try:
                user.work(self.daemon, go_on)
            except Exception as error:
                if not (killed.is_set() and isinstance(error, EOFError | ConnectionError)):
                    failed.set()
                    raise

        with ThreadPoolExecutor(len(users)) as pool:
            list(pool.map(work, users))

    def settle(self) -> Footprint:
        """With all the clients gone, the daemon has ended each job that it accepted, and holds nothing for any."""
        with self.daemon.connect() as client:

            def idle_status() -> workload.Json | None:
                status = client.call("status")
                return None if any(status["jobs"].values()) or status["connections"] > 1 else status

            status = wait_until(idle_status)
            assert status["totals"]["jobs"] == self.tally.counts["accepted"] - self.accepted_earlier, status
            assert status["pages"]["jobs"] == 0 and status["cache"]["disk_bytes"] <= DISK_BYTES, status
            return footprint(self.daemon.process.pid)

    def run(self) -> list[Footprint]:
        cases = self.run_alone()
        users = [User(number, cases, self.tally) for number in range(N_CLIENTS)]
        footprints = []
        for n in range(1, N_ROUNDS + 1):
            if self.daemon.exit_checked:
                self.start(spec="ngram", **CRAMPED)
            self.fill_disk(n % 3 == 0)
            self.play(users, self.n_jobs * n // N_ROUNDS, kills=n <= N_KILLS)
            if n <= N_KILLS:
                self.daemon.kill()
            else:
                footprints.append(self.settle())
            print(
                f"round {n}: {self.tally.counts['accepted']} jobs,",
                footprints[-1] if footprints else "killed",
                flush=True,
            )
        self.daemon.stop()
        return footprints


def check_flat(footprints: list[Footprint]) -> None:
    """The disk's thread may have a file open at any time."""
    warm, last = footprints[WARM_ROUNDS - 1], footprints[-1]
    assert last.memory_kib <= warm.memory_kib + MEMORY_SLACK_KIB, "memory grows"
    assert last.descriptors <= footprints[0].descriptors + 1, "descriptors leak"
    assert last.threads <= footprints[0].threads, "threads leak"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("dsd", type=Path)
    args = parser.parse_args()
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="dsd-") as path:
        soak = Soak(args.dsd, Home(path), args.jobs)
        try:
            footprints = soak.run()
        finally:
            if soak.daemon and not soak.daemon.exit_checked:
                print("dsd's last words:", *soak.daemon.stderr.splitlines()[-10:], sep="\n")
                soak.daemon.kill()
    counts = soak.tally.counts
    print(f"soak: {time.monotonic() - began:.0f} s;", ", ".join(f"{name} {n}" for name, n in sorted(counts.items())))
    check_flat(footprints)
    assert all(counts[name] for name in MUST_HAPPEN.split()), f"too few jobs for each of: {MUST_HAPPEN}"


if __name__ == "__main__":
    main()
