"""Counts a run's calls and their cost as they end, without the store, which may be locked or gone."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from witty_insight import dialects
from witty_insight.model.call import Call
from witty_insight.model.exchange import Exchange
from witty_insight.model.json_text import dumps
from witty_insight.pipeline.ingest import is_call
from witty_insight.pricing.cost import priced
from witty_insight.pricing.prices import Prices
from witty_insight.store.facts import CACHE_BYTES
from witty_insight.store.split import Splitter
from witty_insight.trajectory.steps import metrics_of, plain_path, server_of

_BYTES_PER_TOKEN = 4


class Meter:
    def __init__(self, prices: Prices | None) -> None:
        """Without prices, it counts only calls."""
        self._prices, self._splitter = prices, Splitter()
        # A gateway passes on calls that we may have seen already, so its calls are counted apart.
        self._calls, self._usd = [0, 0], [0.0, 0.0]
        self._fetched: set[str] = set()
        self.estimated_calls = 0
        """Those that gave no token counts, and whose cost was guessed from their size."""
        self.unpriced_model = ""
        """The first model that has no known price."""
        self.callers: set[int | None] = set()
        """Their pids. None stands for a process that is not known."""
        self.last_call_ns = 0
        """When the latest call began."""

    @property
    def calls(self) -> int:
        return max(self._calls)

    @property
    def usd(self) -> float:
        return round(max(self._usd), 10)

    def add(self, exchanges: Iterable[Exchange]) -> None:
        for exchange in exchanges:
            if self._splitter.size > CACHE_BYTES:
                self._splitter = Splitter()
            request = self._splitter.split(exchange.request_body)
            if is_call(exchange, request):
                self._count(dialects.read_call("", exchange, request, exchange.response_body))

    def _count(self, call: Call) -> None:
        exchange, request, reply = call.exchange, call.request, call.reply
        self.callers.add(exchange.process.pid if exchange.process else None)
        if not request.generates or request.piece == "input":
            return
        if request.piece == "reply":
            # A reply that was made in the background can be fetched any number of times.
            if reply.usage.prompt_tokens is None or reply.id in self._fetched:
                return
            self._fetched.add(reply.id)
        else:
            self._calls[exchange.relays] += 1
            self.last_call_ns = max(self.last_call_ns, exchange.started_ns)
        if self._prices and (reply.message.parts or reply.usage.prompt_tokens is not None):
            self._usd[exchange.relays] += self._cost(call, self._prices)

    def _cost(self, call: Call, prices: Prices) -> float:
        metrics, usage = metrics_of(call), call.reply.usage
        if metrics.cost_usd is None and None in (usage.prompt_tokens, usage.completion_tokens):
            self.estimated_calls += 1
            sizes = len(call.exchange.request_body), len(dumps(call.reply.message.parts))
            prompt, completion = (size // _BYTES_PER_TOKEN for size in sizes)
            guess = replace(usage, prompt_tokens=usage.prompt_tokens or prompt, completion_tokens=completion)
            metrics = replace(metrics, usage=guess)
        model = call.reply.model or call.request.model or "unknown"
        began = datetime.fromtimestamp(call.exchange.started_ns / 1e9, UTC)
        usd = priced(
            metrics, model, server_of(call.exchange)[0] + plain_path(call.exchange), began, prices
        ).cost_usd
        self.unpriced_model = self.unpriced_model or (model if usd is None else "")
        return usd or 0
