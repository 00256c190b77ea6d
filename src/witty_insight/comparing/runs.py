"""Two runs, aligned step by step. Whether two things differ is decided by the `Comparer` that a replay uses."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile, zip_longest
from operator import eq
from typing import NamedTuple

import msgspec
from msgspec import Struct

from witty_insight.comparing.differences import Comparer, Difference
from witty_insight.comparing.inputs import ComparedTurn, Input, stated_folder
from witty_insight.comparing.positions import Positions
from witty_insight.comparing.renaming import Renaming, dashed
from witty_insight.insights.findings.results import profile_of
from witty_insight.insights.run_endings import figures_of
from witty_insight.lineage.profile import RuleReader, current_profiles, starts
from witty_insight.model.anchors import anchors_of
from witty_insight.model.call import Call, total
from witty_insight.model.printable import around_first_difference, shortened
from witty_insight.model.step import Body, Step, images_of, text_of
from witty_insight.model.trajectory import Trajectory

_NO_TURNS = ComparedTurn(None, ())
Excerpts = dict[str, tuple[str, str]]


class Side(Struct, frozen=True):
    step_id: int
    source: str
    thread: str
    summary: str
    prompt_tokens: int | None
    anchor: str
    """Names the step in a link to the viewer."""


class Pair(Struct, frozen=True):
    a: Side | None
    b: Side | None
    differences: list[str]
    """Either only_a, only_b or tools, or some of arguments, results, message, history and the parts of a setup."""
    excerpts: Excerpts = {}
    """For each aspect that differs, the texts of A and B around the first difference."""


class Figure(Struct, frozen=True, gc=False):
    a: float | None
    b: float | None
    change: float | None
    """None unless both are known in full."""
    a_lacks_calls: int = 0
    """How many calls are missing from `a`, since their tokens or cost are unknown."""
    b_lacks_calls: int = 0


class Comparison(Struct, frozen=True, kw_only=True):
    a: str
    b: str
    setup_differences: list[str]
    """Of model, system_prompt, tool_definitions, sampling and settings, in the first call."""
    setup_excerpts: Excerpts
    first_divergence: Pair | None
    """The first pair at which the runs did something different; the model's wording alone counts last."""
    totals: dict[str, Figure]
    tools: dict[str, Figure]
    steps: list[Pair]


class _Move(NamedTuple):
    step: Step
    anchor: str
    shown: Input
    """The setup of its call, as far as the steps show that."""
    sent: Input | None
    """Its request, if that is at hand."""

    def texts(self) -> Iterator[tuple[str, list[str], str]]:
        """Each aspect with its texts and their kind, as a later request would hold them."""
        step = self.step
        yield "arguments", [_json([use.arguments for use in step.tools])], "reply"
        yield "results", ["[error]\n" * use.is_error + _text(use.result) for use in step.uses], "result"
        yield (
            "message",
            [_text(step.message), step.reasoning],
            "reply" if step.source == "agent" else "message",
        )

    @property
    def deed(self) -> tuple[str, ...]:
        return self.step.thread, self.step.source, *(use.name for use in self.step.uses)


def compare(
    a: Trajectory, b: Trajectory, calls: tuple[Sequence[Call], Sequence[Call]] = ((), ())
) -> Comparison:
    """`calls` are those of their sessions in time order, where the requests are at hand."""
    ours, theirs = _moves(a, calls[0]), _moves(b, calls[1])
    aligner = _Aligner((a, b), ours, theirs)
    pairs = aligner.align(ours, theirs)
    differing = [pair for pair in pairs if pair.differences]
    deeds = (
        pair for pair in differing if pair.differences != ["message"] or (pair.a and pair.a.source != "agent")
    )
    totals, tools = (_totals(a), _totals(b)), (_tools(a), _tools(b))
    return Comparison(
        a=a.id,
        b=b.id,
        setup_differences=list(aligner.setup),
        setup_excerpts=aligner.setup,
        first_divergence=next(deeds, differing[0] if differing else None),
        totals={
            name: figure(old, totals[1][name][0], lacks, totals[1][name][1])
            for name, (old, lacks) in totals[0].items()
        },
        tools={name: figure(tools[0][name], tools[1][name]) for name in sorted(tools[0] | tools[1])},
        steps=pairs,
    )


def _moves(run: Trajectory, calls: Sequence[Call]) -> list[_Move]:
    positions, profiles, volatile, sent = Positions(), current_profiles(), profile_of(run).volatile, {}
    for call in (call for call in calls if not call.request.piece):
        request = positions.read(call, profiles.of(RuleReader(call)))
        positions.answer(call, request, None)
        sent[call.id] = request.input
    moves, setups = [], dict[str, Input]()
    for step, anchor in zip(run.steps, anchors_of(run.steps), strict=True):
        shown = setups.get(step.conversation, Input("", "", {}, {}, _NO_TURNS))
        if step.kind == "system_prompt":
            blocks = text_of(step.message).split("\n\n")
            shown = shown._replace(system="\n\n".join(one for one in blocks if not starts(volatile, one)))
        elif step.call.tools is not None:
            shown = shown._replace(tools={name: _json(run.tools.get(name)) for name in step.call.tools})
        setups[step.conversation] = shown
        if step.kind != "system_prompt":
            settings = {name: _json(value) for name, value in step.call.sampling.items()}
            shown = shown._replace(model=step.model_name, settings=settings)
            moves.append(_Move(step, anchor, shown, sent.get(step.call.call_id)))
    # Side calls come and go between runs, and say nothing of what the agent did.
    return [move for move in moves if move.step.thread != "side"] or moves


class _Aligner:
    """Tells each difference once, although every later request repeats it."""

    def __init__(self, runs: tuple[Trajectory, Trajectory], a: list[_Move], b: list[_Move]) -> None:
        self._renaming = Renaming()
        times = [step.time.timestamp() for run in runs for step in run.steps]
        self._comparer = Comparer.of_agent(profile_of(runs[0]), self._renaming, times)
        # A trace's requests also hold the traces before it.
        self._compares_history = all(run.kind != "trace" for run in runs)
        self._has_requests = all(any(move.sent for move in moves) for moves in (a, b))
        self.setup: Excerpts = {}
        first, other = (next((move for move in moves if move.step.is_call), None) for moves in (a, b))
        if first and other:
            for old, new in zip(_folders(runs[0], first), _folders(runs[1], other), strict=True):
                self._renaming.add({old: new, dashed(old): dashed(new)} if old[1:] and new[1:] else {})
            self.setup = self._of_setup(first, other)
        self._told = set(self.setup)

    def align(self, a: list[_Move], b: list[_Move], depth: int = 2) -> list[Pair]:
        """First by tools with their arguments; then, within what is left over, by tools alone; then by position."""
        if depth == 0:
            return [self._pair(*moves) for moves in zip_longest(a, b)]
        one, other = ([(move.deed, self._key(move))[:depth] for move in moves] for moves in (a, b))
        # The matcher starts from the longest run in common, which a repeated command can shift from a common start.
        if same := sum(1 for _ in takewhile(bool, map(eq, one, other))):
            return self.align(a[:same], b[:same], 0) + self.align(a[same:], b[same:], depth)
        pairs = []
        for tag, start, end, b_start, b_end in SequenceMatcher(
            None, one, other, autojunk=False
        ).get_opcodes():
            pairs += self.align(a[start:end], b[b_start:b_end], depth - 1 if tag == "replace" else 0)
        return pairs

    def _key(self, move: _Move) -> str:
        step = move.step
        text = _json([use.arguments for use in step.tools]) if step.is_call else _text(step.message)
        return self._comparer.key(text, "message")

    def _pair(self, a: _Move | None, b: _Move | None) -> Pair:
        # Whether a message is the user's or the agent's own is an inference. The requests show what really differs.
        are_inputs = a and b and self._has_requests and not (a.step.is_call or b.step.is_call)
        if a is None or b is None or (a.deed != b.deed and not are_inputs):
            self._compares_history = False
            return Pair(_side(a), _side(b), ["only_b" if a is None else "only_a" if b is None else "tools"])
        found = self._of_setup(a, b) if a.step.is_call and b.step.is_call else {}
        found = {name: excerpt for name, excerpt in found.items() if name not in self._told}
        self._told.update(found)
        if a.sent and b.sent and self._compares_history:
            found |= _excerpts({"history": self._comparer.of_history(a.sent.turns, b.sent.turns)})
        for (name, olds, kind), (_, news, _) in zip(a.texts(), b.texts(), strict=True):
            texts = [(old, new, kind) for old, new in zip(olds, news, strict=True)]
            self._renaming.add(self._comparer.renamed_in(texts))
            found |= _excerpts(
                {name: [one for pair in texts for one in self._comparer.of_texts(name, *pair)]}
            )
        self._compares_history &= found.keys() <= self._told
        return Pair(_side(a), _side(b), list(found), found)

    def _of_setup(self, a: _Move, b: _Move) -> Excerpts:
        shown = self._comparer.of_setup(a.shown, b.shown)
        if not (a.sent and b.sent):
            return _excerpts({"sampling": shown.pop("settings"), **shown})
        self._renaming.add(self._comparer.renamed(a.sent, b.sent))
        found = self._comparer.of_setup(a.sent, b.sent)
        # One name may lead to several models, and only a reply says which.
        found["model"] += shown["model"] * (a.step.source == b.step.source)
        return _excerpts({"sampling" if shown["settings"] else "settings": found.pop("settings"), **found})


def _excerpts(found: dict[str, list[Difference]]) -> Excerpts:
    return {
        name: around_first_difference(some[0].old, some[0].new)
        for name, some in sorted(found.items())
        if some
    }


def _folders(run: Trajectory, first: _Move) -> tuple[str, ...]:
    cwd = next((caller.cwd for caller in run.callers if caller.pid == first.step.call.pid), "")
    return stated_folder(first.sent or first.shown), cwd, run.project


def _text(body: Body | None) -> str:
    return "\n".join([text_of(body).strip(), *images_of(body)])


def _json(value: object) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def _side(action: _Move | None) -> Side | None:
    if action is None:
        return None
    step = action.step
    summary = " ".join(use.call_text for use in step.tools if use.name) or text_of(step.message)
    return Side(
        step.number,
        step.source,
        step.thread,
        shortened(summary, 200),
        step.usage.prompt_tokens,
        action.anchor,
    )


def _tools(run: Trajectory) -> Counter[str]:
    return Counter(use.name for step in run.steps for use in step.tools if use.name)


def _totals(run: Trajectory) -> dict[str, tuple[float | None, int]]:
    """Each with the number of calls that it lacks."""
    calls, figures = run.calls, figures_of(run)
    cost, (_, uncounted), count, time = zip(figures.amounts, figures.lacks_calls, strict=True)
    tokens = {name: run.tokens(name) for name in ("prompt_tokens", "cached_tokens", "completion_tokens")}
    return {
        "calls": count,
        "failed_calls": (sum(bool(step.call.error) for step in calls), 0),
        "tool_calls": (_tools(run).total(), 0),
        **{name: (value, 0 if value is None else uncounted) for name, value in tokens.items()},
        "cost_usd": cost,
        "model_time_ms": (total(*(step.call.duration_ms for step in calls)), 0),
        "wall_time_ms": time,
    }


def figure(a: float | None, b: float | None, a_lacks_calls: int = 0, b_lacks_calls: int = 0) -> Figure:
    change = None if a is None or b is None or a_lacks_calls or b_lacks_calls else round(b - a, 10)
    return Figure(a, b, change, a_lacks_calls, b_lacks_calls)
