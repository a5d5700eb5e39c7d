"""The programs in the manual, and what they must print."""

import os
import re

from harness import ROOT

QUESTION = 'Why "é"?\nTell me.'
# With these defaults an example's answer is the same each time.
GREEDY = {"model": "qwen3", "temperature": 0}


def example(page, language):
    (code,) = re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    return code


def environment(build, home):
    return {**home.client_env, "PATH": f"{build}:{os.environ['PATH']}", "LD_LIBRARY_PATH": str(build / "lib")}


def answer(daemon):
    messages = [{"role": "user", "content": QUESTION}]
    text = daemon.connect().call("generate", messages=messages, max_tokens=50, thinking=False)["text"]
    assert text
    return text
