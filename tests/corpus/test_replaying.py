"""Each recording of a real agent answers its own requests, and they pass `--strict`."""

from msgspec.structs import replace

from tests.support.corpus import corpus
from witty_insight.interchange.importing import Importer
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store
from witty_insight.replay.plan import make_plan
from witty_insight.replay.player import Player
from witty_insight.replay.recordings import Original


def replays_itself(store, session):
    trajectory, calls = store.answered_calls(session)
    player = Player(make_plan(Original(trajectory, calls)))
    requests = (replace(store.exchange(call.id), status=None, response_body=b"") for call, _ in calls)
    is_same = [player.answer(one).body for one in requests] == [body for _, body in calls]
    return is_same and not player.report().has_failed(is_strict=True)


def test_every_session_replays_itself(tmp_path):
    failed = []
    # docs/replay.md names these two as limits.
    files = (
        one for one in corpus("traffic/*/*.har") if "realtime" not in one.name and "steer" not in one.name
    )
    for number, file in enumerate(files):
        with Ingest(path := tmp_path / f"{number}.db") as ingest:
            Importer(ingest).add(file)
        with open_store(path) as store:
            failed += [file.name for session in store.sessions() if not replays_itself(store, session.id)]
    assert failed == []
