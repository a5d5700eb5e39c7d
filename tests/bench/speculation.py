"""Times a real dsd with and without speculation, and checks that it says the same.

speculation.py MODEL [--threads 2] [--only rewrite,prose,rows] [--draft-model FILE]

`rewrite` and `prose` need a trained chat model. `rows` works on any.
"""

from __future__ import annotations

import statistics
import tempfile
from typing import Any

from serving import Bench, Client, Home, job, parser_of, report, run_parts, seconds, words

SOURCE = '''\
import csv
import sys
from collections import defaultdict

LOW_STOCK = 10


class Inventory:
    """Tracks the items in one warehouse."""

    def __init__(self, name):
        self.name = name
        self.counts = defaultdict(int)
        self.prices = {}

    def add(self, item, count, price):
        if count <= 0:
            raise ValueError("count must be positive")
        self.counts[item] += count
        self.prices[item] = price

    def remove(self, item, count):
        if self.counts[item] < count:
            raise KeyError(f"not enough {item} in {self.name}")
        self.counts[item] -= count

    def value(self):
        return sum(n * self.prices[item] for item, n in self.counts.items())

    def running_low(self):
        return sorted(item for item, n in self.counts.items() if n < LOW_STOCK)


def load(path):
    inventory = Inventory(path)
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            inventory.add(row["item"], int(row["count"]), float(row["price"]))
    return inventory


def summary(inventory):
    lines = [f"Warehouse: {inventory.name}"]
    lines.append(f"Total value: {inventory.value():.2f}")
    for item in inventory.running_low():
        lines.append(f"Reorder {item}: {inventory.counts[item]} left")
    return "\\n".join(lines)


def main(paths):
    if not paths:
        print("usage: inventory.py FILE...", file=sys.stderr)
        return 2
    for path in paths:
        print(summary(load(path)))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
'''
REWRITE = f"```python\n{SOURCE}```\nRewrite this file with LOW_STOCK set to 25. Change nothing else."
TOPICS = ["a lighthouse keeper", "how rivers shape a landscape", "the history of bread"]


def chat(*turns: str, **options: Any) -> dict[str, Any]:
    """A second turn is the start of the answer."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": turns[0]}]
    messages += [{"role": "assistant", "content": start, "prefix": True} for start in turns[1:]]
    return {"messages": messages, "thinking": False, "logprobs": True, **options}


def decode_rate(results: list[dict[str, Any]]) -> float:
    n_tokens = sum(len(result["tokens"]) - 1 for result in results)
    return float(1000 * n_tokens / sum(result["timings"]["decode_ms"] for result in results))


def compare(bench: Bench, what: str, requests: list[dict[str, Any]]) -> None:
    """The two daemons take turns, so that a change in the machine's speed meets both."""
    with (
        tempfile.TemporaryDirectory(prefix="dsd-") as other,
        bench.daemon(spec="auto", draft_model=bench.args.draft_model, cache_disk=0) as fast,
        Bench(bench.args, Home(other)).daemon(cache_disk=0) as plain,
    ):
        runs = [
            [[client.call("generate", **request) for client in (fast, plain)] for request in requests]
            for _ in range(bench.args.runs)
        ]
    assert all((a["tokens"], a["logprobs"]) == (b["tokens"], b["logprobs"]) for run in runs for a, b in run)
    rates = [(decode_rate([a for a, _ in run]), decode_rate([b for _, b in run])) for run in runs]
    report(f"{what}, against --spec off", *sorted(rates, key=lambda pair: pair[0] / pair[1])[len(rates) // 2], "tok/s")
    output, drafted, accepted = (
        sum(result["usage"][f"{kind}_tokens"] for result, _ in runs[-1]) for kind in ("output", "drafted", "accepted")
    )
    print(f"  the same {output} tokens; {drafted} were drafted and {accepted} accepted")


def rewrite(bench: Bench) -> None:
    """The answer is begun for it as far as the change, since a small model does not follow instructions."""
    start = "```python\n" + SOURCE[: SOURCE.index("10\n")] + "25"
    compare(bench, "rewriting a 60-line file", [chat(REWRITE, start, temperature=0, max_tokens=700, stop=["```"])])


def prose(bench: Bench) -> None:
    prompts = [f"Write a long essay about {topic}." for topic in TOPICS]
    compare(bench, "free prose", [chat(prompt, temperature=1, seed=1, max_tokens=150) for prompt in prompts])


def step_seconds(client: Client, prefix: list[int], n_rows: int, seed: int) -> float:
    """A score that resumes from a checkpoint is one step, with logits for every row: the step that verifies."""
    request = {"tokens": prefix + words(seed, n_rows + 1), "from": len(prefix)}
    return seconds(lambda: client.call("score", **request))


def rows(bench: Bench) -> None:
    prefix = words(1, 64)
    with bench.daemon(cache_disk=0) as client:
        client.call("generate", **job([*prefix, 3], 1))
        pairs = [(step_seconds(client, prefix, 6, i), step_seconds(client, prefix, 1, -i)) for i in range(1, 16)]
    six, one = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    report("a step of six rows, against one", six, one, "ms")


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--draft-model")
    parser.add_argument("--runs", type=int, default=5)
    run_parts(parser, rewrite, prose, rows)


if __name__ == "__main__":
    main()
