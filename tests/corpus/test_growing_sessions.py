"""Real agents' calls, stored one by one as they ended, give the same answers as all of them at once."""

import pytest

from tests.support.commands import witty
from tests.support.corpus import corpus
from tests.support.growing import assert_growing_equals_whole
from witty_insight.query import open_store


@pytest.mark.parametrize("folder", ["agents", "more-agents", "reported"])
def test_each_recording(folder, tmp_path, subtests):
    for har in corpus(f"traffic/{folder}/*.har"):
        witty("import", har, "--db", db := tmp_path / f"{har.stem}.db")
        with open_store(db) as store, store.recordings("session", None) as recordings:
            exchanges = [exchange for recording in recordings for exchange in recording.exchanges]
        exchanges.sort(key=lambda exchange: exchange.ended_ns or exchange.started_ns)
        with subtests.test(har.name):
            assert_growing_equals_whole(exchanges, db.with_suffix(".grown"))
