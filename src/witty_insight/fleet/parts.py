"""A session's documents as parts that are named by their content, and back again.

What was said in a step, and its results, are a part each. So they are sent once, however many of the session's
documents have them and however often it grows. The rest of the steps is in pages, and a head lists the pages.

Each place in a document refers to some parts. When a place is packed again it lets go of those, and a part is needed
for as long as any place refers to it.
"""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from witty_insight.atif.writing import write
from witty_insight.insights.search import index_words, searched, texts
from witty_insight.model.json_text import Json, dumps
from witty_insight.model.step import Step
from witty_insight.model.trajectory import Trajectory

STEPS_A_PAGE = 64
# The cluster refuses a request of more than 100 MB, and some services one of more than 10.
_LONGEST_PART = 1 << 20
_BYTES_A_PLACE = 1500
_SAID = ("message", "reasoning_content", "tool_calls")

Fetch = Callable[[Sequence[str]], dict[str, str]]
"""Gives the data of the parts with these keys."""


class Packer:
    def __init__(self, session: str) -> None:
        self._session = session
        self.sent: Container[str] = ()
        self.unsent: dict[str, Json] = {}
        self.needed: Counter[str] = Counter()
        self.released: set[str] = set()
        self.heads: dict[str, str] = {}
        """The reference to each document's head."""
        self.weight = 0
        """Roughly the bytes of memory that the packed documents take."""
        self._places: dict[Hashable, list[str]] = {}
        self._entries: dict[str, dict[int, str]] = defaultdict(dict)
        self._pages: dict[str, dict[int, str]] = defaultdict(dict)

    def document(self, trajectory: Trajectory, changed: Trajectory) -> None:
        """`changed` has only those of its steps that are new, or differ from the last time."""
        id, entries, pages = trajectory.id, self._entries[trajectory.id], self._pages[trajectory.id]
        for typed, step in zip(changed.steps, write(changed)["steps"], strict=True):
            entries[typed.number] = self._entry((id, typed.number), typed, step)
        for page in sorted({(step.number - 1) // STEPS_A_PAGE for step in changed.steps}):
            pages[page] = self._page(id, trajectory.steps[page * STEPS_A_PAGE : (page + 1) * STEPS_A_PAGE])
        # A reader works out the totals and notes from the steps.
        whole = write(replace(trajectory, steps=[]))
        del whole["final_metrics"], whole["extra"]["complete"]
        agent = self._put((id, "agent"), dumps(whole["agent"]))
        self.heads[id] = self._put((id, "head"), dumps(whole | {"agent": agent, "steps": [*pages.values()]}))

    def imported(self, ids: Iterable[str], files: Sequence[object], steps: list[Step]) -> None:
        """An imported session goes as its files, since it exports as those."""
        references = [self._put(at, dumps(file)) for at, file in enumerate(files)]
        for at in range(0, len(steps), STEPS_A_PAGE):
            if words := _words(searched(steps[at : at + STEPS_A_PAGE])):
                self._add(f"words-{_key(words)}", words=words)
        self.heads = dict.fromkeys(ids, self._put("head", dumps({"files": references})))

    def file(self, name: str, read: Callable[[str], bytes | None]) -> None:
        if (key := f"file-{name}") not in self.needed and (data := read(name)) is not None:
            self._add(key, file=name, data=self._put(key, base64.b64encode(data).decode()))

    def _page(self, id: str, steps: list[Step]) -> str:
        def effects() -> Iterable[str]:
            """They may come later than what was said, so their words go with the page that holds them."""
            return (
                text for step in steps if step.effects for field, text in texts(step) if field == "effect"
            )

        data = f"[{','.join([self._entries[id][step.number] for step in steps])}]"
        calls = [step.call.call_id for step in steps if step.is_call]
        return self._put((id, steps[0].number), data, effects, call_ids=calls)

    def _entry(self, place: tuple[str, int], typed: Step, step: Json) -> str:
        """Its fields keep their order, so that it exports as the same bytes."""

        def put(value: Json, *fields: str) -> str:
            return self._put(
                (*place, fields),
                dumps(value),
                lambda: (text for field, text in texts(typed) if field in fields),
            )

        said = {name: step[name] for name in _SAID if name in step}
        moved: Json = dict.fromkeys(said) | {
            "step_id": 0,
            "message": put(said, "message", "reasoning", "arguments"),
        }
        if "observation" in step:
            moved["observation"] = put(step["observation"], "result")
        return dumps(step | moved)

    def _put(
        self, place: Hashable, data: str, searchable: Callable[[], Iterable[str]] = tuple, **fields: object
    ) -> str:
        self.weight += 0 if place in self._places else _BYTES_A_PLACE + len(data)
        before, keys = self._places.get(place, ()), []
        for at in range(0, len(data) or 1, _LONGEST_PART):
            stretch = data[at : at + _LONGEST_PART]
            # The first has the words of the whole, so it is named after the whole.
            keys.append(key := _key(stretch if at else data))
            is_wordless = at or key in self.sent or key in self.unsent
            self._add(key, data=stretch, **({} if is_wordless else {"words": _words(searchable()), **fields}))
        self._places[place] = keys
        self.released.update(before)
        for key in before:
            self.needed[key] -= 1
            if not self.needed[key]:
                del self.needed[key]
        return "+".join(keys)

    def _add(self, key: str, **fields: object) -> None:
        self.needed[key] += 1
        if key not in self.sent:
            self.unsent.setdefault(key, {"session": self._session, **fields})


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
