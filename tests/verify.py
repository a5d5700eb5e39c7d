"""Checks dsd on this machine's cards and with a real model, and writes one report to paste into a bug."""

import argparse
import contextlib
import io
import itertools
import json
import os
import platform
import random
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent / "e2e"))
import test_conformance as gates  # noqa: E402
from harness import DATA, ROOT, Daemon, Home, RpcError  # noqa: E402

MAX_TP = 8
CARD_PROMPT, CARD_DECODE = 8192, 128  # tokens that are timed on cards
GATES = {
    "f32": gates.test_f32_arithmetic_gives_the_golden_logits_and_greedy_tokens,
    "default": gates.test_default_arithmetic_stays_within_its_gates,
}
FILLER = "The {} stood by the {} all day, and nothing else happened. "
THINGS = ["miller", "horse", "river", "old gate", "teacher", "cart", "tower", "fox"]


class Skipped(Exception):
    pass


def output(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout)
    return done.stdout


class Machine:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.dsd, self.bench = args, args.build / "dsd", args.build / "dsd-bench"
        self.cards, self.why_no_more = self.count(lambda n: ("--gpus", n - 1))
        self.like_cards, self.why_no_more_alike = self.count(lambda n: ("--tp", n))

    def plan(self, model: object, *flags: object) -> str:
        return output(self.dsd, "--plan", "--config", os.devnull, "--model", model, *flags)

    def count(self, flags_for: Callable[[int], tuple[object, ...]]) -> tuple[int, str]:
        """The most cards that dsd accepts in these flags, and its reason for refusing one more."""
        for n in range(1, MAX_TP + 1):
            try:
                self.plan(DATA / "llama.gguf", "--device", "cuda", *flags_for(n))
            except RuntimeError as refusal:
                return n - 1, str(refusal).split(".gguf: ")[-1].strip()
        return MAX_TP, ""

    def need(self, cards: int, alike: bool = False) -> None:
        if self.cards < cards:
            raise Skipped(self.why_no_more)
        if alike and self.like_cards < cards:
            raise Skipped(self.why_no_more_alike)

    @contextlib.contextmanager
    def starter(self, **placement: Any) -> Iterator[Callable[..., Daemon]]:
        """Daemons run in a home of their own, and so leave the user's alone."""
        with tempfile.TemporaryDirectory(prefix="dsd-") as path, contextlib.ExitStack() as daemons:
            home = Home(path)

            def start(model: str, sim: bool = False, **flags: Any) -> Daemon:
                daemon = Daemon(self.dsd, home, model, cache_disk=0, **placement, **flags)
                daemons.callback(daemon.finish)
                return daemon

            yield start

    def describe(self) -> str:
        cards = "nvidia-smi is not installed\n"
        if shutil.which("nvidia-smi"):
            fields = "name,driver_version,memory.total,pcie.link.gen.max,pcie.link.width.current"
            cards = output("nvidia-smi", f"--query-gpu={fields}", "--format=csv")
        return f"{output(self.dsd, '--version')}{platform.platform()}, {os.cpu_count()} processors\n{cards}"

    def conformance(self, cards: int, **placement: Any) -> str:
        self.need(cards, alike="tp" in placement)
        figures, failed = io.StringIO(), False
        for case, (arithmetic, gate) in itertools.product(gates.CASES, GATES.items()):
            figures.write(f"{case}, {arithmetic}: ")
            try:
                with (
                    self.starter(device="cuda" if cards else "cpu", **placement) as start,
                    contextlib.redirect_stdout(figures),
                ):
                    gate(start, False, case)
            except AssertionError as failure:
                failed = True
                figures.write(f"  FAILED: {str(failure) or traceback.extract_tb(failure.__traceback__)[-1].line}\n")
        if failed:
            raise RuntimeError(figures.getvalue())
        return figures.getvalue()

    def links(self, link: str) -> str:
        """Unlike cards cannot share a layer, so they have no all-reduce to time."""
        self.need(2)
        mesh = ("--tp", self.like_cards) if self.like_cards > 1 else ("--layer-split", self.cards)
        work = ("--layers", 6, "--experts", 6, "--prompt", 0, "--decode", 0)
        try:
            return output(self.bench, "--device", "cuda", *mesh, "--link", link, *work)
        except RuntimeError as failure:
            if "needs NCCL" in str(failure):
                raise Skipped("NCCL is not installed") from failure
            raise

    def speed(self) -> str:
        """In the placement that dsd would choose, whose context is far longer than dsd-bench's."""
        plan = json.loads(self.plan(self.args.model, "--json").splitlines()[-1])
        flags = ["--device", plan["device"], "--tp", plan["tp"], "--layer-split", plan["layer_split"]]
        flags += ["--chunk", min(plan["chunk"], CARD_PROMPT)]
        if plan["device"] == "cuda":
            flags += ["--prompt", min(self.args.needle, CARD_PROMPT), "--decode", min(self.args.needle, CARD_DECODE)]
        return output(self.bench, "--model", self.args.model, *flags)

    def needle(self) -> str:
        """A number in the middle of a long text, which the model is to repeat at its end."""
        rng = random.Random(1)
        secret, lead = str(rng.randrange(10**5, 10**6)), "The secret number of the village is"
        with self.starter() as start:
            client = start(self.args.model).connect()
            client.sock.settimeout(None)
            hay = "".join(FILLER.format(*rng.sample(THINGS, 2)) for _ in range(self.args.needle // 8))
            tokens = client.call("tokenize", text=hay)["tokens"]
            length = min(self.args.needle, client.call("status")["context"])
            half = client.call("detokenize", tokens=tokens[: max(length - 96, 2) // 2])["text"]
            prompt = f"{half}\n\n{lead} {secret}. Remember it.\n\n{half}\n\n{lead}"
            result = client.call("generate", prompt=prompt, max_tokens=12, temperature=0)
        text = f"{result['usage']['prompt_tokens']} tokens in {result['timings']['prefill_ms'] / 1000:.1f} s"
        text += ", all that the context holds" * (length < self.args.needle)
        text += f"; wanted {secret}, got {result['text']!r}\n"
        if secret not in result["text"]:
            raise RuntimeError(text)
        return text

    def checks(self) -> Iterator[tuple[str, Callable[[], str]]]:
        yield "Machine", self.describe
        yield "Conformance on the CPU", partial(self.conformance, 0)
        for card in range(max(self.cards, 1)):
            yield f"Conformance on card {card}", partial(self.conformance, 1, gpus=card)
        yield "Conformance with --cpu-moe all", partial(self.conformance, 1, gpus=0, cpu_moe="all")
        yield "Conformance with --tp on all like cards", partial(self.conformance, 2, tp=self.like_cards)
        yield "Conformance with --layer-split on all cards", partial(self.conformance, 2, layer_split=self.cards)
        for link in ("auto", "host", "nccl"):
            yield f"Links with --link {link}", partial(self.links, link)
        yield "Plan", partial(self.plan, self.args.model)
        yield "Speed", self.speed
        yield "Needle", self.needle


def attempt(check: Callable[[], str]) -> tuple[str, str]:
    """A verdict, and what the check has to show."""
    try:
        return "ok", check()
    except Skipped as reason:
        return f"skipped: {reason}", ""
    except (RuntimeError, AssertionError, RpcError, OSError, EOFError) as failure:
        return "FAILED", str(failure) or repr(failure)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file, or any shard of one")
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build", help="holds dsd and dsd-bench, and gets the report"
    )
    parser.add_argument(
        "--needle", type=int, default=32768, help="tokens in the needle test, and the most that are timed"
    )
    args = parser.parse_args()
    if not Path(args.model).is_file():
        parser.error(f"{args.model!r} is no file: run make verify MODEL=FILE")

    path, failed = args.build / "verify.md", False
    with path.open("w", buffering=1) as report:
        report.write(f"# dsd verify: {Path(args.model).name}\n")
        for title, check in Machine(args).checks():
            began = time.monotonic()
            verdict, shown = attempt(check)
            failed |= verdict == "FAILED"
            print(f"{title}: {verdict} ({time.monotonic() - began:.0f} s)", flush=True)
            report.write(
                f"\n**{title}**: {verdict}\n"
                + "".join(f"\n    {line}" for line in shown.splitlines())
                + "\n" * bool(shown)
            )
    print(f"The report is {path}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
