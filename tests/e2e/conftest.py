"""Fixtures that drive the built programs. A sanitizer report or an unclean exit of a daemon fails the test."""

import contextlib
import tempfile
from pathlib import Path

import pytest
from fake_hub import Hub
from harness import ROOT, Daemon, Home


def pytest_addoption(parser):
    parser.addoption("--build", default=str(ROOT / "build"), help="the directory that holds dsd, dsctl and sim/dsd")
    parser.addoption("--seeds", type=int, default=2, help="how many seeds each property test tries")


def pytest_generate_tests(metafunc):
    if "any_seed" in metafunc.fixturenames:
        metafunc.parametrize("any_seed", range(1, metafunc.config.getoption("--seeds") + 1))


def pytest_configure(config):
    config.addinivalue_line("markers", "sim: runs the daemon on simulated GPUs")
    config.addinivalue_line("markers", "waits: spends seconds on a limit of time, with the processor idle")


def pytest_collection_modifyitems(items):
    """Tests that wait go first, while the other workers still have enough to do."""
    items.sort(key=lambda item: not item.get_closest_marker("waits"))


@pytest.fixture(scope="session")
def build(request):
    return Path(request.config.getoption("--build")).resolve()


@pytest.fixture(params=["cpu", pytest.param("sim", marks=pytest.mark.sim)])
def sim(request):
    """Runs a test twice, for `start(sim=sim)`: on the CPU and in the simulator."""
    return request.param == "sim"


@contextlib.contextmanager
def temporary_home():
    # pytest's own directories are too deep for a socket's 107 bytes.
    with tempfile.TemporaryDirectory(prefix="dsd-") as path:
        yield Home(path)


@contextlib.contextmanager
def starter(build, home):
    def start(model="micro", *, sim=False, ready=True, **flags):
        defaults = {"device": "cuda", "tp": 1} if sim else {"device": "cpu", "threads": 1}
        daemon = Daemon(build / ("sim/dsd" if sim else "dsd"), home, model, **{**defaults, **flags})
        daemons.callback(daemon.finish)
        return daemon.wait_ready() if ready else daemon

    with contextlib.ExitStack() as daemons:
        yield start


@pytest.fixture
def home():
    with temporary_home() as home:
        yield home


@pytest.fixture
def start(build, home):
    """start("qwen3", slots=2) is a ready Daemon on `home`'s default paths. Stop it before starting another there."""
    with starter(build, home) as start:
        yield start


@pytest.fixture(scope="module")
def daemon(build):
    """One daemon with the micro model, for all the tests of a module that need nothing special."""
    with temporary_home() as home, starter(build, home) as start:
        yield start()


@pytest.fixture
def client(daemon):
    with daemon.connect() as client:
        yield client


@pytest.fixture
def hub(build, home):
    with contextlib.closing(Hub(build / "dsctl", home)) as hub:
        yield hub
