"""The prompts of one session."""

from collections.abc import Iterator

from witty_insight.insights.context import SentContext, Stay, context_parts, mark_changes, stays
from witty_insight.insights.search import pattern_of
from witty_insight.model.group import Group
from witty_insight.model.step import Step
from witty_insight.pipeline.reader import LocalReader
from witty_insight.pricing.cost import window_of
from witty_insight.query.data_sets import dialogues_of
from witty_insight.query.ids import NoSuchCall, session_around
from witty_insight.query.reader import Reader
from witty_insight.trajectory.dialogues import Sent


class Contexts:
    """Runs while the reader is reading. Step numbers are the session's, whatever the id names."""

    def __init__(self, reader: Reader, group: Group) -> None:
        session = session_around(reader, group)
        self._reader, self._group, self._session = reader, group, reader.follow(session).trajectory
        self._dialogues = dialogues_of(reader, session.id, session.agent)
        self._calls = [one for one in self._session.calls if one.call.llm_call_count == 1]
        self._own = [one for one in self._calls if group.id in (session.id, one.trace, one.conversation)]

    def at(self, number: int | None) -> SentContext:
        """Without a number, the last call of the main thread."""
        call, steps = self._call_at(number), self._session.steps
        earlier = [one for one in self._calls if one.number < call.number]
        kin = [one for one in earlier if one.conversation == call.conversation] or [
            one for one in earlier if call.call.compacted and one.thread == call.thread
        ]
        sent, dropped = self._sent_by(call), []
        parts = context_parts(sent, call, steps)
        if kin:
            dropped = mark_changes(context_parts(self._sent_by(kin[-1]), kin[-1], steps), parts)
        reader, tokens = self._reader, call.usage.prompt_tokens
        window = reader.window(self._session.id, call) if isinstance(reader, LocalReader) else window_of(call)
        notes = {
            f"Step {number} is no call, so this is the first call after it.": number
            and number != call.number,
            "The provider gave no count, so the tokens are guessed from the sizes.": tokens is None,
            sent.lacks: sent.lacks,
        }
        return SentContext(
            session_id=self._session.id,
            step_id=call.number,
            model=call.model,
            prompt_tokens=tokens,
            window_tokens=window if window and (tokens or 0) <= window else None,
            previous_step_id=kin[-1].number if kin else None,
            from_request=sent.is_recorded,
            parts=parts,
            dropped=dropped,
            notes=[note for note, applies in notes.items() if applies],
        )

    def stays(self, text: str) -> list[Stay]:
        conversations = dict.fromkeys(one.conversation for one in self._own)
        found = (stays(self._sent_in(id), pattern_of(text), self._session.steps) for id in conversations)
        return sorted((stay for some in found for stay in some), key=lambda stay: stay.first_step_id)

    def _call_at(self, number: int | None) -> Step:
        steps = self._session.steps
        if number is None:
            calls = ([one for one in self._own if one.thread == "main"] or self._own)[-1:]
        elif number <= len(steps):
            conversation = steps[number - 1].conversation
            calls = [one for one in self._own if one.number >= number and one.conversation == conversation]
        else:
            raise NoSuchCall(f"{self._session.id} has no step {number}; its last is {len(steps)}")
        if not calls:
            raise NoSuchCall(
                f"no call of {self._group.id} is known" + f" to have sent step {number}" * bool(number)
            )
        return calls[0]

    def _sent_by(self, call: Step) -> Sent:
        return next(sent for _, sent in self._sent_in(call.conversation, [call]))

    def _sent_in(self, conversation: str, only: list[Step] | None = None) -> Iterator[tuple[Step, Sent]]:
        steps = [step for step in self._session.steps if step.conversation == conversation]
        return self._dialogues.requests(self._session, steps, self._reader.file, only)
