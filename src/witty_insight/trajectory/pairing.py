"""Gives each tool result to the call that asked for it."""

import re
from collections.abc import Sequence

from witty_insight.lineage.profile import Profile, compiled
from witty_insight.model.message import Content, Text, ToolCall, ToolResult, part_digest
from witty_insight.trajectory.entry import Entry

Slot = tuple[Entry, int]


class Pairing:
    """For one session, in time order."""

    def __init__(self) -> None:
        self._by_id: dict[tuple[str, str], Slot] = {}
        self._from_side_call: set[Slot] = set()
        self.answered: set[Entry] = set()
        """The calls that may have gained a result since this set was last emptied."""

    def add_reply(self, entry: Entry) -> None:
        for at, call in enumerate(entry.tool_calls):
            self._by_id[entry.place.conversation, call.id] = entry, at
        for part in entry.call.reply.message.parts:
            if isinstance(part, ToolResult):
                slot = self._by_id.get((entry.place.conversation, part.call_id))
                (slot[0].results.setdefault(slot[1], []) if slot else entry.loose_results).append(part)
                self.answered.add(slot[0] if slot else entry)

    def pair(
        self, sender: Entry, parent: Entry | None, echo: Sequence[ToolCall], results: Sequence[ToolResult]
    ) -> list[ToolResult]:
        """`echo` is the parent's tool calls as the sender's history has them. Returns the results left over."""
        asked = (
            [(at, call) for at, call in enumerate(parent.tool_calls) if not call.on_server] if parent else []
        )
        names = _names_in_history(asked, echo)
        found: dict[Slot, list[ToolResult]] = {}
        unpaired = []
        for result in results:
            free = [(at, call) for at, call in asked if (parent, at) not in found]
            by_id = [at for at, _ in free + asked if result.call_id and names[at] == result.call_id]
            guesses = [at for at, call in free if call.name == result.name]
            guesses += [at for at, _ in free if not result.name and not (result.call_id and names[at])]
            late = self._by_id.get((sender.place.conversation, result.call_id)) if result.call_id else None
            if parent and by_id:
                slot: Slot | None = parent, by_id[0]
            else:
                slot = late or ((parent, guesses[0]) if parent and guesses else None)
            if slot:
                found.setdefault(slot, []).append(result)
            else:
                unpaired.append(result)
        if parent and not found and len(unpaired) == len(asked) == len(parent.unanswered()):
            # The results have ids of their own, and only their order is left.
            found = {(parent, at): [result] for (at, _), result in zip(asked, unpaired, strict=True)}
            unpaired = []
        for slot, paired in found.items():
            self._fill(sender, slot, paired)
        return unpaired

    def pair_text(self, sender: Entry, target: Entry, parts: Sequence[Content], profile: Profile) -> None:
        """Results that came as a message. They may still answer native tool calls that the history flattens."""
        written = [at for at, call in enumerate(target.tool_calls) if call.is_written]
        if len(each := _one_by_one(parts, profile)) == len(written):
            for at, part in zip(written, each, strict=True):
                self._fill(sender, (target, at), [ToolResult("", (part,))])
            return
        text = "".join(part.text for part in parts if isinstance(part, Text))
        waiting = target.unanswered()
        named = [at for at in waiting if target.tool_calls[at].id and target.tool_calls[at].id in text[:200]]
        result = ToolResult("", tuple(parts))
        if len(named or waiting) == 1:
            self._fill(sender, (target, (named or waiting)[0]), [result])
        elif not any(result in known for known in (target.loose_results, *target.results.values())):
            target.loose_results.append(result)
            self.answered.add(target)

    def attach(self, sender: Entry, target: Entry, parts: Sequence[Content]) -> bool:
        """Adds images to the results that their captions name, else to the last. False if there is no result."""
        if not target.results or sender.place.conversation != target.place.conversation:
            return False
        at = max(target.results)
        self.answered.add(target)
        for part in parts:
            if isinstance(part, Text):
                at = next((slot for slot in target.results if _names(part.text, target, slot)), at)
            if (result := ToolResult("", (part,))) not in target.results[at]:
                target.results[at].append(result)
        return True

    def pair_flattened(self, sender: Entry, origin: Entry, text: str, profile: Profile) -> None:
        """A request for a summary may be the only one to hold the last results, as lines of a transcript."""
        for pattern in profile.flattened_results:
            listed = list(compiled(pattern).finditer(text))[-len(origin.tool_calls) :]
            if [found["name"] for found in listed] == [call.name for call in origin.tool_calls]:
                for at, found in enumerate(listed):
                    self._fill(sender, (origin, at), [ToolResult("", (Text(found["result"]),))])

    def _fill(self, sender: Entry, slot: Slot, results: list[ToolResult]) -> None:
        """A conversation's own copy of a result wins. A fork's copy never counts: it may be made up."""
        entry, at = slot
        self.answered.add(entry)
        if sender.place.conversation == entry.place.conversation:
            if at not in entry.results or slot in self._from_side_call:
                entry.results[at] = results
                self._from_side_call.discard(slot)
            elif sender.place.parent != entry.call.id:
                # A tool that runs in the background can report again.
                entry.results[at] += [result for result in results if result not in entry.results[at]]
        elif sender.place.thread == "side" and at not in entry.results:
            entry.results[at] = results
            self._from_side_call.add(slot)


def _one_by_one(parts: Sequence[Content], profile: Profile) -> list[Content]:
    """A text that is nothing but tagged results is split into those."""
    block = compiled(profile.result_block)
    each: list[Content] = []
    for part in parts:
        if isinstance(part, Text) and part.text.strip() and not block.sub("", part.text).strip():
            each += (Text(found[found.lastindex or 0]) for found in block.finditer(part.text))
        else:
            each.append(part)
    return each


def _names(caption: str, entry: Entry, at: int) -> bool:
    """Whether a caption has a word with a digit, such as an id, that this call or its result has and no other."""

    def mentions(slot: int, word: str) -> bool:
        texts = (
            part.text for result in entry.results[slot] for part in result.content if isinstance(part, Text)
        )
        return word == entry.tool_calls[slot].id or any(word in text for text in texts)

    words = [word for word in re.findall(r"[\w-]{4,}", caption[:200]) if re.search(r"\d", word)]
    return any([slot for slot in entry.results if mentions(slot, word)] == [at] for word in words)


def _names_in_history(asked: list[tuple[int, ToolCall]], echo: Sequence[ToolCall]) -> dict[int, str]:
    """The id that each call goes by in the history: clients invent and rewrite them."""
    names: dict[int, str] = {}
    copies = list(echo)
    for same in (
        lambda call, copy: call.id and call.id == copy.id,
        lambda call, copy: part_digest(call) == part_digest(copy),
        lambda call, copy: call.name == copy.name,
        lambda call, copy: len(asked) == len(echo),
    ):
        for at, call in asked:
            match = None if at in names else next((copy for copy in copies if same(call, copy)), None)
            if match is not None:
                names[at] = match.id
                copies.remove(match)
    return {at: names.get(at, call.id) for at, call in asked}
