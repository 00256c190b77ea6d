"""The searches that Gemini ran and the sources that it used, which it reports beside a candidate's parts."""

import re
from collections.abc import Iterable
from typing import Any

from witty_insight.model.json_text import Json, as_dict, as_dicts, as_list, as_str
from witty_insight.model.message import Citation, Part, Text, ToolCall, ToolResult

_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\b")


def billable_searches(model: str, queries: int) -> int:
    """Before Gemini 3, a grounded prompt costs the same however many queries it took."""
    return min(queries, 1) if _BILLED_BY_PROMPT.search(model) else queries


class Grounding:
    """The grounding of one candidate, from all its chunks. A later chunk may repeat an earlier one."""

    def __init__(self, chunks: list[Json]) -> None:
        reports = [as_dict(chunk.get("groundingMetadata")) for chunk in chunks]
        self.queries = _distinct(reports, "webSearchQueries", "imageSearchQueries")
        self._retrievals = _distinct(reports, "retrievalQueries")
        found = [entry for report in reports for entry in as_dicts(report.get("groundingChunks"))]
        self._from_web = _sources(entry.get(kind) for entry in found for kind in ("web", "image", "maps"))
        self._retrieved = _sources(entry.get("retrievedContext") for entry in found)
        self._recited = _sources(
            source
            for chunk in chunks
            # Vertex has the first name, and the Gemini API the second.
            for name in ("citations", "citationSources")
            for source in as_dicts(as_dict(chunk.get("citationMetadata")).get(name))
        )
        self._fetched = {
            as_str(page.get("retrievedUrl")): as_str(page.get("urlRetrievalStatus"))
            for chunk in chunks
            for page in as_dicts(as_dict(chunk.get("urlContextMetadata")).get("urlMetadata"))
        }

    def citations(self) -> list[Citation]:
        return [*self._from_web, *self._retrieved, *self._recited]

    def tool_runs(self, shown: tuple[ToolCall, ...]) -> list[Part]:
        """A call and a result for each tool that ran. If `shown` has the call already, only the result is made."""
        statuses = self._fetched.values()
        pages = [f"{url} {status}" for url, status in self._fetched.items()]
        all_failed = not any(status.endswith("SUCCESS") for status in statuses)
        runs = (
            ("google_search", "queries", self.queries, _listed(self._from_web), False),
            ("file_search", "queries", self._retrievals, _listed(self._retrieved), False),
            ("url_context", "urls", list(self._fetched), pages, all_failed),
        )
        parts: list[Part] = []
        for name, argument, values, lines, failed in runs:
            content = (Text("\n".join(lines)),) if lines else ()
            if own := [call for call in shown if call.on_server and call.name.startswith(name)]:
                parts += [ToolResult(own[-1].id, content, name)] if content else []
            elif values:
                parts.append(ToolCall("", name, {argument: values}, on_server=True))
                parts.append(ToolResult("", content, name, failed))
        return parts


def _distinct(reports: list[Json], *names: str) -> list[str]:
    values = (as_str(value) for report in reports for name in names for value in as_list(report.get(name)))
    return list(dict.fromkeys(filter(None, values)))


def _sources(values: Iterable[Any]) -> list[Citation]:
    found = (
        Citation(
            url=as_str(source.get("uri") or source.get("sourceUri")),
            title=as_str(source.get("title") or source.get("documentName") or source.get("fileSearchStore")),
            quote=as_str(source.get("text")),
        )
        for source in map(as_dict, values)
    )
    return [source for source in dict.fromkeys(found) if source != Citation()]


def _listed(sources: list[Citation]) -> list[str]:
    return [f"{source.title} {source.url}".strip() for source in sources]
