"""A session's documents as parts that are named by their content, and back again.

What was said in a step, and its results, are a part each. So they are sent once, however many of the session's
documents have them and however often it grows. The rest of the steps is in pages, and a head lists the pages.
"""

import base64
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from witty_insight.atif.writing import write
from witty_insight.insights.search import index_words, searched, texts
from witty_insight.model.json_text import Json, dumps
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Trajectory

_STEPS_A_PAGE = 64
# The cluster refuses a request of more than 100 MB, and some services one of more than 10.
_LONGEST_PART = 1 << 20
_SAID = ("message", "reasoning_content", "tool_calls")

Fetch = Callable[[Sequence[str]], dict[str, str]]
"""Gives the data of the parts with these keys."""


class Packer:
    def __init__(self, session: str, is_sent: Callable[[str], bool]) -> None:
        self._session, self._is_sent = session, is_sent
        self.parts: dict[str, Json | None] = {}
        """By key. None for one that the cluster has already."""

    def document(self, trajectory: Trajectory) -> str:
        """Returns the reference to its head."""
        document = write(trajectory)
        steps = list(zip(trajectory.steps, document["steps"], strict=True))
        pages = [self._page(steps[at : at + _STEPS_A_PAGE]) for at in range(0, len(steps), _STEPS_A_PAGE)]
        return self._put(dumps(document | {"agent": self._put(dumps(document["agent"])), "steps": pages}))

    def imported(self, files: Sequence[object], steps: list[Step]) -> str:
        """An imported session goes as its files, since it exports as those."""
        references = [self._put(dumps(file)) for file in files]
        for at in range(0, len(steps), _STEPS_A_PAGE):
            if words := _words(searched(steps[at : at + _STEPS_A_PAGE])):
                self.parts[f"words-{_key(words)}"] = {"session": self._session, "words": words}
        return self._put(dumps({"files": references}))

    def file(self, name: str, data: bytes) -> None:
        self.parts[f"file-{name}"] = {
            "session": self._session,
            "file": name,
            "data": self._put(base64.b64encode(data).decode()),
        }

    def _page(self, steps: list[tuple[Step, Json]]) -> str:
        calls = [step.call.call_id for step, _ in steps if step.is_call]

        def effects() -> Iterable[str]:
            """They may come later than what was said, so their words go with the page that holds them."""
            return (text for step, _ in steps for field, text in texts(step) if field == "effect")

        return self._put(dumps([self._entry(*step) for step in steps]), effects, call_ids=calls)

    def _entry(self, typed: Step, step: Json) -> Json:
        """Its fields keep their order, so that it exports as the same bytes."""

        def words_of(results: bool) -> Callable[[], Iterable[str]]:
            return lambda: (text for field, text in texts(typed) if (field == "result") == results)

        said = {name: step[name] for name in _SAID if name in step}
        moved: Json = dict.fromkeys(said) | {"step_id": 0, "message": self._put(dumps(said), words_of(False))}
        if "observation" in step:
            moved["observation"] = self._put(dumps(step["observation"]), words_of(True))
        return step | moved

    def _put(self, data: str, searchable: Callable[[], Iterable[str]] = tuple, **fields: object) -> str:
        keys = []
        for at in range(0, len(data) or 1, _LONGEST_PART):
            stretch = data[at : at + _LONGEST_PART]
            # The first has the words of the whole, so it is named after the whole.
            keys.append(key := _key(stretch if at else data))
            if key not in self.parts and self._is_sent(key):
                self.parts[key] = None
            elif key not in self.parts:
                self.parts[key] = {"session": self._session, "data": stretch} | (
                    {} if at else {"words": _words(searchable()), **fields}
                )
        return "+".join(keys)


def _key(data: str) -> str:
    return hashlib.sha256(data.encode()).hexdigest()[:24]


def _words(some_texts: Iterable[str]) -> str:
    return " ".join(sorted({word for text in some_texts for word in index_words(text)}))


def read(references: Sequence[str], fetch: Fetch) -> list[str]:
    data = fetch(list(dict.fromkeys(key for reference in references for key in reference.split("+"))))
    return ["".join(data[key] for key in reference.split("+")) for reference in references]


def values(references: Sequence[str], fetch: Fetch) -> list[Any]:
    return [msgspec.json.decode(text) for text in read(references, fetch)]


def unpack(head: Json, fetch: Fetch) -> Json:
    agent, *pages = values([head["agent"], *head["steps"]], fetch)
    steps = [step for page in pages for step in page]
    moved = iter(
        values([step[name] for step in steps for name in ("message", "observation") if name in step], fetch)
    )
    for number, step in enumerate(steps, 1):
        step |= next(moved) | {"step_id": number}
        if "observation" in step:
            step["observation"] = next(moved)
    return head | {"agent": agent, "steps": steps}
