import time
from pathlib import Path

from tests.support.commands import witty
from tests.support.dialogue import Wire
from tests.support.network import in_private_network
from tests.support.phoenix import PYTHON, phoenix, totals_shown
from tests.support.product import WITTY_INSIGHT, bare_environment, succeed
from tests.support.stories import recorded_run
from witty_insight.pipeline.ingest import Ingest


def test_phoenix_shows_our_totals_from_atif_and_from_spans(tmp_path):
    # Phoenix refuses a span id that it has, so each way in gets a run of its own.
    ways = {"1.6": "a", "1.7": "b", "otlp": "c"}
    for way, name in ways.items():
        with Ingest(tmp_path / f"{way}.db") as ingest:
            ingest.add(recorded_run(Wire(name)).exchanges)
    expected = dict.fromkeys(ways, (16_200, 70))

    def perform():
        with phoenix(tmp_path) as url:
            for version in ("1.6", "1.7"):
                file, db = tmp_path / f"{version}.json", tmp_path / f"{version}.db"
                witty("export", "session", "last", "--atif-version", version, "-o", file, "--db", db)
                upload = [PYTHON, Path(__file__).with_name("upload.py"), url, version, file]
                succeed(upload, env=bare_environment(tmp_path))
            environment = bare_environment(
                tmp_path,
                OTEL_EXPORTER_OTLP_ENDPOINT=url,
                OTEL_RESOURCE_ATTRIBUTES="openinference.project.name=otlp",
            )
            succeed([*WITTY_INSIGHT, "otlp", "--content", "--db", tmp_path / "otlp.db"], env=environment)
            deadline = time.monotonic() + 30
            while (
                not expected.items() <= (shown := totals_shown(url)).items() and time.monotonic() < deadline
            ):
                time.sleep(0.5)
            return {way: shown.get(way) for way in ways}

    assert in_private_network(perform) == expected
