"""The store's totals, for Prometheus."""

from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from witty_insight.insights.usage import added
from witty_insight.model.counts import Counts, Totals
from witty_insight.model.finding_kinds import KINDS

# Agents and models name themselves, so only the first pairs get series of their own.
NAMED_PAIRS = 50
_LONGEST_LABEL = 80
_LABELS = ["agent", "model"]
_COUNTERS = {
    "calls": "Model calls, failed ones too.",
    "failed_calls": "Calls that failed.",
    "prompt_tokens": "Prompt tokens, with cache reads and writes.",
    "completion_tokens": "Completion tokens, with reasoning.",
    "cached_tokens": "Prompt tokens read from a cache.",
    "cache_write_tokens": "Prompt tokens written to a cache.",
    "cost_usd": "The cost of the calls whose price is known.",
    "unpriced_calls": "Calls whose price is not known, or only in part.",
    "uncounted_calls": "Calls whose tokens are not known.",
}


class _StoreCollector(Collector):
    def __init__(self, totals: Totals) -> None:
        self._totals = totals

    def collect(self) -> Iterator[Metric]:
        totals = self._totals
        grouped: dict[tuple[str, str], list[Counts]] = defaultdict(list)
        for position, (agent, model, counts) in enumerate(totals.usage):
            named = (agent[:_LONGEST_LABEL], model[:_LONGEST_LABEL])
            grouped[named if position < NAMED_PAIRS else ("other", "other")].append(counts)
        usage = {labels: added(counts) for labels, counts in grouped.items()}
        for name, meaning in _COUNTERS.items():
            counter = CounterMetricFamily(f"witty_insight_{name}", meaning, labels=_LABELS)
            for labels, counts in usage.items():
                if (value := getattr(counts, name)) is not None:
                    counter.add_metric(labels, value)
            yield counter
        whole = SummaryMetricFamily(
            "witty_insight_call_duration_seconds", "How long calls took.", labels=_LABELS
        )
        first = SummaryMetricFamily(
            "witty_insight_first_token_seconds", "How long streams took to start.", labels=_LABELS
        )
        for labels, counts in usage.items():
            whole.add_metric(labels, counts.timed_calls, (counts.duration_ms or 0) / 1000)
            first.add_metric(labels, counts.streamed_calls, (counts.first_token_ms or 0) / 1000)
        findings = GaugeMetricFamily("witty_insight_findings", "Findings, by kind.", labels=["kind"])
        for kind in KINDS:
            findings.add_metric([kind], totals.findings.get(kind, 0))
        yield from (whole, first, findings)
        yield GaugeMetricFamily("witty_insight_sessions", "Sessions in the store.", totals.sessions)
        yield GaugeMetricFamily(
            "witty_insight_incomplete_sessions", "Sessions that lack something.", totals.incomplete_sessions
        )
        if totals.misses is not None:
            meaning = "Times that traffic was lost or could not be read."
            yield CounterMetricFamily("witty_insight_capture_misses", meaning, totals.misses)


def exposition(totals: Totals) -> bytes:
    registry = CollectorRegistry()
    registry.register(_StoreCollector(totals))
    return generate_latest(registry)
