from pathlib import Path

import pytest


@pytest.fixture
def home(monkeypatch):
    """The test's own. Its store is elsewhere."""
    monkeypatch.setenv("WITTY_INSIGHT_DB", str(Path.home() / "store.db"))
    (home := Path.home() / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_DATA_HOME")
    return home
