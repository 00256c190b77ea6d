from prometheus_client.parser import text_string_to_metric_families

from tests.support.dialogue import START_NS, Agent, Wire
from witty_insight.model.exchange import Miss
from witty_insight.pipeline.ingest import Ingest
from witty_insight.query import open_store
from witty_insight.server.metrics import NAMED_PAIRS, exposition


def test_labels_are_bounded_and_stay_text_and_loss_is_counted(tmp_path):
    wire = Wire()
    for number in range(NAMED_PAIRS + 20):
        agent = Agent(wire).user(f"Q{number}")
        agent.model = f'{number}"}} 1\nfake ' + "x" * 500
        agent.reply("A")
    wire.send(agent.request(), b"", losses=("Lost.",))
    with Ingest(tmp_path / "store.db") as ingest, open_store(tmp_path / "store.db") as store:
        ingest.add(wire.exchanges)
        ingest.add([Miss(at_ns=START_NS, note="Missed.")])
        families = {
            family.name: family.samples
            for family in text_string_to_metric_families(exposition(store.totals()).decode())
        }
    calls = families["witty_insight_calls"]
    assert (len(calls), sum(sample.value for sample in calls)) == (NAMED_PAIRS + 1, NAMED_PAIRS + 21)
    assert max(len(sample.labels["model"]) for sample in calls) == 80
    assert [
        families[f"witty_insight_{name}"][0].value for name in ("capture_misses", "incomplete_sessions")
    ] == [1, 1]
