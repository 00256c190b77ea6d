import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.support import parts
from tests.support.opensearch import two_nodes
from witty_insight.locations import HISTORY_VARIABLES

QUICK_SEEDS = 3

# A shell's background job ignores these, and every command that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws on the constants of whichever modules have been imported, so a test's examples would depend
# on the tests that ran before it. No setting turns that off.
assert providers._get_local_constants
providers._get_local_constants = lambda: providers._local_constants


def pytest_addoption(parser):
    parser.addoption(
        "--python-only", action="store_true", help="leave out each test that needs more than Python"
    )
    parser.addoption(
        "--already-run", type=Path, metavar="FILE", help="leave out the tests in FILE, and add those that run"
    )


def pytest_configure(config):
    parts.python_only = config.getoption("--python-only")


def pytest_itemcollected(item):
    """A test that is repeated for many seeds runs only the first few in the quick tier."""
    seed = item.callspec.params.get("seed") if hasattr(item, "callspec") else None
    if isinstance(seed, int) and seed >= QUICK_SEEDS:
        item.add_marker("slow")


def pytest_collection_modifyitems(config, items):
    if file := config.getoption("--already-run"):
        done = set(file.read_text().splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in done])
        items[:] = [item for item in items if item.nodeid not in done]


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report):
    """Keeps the tests of the other tier out of the list of skips."""
    if report.skipped and parts.LEFT_OUT in str(report.longrepr):
        return "left for the whole run", "-", "LEFT OUT"
    return None


def pytest_terminal_summary(terminalreporter, config):
    if file := config.getoption("--already-run"):
        reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
        with file.open("a") as names:
            names.writelines(f"{report.nodeid}\n" for report in reports)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with two_nodes(tmp_path_factory.mktemp("opensearch")) as started:
        yield started


@pytest.fixture(autouse=True, scope="session")
def no_user_settings(tmp_path_factory):
    """No test reads or writes the store, profiles, token or transcripts of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WITTY_INSIGHT_", "SUDO_UID"))]:
            if name != "WITTY_INSIGHT_CORPUS":
                patch.delenv(name)
        use_folders(tmp_path_factory.mktemp("xdg"), patch)
        yield


@pytest.fixture(autouse=True)
def own_settings(tmp_path_factory, monkeypatch):
    use_folders(tmp_path_factory.mktemp("xdg"), monkeypatch)


@pytest.fixture(autouse=True)
def own_signals():
    """A command that runs in this process may block signals, and later tests' programs would inherit that."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    yield
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def use_folders(home, monkeypatch):
    for name in HISTORY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
