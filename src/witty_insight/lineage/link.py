"""Runs the passes that place calls, in their order."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import product

from msgspec.structs import replace

from witty_insight.lineage.agent_texts import Habits
from witty_insight.lineage.continuation import disown_other_runs, parent_finder
from witty_insight.lineage.duplicates import copy_finder
from witty_insight.lineage.graph import Graph, Node, Pass, PromptReader, new_node
from witty_insight.lineage.incremental import Position, Table
from witty_insight.lineage.placing import Placer
from witty_insight.lineage.quoted_replies import find_hand_off, find_reports, find_retelling
from witty_insight.lineage.sessions import Sessions
from witty_insight.lineage.side_calls import restart_finder, side_call_finder
from witty_insight.lineage.split_calls import piece_joiners
from witty_insight.lineage.subagents import SubagentFinder
from witty_insight.model.fingerprint import Fingerprint
from witty_insight.model.placement import Placement, group_id

Outcome = tuple[str, Placement | None]
"""The session of an exchange, and its placement. A warm-up or a piece of a call has no placement."""


def link(calls: Iterable[Fingerprint], read_prompt: PromptReader) -> dict[str, Placement]:
    """Links the calls all at once, and returns the placements by the calls' ids."""
    return {id: place for id, (_, place) in Lineage(cache(read_prompt)).add(calls).items() if place}


class Lineage:
    """A growing set of linked calls."""

    def __init__(self, read_prompt: PromptReader) -> None:
        graph = Graph(read_prompt)
        sessions, habits = Sessions(graph), Habits(graph)
        self._schedule, self._placer = graph.schedule, Placer(graph, sessions, habits)
        self._nodes: dict[Position, Node] = {}
        self._placements = Table[Node, Placement | None](graph.schedule, None)
        self._claimed = Table[str, str](graph.schedule, "")
        """For the id of a warm-up or a piece, the session of the call that it belongs to."""
        self._outcomes: dict[str, Outcome] = {}
        finders: list[Pass] = [
            disown_other_runs,
            partial(find_retelling, graph),
            partial(find_hand_off, graph),
            SubagentFinder(graph).visit,
            partial(find_reports, graph),
            side_call_finder(graph),
            restart_finder(graph),
            sessions.enter,
        ]
        self._passes = [
            *(*piece_joiners(graph), copy_finder(graph), graph.enter, parent_finder(graph)),
            *_only(lambda node: True, *finders),
            *_only(_shows_habits, habits.note_texts, habits.note_tools, habits.note_mid_turn),
            # A side call can come before the call that it serves.
            *_only(lambda node: node.role != "side", self._placer.place),
            *_only(lambda node: node.role == "side", self._placer.place_side),
            *_only(lambda node: True, self._conclude),
            self._report,
        ]

    def add(self, calls: Iterable[Fingerprint]) -> dict[str, Outcome]:
        """Returns outcomes by id: those of these calls, and of any other that they may have changed."""
        nodes = {node.position: node for node in (new_node(self._schedule, call) for call in calls)}
        self._nodes |= nodes
        tasks = product(range(len(self._passes)), nodes)
        self._schedule.run(tasks, lambda number, position: self._passes[number](self._nodes[position]))
        outcomes, self._outcomes = self._outcomes, {}
        return outcomes

    def _conclude(self, node: Node) -> None:
        self._placements[node] = place = self._placer.placement(node)
        for id in filter(None, (place.prelude, *place.pieces)):
            self._claimed[id] = place.session

    def _report(self, node: Node) -> None:
        id, place = node.call.id, self._placements[node.original or node]
        if place:
            self._outcomes[id] = place.session, replace(place, is_copy=True) if node.original else place
        else:
            self._outcomes[id] = self._claimed[id] or group_id("session", id), None


def _only(applies: Callable[[Node], bool], *passes: Pass) -> list[Pass]:
    """Limits passes to the calls that count, and among them to those that they apply to."""

    def visit(one: Pass, node: Node) -> None:
        if node.is_counted and applies(node):
            one(node)

    return [partial(visit, one) for one in passes]


def _shows_habits(node: Node) -> bool:
    return node.role != "side" and not node.call.knows_injections
