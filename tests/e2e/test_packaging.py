"""`make run` and the dependency script. Stand-ins for the package tools see to it that nothing is installed."""

import json
import subprocess

import pytest
from checkpoint import Gguf, checkpoint_of
from harness import ROOT, TIMEOUT, model_file

DEFAULT = "Qwen/Qwen3-0.6B-GGUF"
DEFAULT_COMMIT = "23749fefcc72300e3a2ad315e1317431b06b590a"
LAST_RESORT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = {
    "dpkg-query": 'shift 3; for name; do case " $ABSENT " in *" $name "*) ;; *) echo installed ;; esac; done',
    "apt-cache": 'case " $UNKNOWN " in *" $2 "*) ;; *) echo "  Candidate: 1.0" ;; esac',
    "apt-get": 'shift 5; echo "apt-get $*" >>"$LOG"',
    "id": 'echo "$USER_ID"',
    "sudo": '[ "$SUDO" ] || exit 1; [ "$1" = -n ] || { echo sudo >>"$LOG"; "$@"; }',
    "make": 'echo compile >>"$LOG"',
    "dsctl": 'for last; do :; done; printf "%s %s\\n" "$1" "$last" >>"$LOG"; [ "$1" != run ] || exit "$STATUS"',
}


def execute(command, env):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "errors": "replace", "timeout": TIMEOUT}
    return subprocess.run(command, env=env, cwd=ROOT, **options)


@pytest.fixture
def make(home):
    """Runs the real Makefile among the stand-ins. The result's `log` has what they were asked to do."""
    tools, log = home.path / "tools", home.path / "log"
    tools.mkdir()
    for name, script in TOOLS.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)

    def make(*words, **variables):
        log.write_text("")
        env = {"PATH": f"{tools}:/usr/bin:/bin", "LOG": str(log), "USER_ID": "1000", "STATUS": "0", **variables}
        result = execute(["/usr/bin/make", f"MAKE={tools}/make", f"BUILD={tools}", "NVCC=", *words], env)
        result.log = log.read_text().splitlines()
        return result

    return make


def test_nothing_missing_needs_no_root(make):
    result = make("deps")
    assert (result.returncode, result.log) == (0, [])


@pytest.mark.parametrize("unknown, chosen", [("", "libmsgpack-c-dev"), ("libmsgpack-c-dev", "libmsgpack-dev")])
def test_only_what_is_missing_is_installed_under_this_releases_name(make, unknown, chosen):
    result = make("deps", ABSENT="libmsgpack-c-dev libmsgpack-dev g++ clang", UNKNOWN=unknown, SUDO="yes")
    assert result.log[:3] == ["sudo", "apt-get update", "sudo"]
    assert [word for word in result.log[3].split() if word[0] != "-"] == ["apt-get", "install", chosen, "g++"]


def test_without_root_the_message_has_the_command(make):
    result = make("run", ABSENT="libev-dev")
    assert result.returncode != 0 and "apt-get install libev-dev" in result.stderr and not result.log


@pytest.mark.parametrize("goal", ["run", "test"])
def test_packages_come_before_the_compiler(make, goal):
    log = make("-j8", goal, "MODEL=Makefile", ABSENT="libev-dev", USER_ID="0").log
    assert log[1].startswith("apt-get install") and log[2] == "compile"


def test_the_prompt_stays_text(make, home):
    prompt = f"""--json it's "$HOME" $$ $(shell touch {home.path}/ran) `touch {home.path}/ran` \\n # 100% é $(;"""
    assert make("run", "MODEL=Makefile", f"PROMPT={prompt}").log[-2:] == ["start Makefile", f"run {prompt}"]
    assert not (home.path / "ran").exists()


@pytest.mark.parametrize("status, succeeds", [("5", True), ("1", False)])
def test_a_cut_off_answer_is_no_failure(make, status, succeeds):
    assert (make("run", "MODEL=Makefile", STATUS=status).returncode == 0) == succeeds


# ---- With the real programs


class Runner:
    def __init__(self, build, env):
        self.build, self.env = build, env

    def __call__(self, model=""):
        return execute(["sh", "packaging/run.sh", self.build, model, "Hello"], self.env)

    def dsctl(self, *words):
        return execute([self.build / "dsctl", *words], self.env)

    def served(self):
        return json.loads(self.dsctl("status", "--json").stdout)["model"]


@pytest.fixture
def run(build, hub, home):
    home.config.parent.mkdir(parents=True)
    home.config.write_text("device = cpu\nthreads = 1\ncontext = 128\ntemperature = 0\n")
    runner = Runner(build, hub.env | {"DSD_SOCKET": str(home.socket)})
    yield runner
    runner.dsctl("stop")


def test_the_best_model_to_be_had_answers_and_is_named(run, hub):
    result = run()
    assert result.returncode == 0 and result.stdout.strip(), result.stderr
    assert "HTTP 404" in result.stderr and "RANDOM WEIGHTS" in result.stderr and "micro" in run.served()

    checkpoint = checkpoint_of(Gguf(model_file("qwen2")))
    checkpoint.settings["chat_template"] = "<|im_start|>"
    hub.publish(LAST_RESORT, checkpoint.files())
    assert f"model: {LAST_RESORT}, in place of {DEFAULT}" in run().stderr
    assert "SmolLM2" in run.served()

    hub.publish(DEFAULT, {"Qwen3-0.6B-Q8_0.gguf": model_file("qwen3").read_bytes()}, commit=DEFAULT_COMMIT)
    assert f"model: {DEFAULT}:Q8_0\n" in run().stderr
    assert "qwen3" in run.served()

    hub.requests.clear()
    assert f"model: {DEFAULT}:Q8_0\n" in run().stderr
    assert not hub.requests


def test_an_unreachable_hub_is_tried_for_one_model_only(run, hub):
    hub.close()
    result = run()
    assert result.returncode == 0 and result.stderr.count("cannot reach") == 1 and "RANDOM WEIGHTS" in result.stderr


@pytest.mark.parametrize("model", ["org/absent", "models/absent.gguf"])
def test_a_model_that_was_asked_for_has_no_stand_in(run, model):
    result = run(model)
    assert result.returncode != 0 and model in result.stderr and not result.stdout
    assert run.dsctl("status").returncode == 3
