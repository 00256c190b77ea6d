"""Compares the requests of a replay with the recorded ones, and tells each difference once."""

import time
from collections.abc import Iterator, Sequence

from witty_insight.comparing.differences import Comparer, Difference
from witty_insight.comparing.inputs import Input
from witty_insight.comparing.renaming import Renaming
from witty_insight.lineage.profile import Profile
from witty_insight.replay.plan import Plan, Recorded
from witty_insight.replay.redacted import hidden_like
from witty_insight.replay.report import Differing


class Account:
    def __init__(self, plan: Plan, ignored: Sequence[str], renaming: Renaming) -> None:
        self._plan, self._ignored, self._renaming = plan, ignored, renaming
        self._comparers: dict[tuple[str, str], Comparer] = {}
        self._seen: set[tuple[int | None, Difference]] = set()
        self._told: set[Difference] = set()
        self.differing: list[Differing] = []

    def trial(self, recorded: Recorded, new: Input, profile: Profile) -> list[Difference]:
        """Compares a request with a call that may not be its own, and keeps no account of that."""
        return self._comparer(profile, "trials").differences(recorded.request.input, new)

    def add(self, recorded: Recorded, new: Input, profile: Profile) -> None:
        """Takes a request that the recorded call answers."""
        comparer = self._comparer(profile, "answers")
        self._renaming.add(comparer.renamed(recorded.request.input, new))
        # Each later request repeats the history, and so its differences.
        found = [(recorded.first, one) for one in comparer.differences(recorded.request.input, new)]
        unseen = [one for first, one in found if (first, one) not in self._seen]
        self._seen.update(found)
        untold = [one for one in self.described(recorded, unseen) if one not in self._told]
        self._told.update(one for one in untold if one.kind == "setup")
        if untold:
            self.differing.append(Differing(recorded.step, recorded.is_side, untold))

    def described(self, recorded: Recorded, differences: list[Difference]) -> Iterator[Difference]:
        """Names each by the step that it belongs to, and leaves out those that the replay itself made."""
        for one in differences:
            step = self._step_of(recorded, one.turn) if one.kind in ("reply", "result") else 0
            new = hidden_like(one.old, one.new)
            if new != one.old and not (one.kind == "reply" and step in self._plan.replaced):
                yield one._replace(what=one.what + f" in step {step}" * bool(step), new=new)

    def _comparer(self, profile: Profile, use: str) -> Comparer:
        """Trials have their own, since it remembers a verdict, and they come before a request's names are known."""
        if (profile.name, use) not in self._comparers:
            times = (time.time(), *(call.started_ns / 1e9 for call in self._plan.calls))
            self._comparers[profile.name, use] = Comparer.of_agent(
                profile, self._renaming, times, self._ignored
            )
        return self._comparers[profile.name, use]

    def _step_of(self, recorded: Recorded, turn: int) -> int:
        """The step whose reply opens a turn of the call's history, or 0 if that is not known."""
        later = recorded.request.input.turns.number - turn
        while (position := recorded.request.position).after is not None and later >= position.turns_later:
            recorded, later = self._plan.calls[position.after], later - position.turns_later - 1
            if later < 0:
                return recorded.step
        return 0
