"""The manual's Emacs Lisp, as it stands on the page."""

import subprocess

import pytest
from examples import GREEDY, QUESTION, answer, environment, example
from harness import TIMEOUT

ASK = """(let* ((process (dsd-ask (getenv "QUESTION"))) (ended (not (process-live-p process))))
           (set-process-sentinel process (lambda (&rest _) (setq ended t)))
           (while (not ended) (accept-process-output nil 0.01))
           (while (accept-process-output nil 0))
           (with-current-buffer (process-buffer process) (write-region nil nil "answer"))
           (with-current-buffer (messages-buffer) (write-region nil nil "messages")))"""
LATE = "(advice-add 'process-send-string :before (lambda (p _) (while (process-live-p p) (sleep-for 0.01))))"


def ask(build, home, setup="nil"):
    (home.path / "dsd.el").write_text(example("examples.md", "elisp"))
    env = {**environment(build, home), "QUESTION": QUESTION, "LC_ALL": "C.UTF-8"}
    # Only in batch mode would Emacs die of SIGPIPE.
    command = ["env", "--ignore-signal=PIPE", "emacs", "-Q", "--batch", "-l", "./dsd.el"]
    command += ["--eval", setup, "--eval", ASK]
    subprocess.run(command, env=env, cwd=home.path, stdin=subprocess.DEVNULL, timeout=TIMEOUT, check=True)
    return [(home.path / name).read_bytes().decode() for name in ("answer", "messages")]


def test_the_answer_reaches_a_buffer(build, home, start):
    daemon = start(**GREEDY)
    assert ask(build, home)[0] == answer(daemon)


def test_a_refusal_reaches_the_buffer(build, home, start):
    start(**GREEDY, context=8)
    assert "too long" in ask(build, home)[0]


@pytest.mark.parametrize("setup", ["nil", LATE], ids=["at once", "after dsctl has ended"])
def test_without_a_daemon_the_messages_say_so(build, home, setup):
    text, messages = ask(build, home, setup)
    assert not text and "no daemon is listening" in messages
