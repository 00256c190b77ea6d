"""Importing, storing and exporting one long session."""

import json
import sys
import time
from dataclasses import dataclass

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from bench.capture import new_store
from bench.pairs import Cost, check, compared, interleave, measure, row, timed, verdict
from bench.sessions import PROMPT_TOKENS, long_run
from tests.support.dialogue import har
from tests.support.network import in_private_network
from tests.support.phoenix import phoenix, totals_shown
from tests.support.product import WITTY_INSIGHT, bare_environment, results
from witty_insight.pipeline.ingest import Ingest

PARSE = """import json, sys
for entry in json.load(open(sys.argv[1]))["log"]["entries"]: json.loads(entry["request"]["postData"]["text"])"""


@dataclass(frozen=True)
class Stored(Cost):
    committing: float = 0
    """The wall time until the last call was safe in the store."""


def export(db, calls):
    cost = measure([*WITTY_INSIGHT, "export", "session", "last", "--db", db], bare_environment(db.parent))
    document = json.loads(cost.stdout)
    totals = document["final_metrics"]
    check(
        (totals["total_prompt_tokens"], len(results(document))) == (calls * PROMPT_TOKENS, calls - 1), "calls"
    )
    check(totals["total_cost_usd"], "the cost")
    return cost


def store(db, exchanges):
    """Commits each call as a recorder does, and derives them."""
    with Ingest(db) as ingest:
        committing = timed(lambda: [ingest.add([exchange]) for exchange in exchanges])
        deriving = timed(ingest.derive)
    return Stored(committing.wall + deriving.wall, committing.cpu + deriving.cpu, committing=committing.wall)


def session(folder, count, scaled):
    exchanges, environment, stores = list(long_run(calls := scaled(200))), bare_environment(folder), []
    (traffic := folder / "a.har").write_text(json.dumps(har(exchanges)))
    sent = sum(len(exchange.request_body) for exchange in exchanges)

    def parsing():
        return measure([sys.executable, "-c", PARSE, traffic], environment)

    def importing():
        stores.append(new_store(folder))
        cost = measure([*WITTY_INSIGHT, "import", traffic, "--db", stores[-1]], environment)
        export(stores[-1], calls)
        return cost

    title = f"`import` of {calls} calls with {sent / 1e6:.0f} MB of requests, against parsing them: CPU"
    compared(title, interleave(parsing, importing, count), "cpu", most=1.5)
    pairs = interleave(parsing, lambda: export(stores[0], calls), count)
    compared("`export` of them, against the same: CPU", pairs, "cpu", most=0.5)
    check(
        json.loads(
            measure([*WITTY_INSIGHT, "search", "review", "--json", "--db", stores[0]], environment).stdout
        ),
        "words",
    )
    size = sum(path.stat().st_size for path in stores[0].parent.glob("store.db*"))
    row(
        "Their size with the search index",
        f"{sent / 1e6:.0f} MB",
        f"{size / 1e6:.2f} MB",
        f"{size / sent:.3f}",
        verdict(size / sent, most=0.02),
    )


def _spans(exchanges, project):
    """As OpenInference's instrumentation gives them, less its copy of each message as attributes."""
    provider, made = (
        TracerProvider(resource=Resource({"openinference.project.name": project})),
        InMemorySpanExporter(),
    )
    provider.add_span_processor(SimpleSpanProcessor(made))
    for exchange in exchanges:
        attributes = {
            "openinference.span.kind": "LLM",
            "input.value": exchange.request_body.decode(),
            "output.value": exchange.response_body.decode(),
            "llm.token_count.prompt": PROMPT_TOKENS,
        }
        provider.get_tracer("bench").start_span("chat", attributes=attributes).end()
    return made.get_finished_spans()


def against_phoenix(folder, count, scaled):
    exchanges = list(long_run(calls := scaled(200)))

    def ours():
        cost = store(db := new_store(folder), exchanges)
        shown = measure([*WITTY_INSIGHT, "list", "--json", "--db", db], bare_environment(folder), alone=False)
        check(json.loads(shown.stdout)[0]["prompt_tokens"] == calls * PROMPT_TOKENS, "calls")
        return cost

    def perform():
        with phoenix(folder) as url:
            exporter = OTLPSpanExporter(f"{url}/v1/traces", timeout=600)

            def theirs():
                spans, start = _spans(exchanges, project := str(time.time_ns())), time.perf_counter()
                for at in range(0, calls, 10):
                    check(
                        exporter.export(spans[at : at + 10]) == SpanExportResult.SUCCESS,
                        "Phoenix refused spans",
                    )
                while totals_shown(url).get(project, (0,))[0] != calls * PROMPT_TOKENS:
                    time.sleep(0.1)
                return Cost(time.perf_counter() - start, 0)

            return interleave(ours, theirs, count)

    pairs = in_private_network(perform)
    compared(
        "Phoenix storing those calls, against ours until they can be read: wall", pairs, "wall", least=12
    )
    committed = [(Cost(own.committing, 0), theirs) for own, theirs in pairs]
    compared("The same, against ours until they are committed: wall", committed, "wall")


def growth(folder, count, scaled):
    sizes = scaled(200), 10 * scaled(200)
    runs = {calls: list(long_run(calls, 345)) for calls in sizes}
    stores = {calls: new_store(folder) for calls in sizes}
    for calls, db in stores.items():
        store(db, runs[calls])
    pairs = interleave(*(lambda calls=calls: export(stores[calls], calls) for calls in sizes), count)
    compared(f"`export` of {sizes[1]:,} calls, against {sizes[0]:,}: wall", pairs, "wall", most=12)
    pairs = interleave(*(lambda calls=calls: store(new_store(folder), runs[calls]) for calls in sizes), count)
    resent = sum(len(one.request_body) for one in runs[sizes[1]]) / sum(
        len(one.request_body) for one in runs[sizes[0]]
    )
    compared(
        f"Storing them: 10 times the new bytes, and {resent:.0f} times the bytes sent: CPU",
        pairs,
        "cpu",
        most=12,
    )
