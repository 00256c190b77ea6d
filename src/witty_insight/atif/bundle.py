"""An imported document with its continuations and sub-agents: one session, read as one run of steps."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from witty_insight.atif import imported_steps, validation, versions, walk
from witty_insight.atif.reading import read_step
from witty_insight.model.call import Kind, Thread
from witty_insight.model.group import Group, timestamp
from witty_insight.model.imported import Imported
from witty_insight.model.json_text import Json, as_dict, as_str
from witty_insight.model.step import COST_DIGITS, Step, total_cost
from witty_insight.model.tags import Tags, tags_among
from witty_insight.model.trajectory import Trajectory
from witty_insight.pricing.cost import add_costs
from witty_insight.pricing.prices import Prices
from witty_insight.trajectory.groups import Groups

_DEEPEST = 64
_ROUNDING = 1e-6


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def own_name(document: Json) -> str:
    """The id that its producer gave it, also after it has passed through an export of ours."""
    return as_str(as_dict(document.get("extra")).get("imported_session_id")) or as_str(
        document.get("session_id")
    )


def stated_tags(document: Json) -> Tags:
    return tags_among(as_dict(as_dict(document.get("extra")).get("tags")))


def stated_place(document: Json) -> Json:
    """The fields of its session's group that say where it ran."""
    extra = as_dict(document.get("extra"))
    return {name: as_str(extra.get(name))[:1000] or None for name in ("project", "branch")} | {
        "sources": {"atif": []}
    }


@dataclass(eq=False)
class BundledTrajectory:
    """One trajectory: a file, or one that is embedded in a file."""

    key: str
    file: Imported
    original: Json
    tidy: Json


@dataclass
class StepOrigin:
    """Where a step of the view came from."""

    piece: BundledTrajectory
    index: int


class Bundle:
    def __init__(self, id: str, files: list[Imported]) -> None:
        """The first file is the root."""
        self.id = id
        self.files = {file.id: file for file in files}
        self._drafts: list[Json] = []
        """Its steps in the form that our own exports have."""
        self.places: list[StepOrigin] = []
        self.aliases: dict[tuple[str, Kind], str] = {}
        """The ids that its pieces have, or would have as sessions of their own, and what each means here."""
        self._pieces: list[BundledTrajectory] = []
        self._priced: dict[str, list[Step]] = {}
        self._unnamed_sidechains = 0
        self._trace, self._time, self._has_acted = "", "", False
        root = files[0].document
        self._keeps_ids = root.get("session_id") == id and as_dict(root.get("extra")).get("kind") == "session"
        self._add(self._piece_of(files[0]), "main", None, 0)
        self._borrow_totals()
        self.steps = list(map(read_step, self._drafts))

    def trajectory(self, group: Group, prices: Prices) -> Trajectory:
        """It reads like a recorded one. An export gives the original steps instead."""
        if prices.stamp not in self._priced:
            self._priced[prices.stamp] = self._with_costs(prices)
        priced = self._priced[prices.stamp]
        steps = [replace(priced[at], number=number) for number, at in enumerate(self.members(group.id), 1)]
        notes = [f"Step {step.number}: {note}" for step in steps for note in step.notes]
        pids = {step.call.pid for step in steps}
        return Trajectory(
            id=group.id,
            kind=group.kind,
            session_id=self.id,
            agent=group.agent,
            agent_version=group.agent_version,
            model=group.model,
            tools={name: tool for piece in self._pieces[::-1] for name, tool in _tools(piece.tidy).items()},
            steps=steps,
            callers=[one for one in imported_steps.own_callers(self._pieces[0].tidy) if one.pid in pids],
            is_imported=True,
            stated_notes="\n".join(notes) or self._stated_notes(),
        )

    def _with_costs(self, prices: Prices) -> list[Step]:
        """If the file states a bill for the run, that is shared among the calls, by their prices or else tokens."""
        steps, root = list(map(replace, self.steps)), self._pieces[0]
        totals, stated = root.tidy.get("final_metrics", {}), total_cost(steps) or 0
        add_costs(steps, prices)
        bill = imported_steps.metrics_of(totals, "total_").get("cost_usd")
        # Producers differ on whether a total covers other files, and ours is only the sum of what was priced.
        is_whole = not (self._pieces[1:] or root.file.repeated_calls or imported_steps.own_calls(root.tidy))
        if bill and is_whole and not imported_steps.is_estimate(totals) and abs(bill - stated) > _ROUNDING:
            calls = [step for step in steps if step.tokens or step.metrics.cost_usd]
            by_cost = all(step.metrics.cost_usd for step in calls)
            weights = [(step.metrics.cost_usd if by_cost else step.tokens) or 0 for step in calls]
            whole = sum(weights)
            for step, weight in zip(calls, weights, strict=True) if whole else ():
                share = round(bill * weight / whole, COST_DIGITS)
                step.metrics = replace(step.metrics, cost_usd=share, cost_lacks=())
        return steps

    def _stated_notes(self) -> str:
        root = self._pieces[0].tidy
        is_incomplete = as_dict(root.get("extra")).get("complete") is False
        return root.get("notes") or "The file says that it is incomplete." if is_incomplete else ""

    def members(self, group: str) -> list[int]:
        return self._members[group]

    def groups(self) -> list[Group]:
        groups = Groups(self.id)
        for step, place in zip(self.steps, self.places, strict=True):
            agent = place.piece.tidy["agent"]
            names = agent["name"] or "unknown", agent["version"] or "unknown"
            groups.add(step, names, step.timestamp, agent.get("model_name", ""))
        return [
            replace(one, complete=False if self._stated_notes() else None) for one in groups.take_changed()
        ]

    @cached_property
    def _members(self) -> dict[str, list[int]]:
        members = defaultdict(list)
        for at, step in enumerate(self.steps):
            for id in (self.id, step.trace, step.conversation):
                members[id].append(at)
        return members

    def _piece_of(self, file: Imported) -> BundledTrajectory:
        whole = versions.restored(file.document)
        try:
            return BundledTrajectory(file.id, file, whole, validation.read(whole))
        except validation.Invalid:
            return BundledTrajectory(file.id, file, file.document, validation.read(file.document))

    def _add(self, first: BundledTrajectory, thread: Thread, origin: str | None, depth: int) -> None:
        piece: BundledTrajectory | None = first
        while piece:
            self._pieces.append(piece)
            start, waiting = len(self._drafts), dict(enumerate(walk.embedded(piece.tidy)))
            last_call, compacted = None, False
            origins: dict[str, str | None] = {}
            for index, step in enumerate(piece.tidy["steps"]):
                extra = self._add_step(piece, index, thread, sidechain := self._sidechain(step))
                if sidechain:
                    if origins.setdefault(sidechain, last_call) and "call_id" in extra:
                        extra["origin_call_id"], origins[sidechain] = origins[sidechain], None
                    continue
                if "call_id" in extra and last_call is None:
                    extra.setdefault("tools", list(_tools(piece.tidy)))
                    extra |= {"origin_call_id": origin} if origin and "origin_call_id" not in extra else {}
                if "call_id" in extra:
                    extra |= {"compacted": True} if compacted else {}
                    last_call, compacted = extra["call_id"], False
                compacted |= "context_management" in as_dict(step.get("extra"))
                for _, ref in walk.subagent_refs(step):
                    if child := self._subagent(piece, ref, waiting, extra):
                        self._add_subagent(child, last_call, depth, extra)
            for at in list(waiting):
                self._add_subagent(self._embedded(piece, at), last_call, depth, extra)
            self._name(piece, self._drafts[start]["extra"])
            piece = self._follow(piece, piece.tidy.get("continued_trajectory_ref"), "continuation", extra)

    def _sidechain(self, step: Json) -> str:
        """Harbor lays the steps of Claude Code's sub-agents among the others. This names the step's sub-agent."""
        extra = as_dict(step.get("extra"))
        if extra.get("is_sidechain") is not True:
            return ""
        self._unnamed_sidechains += step["source"] == "user"
        return as_str(extra.get("agent_id")) or str(self._unnamed_sidechains + 1)

    def _add_subagent(self, child: BundledTrajectory, origin: str | None, depth: int, extra: Json) -> None:
        if depth < _DEEPEST:
            self._add(child, "subagent", origin, depth + 1)
        else:
            extra.setdefault("notes", []).append(f"Sub-agents more than {_DEEPEST} deep are not shown.")

    def _subagent(
        self, piece: BundledTrajectory, ref: Json, waiting: dict[int, Json], extra: Json
    ) -> BundledTrajectory | None:
        if target := walk.embedded_target(piece.tidy, ref):
            at = next((at for at, child in waiting.items() if child is target), None)
            if at is None:
                return None
            del waiting[at]
            return self._embedded(piece, at)
        name = ref.get("trajectory_path") or ref.get("trajectory_id") or ref.get("session_id")
        return self._follow(piece, name, "sub-agent", extra)

    def _embedded(self, piece: BundledTrajectory, at: int) -> BundledTrajectory:
        original, tidy = (walk.embedded(document)[at] for document in (piece.original, piece.tidy))
        return BundledTrajectory(short_hash(piece.key, "embeds", at), piece.file, original, tidy)

    def _follow(
        self, piece: BundledTrajectory, path: str | None, what: str, extra: Json
    ) -> BundledTrajectory | None:
        """A file that was counted already, here or in another session, is passed over."""
        if path and path not in piece.file.links:
            extra.setdefault("notes", []).append(f"Its {what} {path[:200]} was not among the imported files.")
        file = self.files.get(piece.file.links.get(path or "", ""))
        return self._piece_of(file) if file and all(seen.key != file.id for seen in self._pieces) else None

    def _name(self, piece: BundledTrajectory, first: Json) -> None:
        for name in filter(
            None, (own_name(piece.original), piece.tidy.get("trajectory_id"), f"s-{piece.key}")
        ):
            self.aliases.setdefault((name, "session"), self.id)
            if name != self.id:
                self.aliases.setdefault((name, "conversation"), first["conversation_id"])

    def _add_step(self, piece: BundledTrajectory, index: int, thread: Thread, sidechain: str) -> Json:
        given = piece.tidy["steps"][index]
        extra, source = imported_steps.own_extra(given), given["source"]
        is_copy = given.get("is_copied_context") or extra.get("call_id") in piece.file.repeated_calls
        notes = extra.pop("notes", [])
        step = imported_steps.body_of(given, piece.file.links, notes)
        extra |= self._whereabouts(
            piece,
            index,
            "subagent" if sidechain else thread,
            sidechain,
            extra,
            is_query=source == "user" and not is_copy,
        )
        if is_copy:
            kind = extra.get("kind") or {"user": "earlier_query", "agent": "earlier_reply"}.get(
                source, "context"
            )
            extra = {name: extra[name] for name in ("thread", "conversation_id", "trace_id")} | {"kind": kind}
            source, step["is_copied_context"] = "system", True
        elif source == "agent":
            self._has_acted = True
            extra.setdefault("call_id", short_hash(piece.key, index))
            step["model_name"] = given.get("model_name") or piece.tidy["agent"].get("model_name") or "unknown"
            step |= {
                name: given[name] for name in ("reasoning_content", "reasoning_effort") if given.get(name)
            }
            if metrics := imported_steps.metrics_of(given.get("metrics", {})):
                step["metrics"] = metrics
            if given.get("llm_call_count", 1) != 1:
                extra["llm_call_count"] = min(given["llm_call_count"], 10**6)
            if failed := imported_steps.failed_tool_calls(given):
                extra["failed_tool_calls"] = failed
        elif source == "system":
            extra.setdefault("kind", "context" if index else "system_prompt")
        if notes:
            extra["notes"] = notes
        times = (imported_steps.time_of(later) for later in piece.tidy["steps"][index:])
        self._time = (
            imported_steps.time_of(given)
            or self._time
            or next(filter(None, times), timestamp(piece.file.at_ns))
        )
        self._drafts.append({"timestamp": self._time, "source": source, **step, "extra": extra})
        self.places.append(StepOrigin(piece, index))
        return extra

    def _whereabouts(
        self,
        piece: BundledTrajectory,
        index: int,
        thread: Thread,
        sidechain: str,
        own: Json,
        *,
        is_query: bool,
    ) -> Json:
        """A trace begins with each query on the main thread that follows something the agent did."""
        alone = f"t-{short_hash(piece.key, index)}"
        if own:
            self._trace = own["trace_id"] if self._keeps_ids else f"t-{short_hash(self.id, own['trace_id'])}"
        elif not self._trace or (is_query and thread == "main" and self._has_acted):
            self._trace, self._has_acted = alone, False
        if is_query or not index:
            self.aliases[alone, "trace"] = self._trace
        conversation = f"c-{short_hash(piece.key, own.get('conversation_id', sidechain or None))}"
        return {
            "thread": own.get("thread", thread),
            "conversation_id": own["conversation_id"] if own and self._keeps_ids else conversation,
            "trace_id": self._trace,
        }

    def _borrow_totals(self) -> None:
        """Some producers give only totals. Those go on the last call, or the run would seem to cost nothing."""
        calls = [step for step in self._drafts if step["source"] == "agent"]
        root = self._pieces[0]
        if (
            calls
            and not root.file.repeated_calls
            and not any("metrics" in step for step in root.tidy["steps"])
        ):
            totals = imported_steps.metrics_of(root.tidy.get("final_metrics", {}), "total_")
            if totals and not any("metrics" in step for step in calls):
                calls[-1]["metrics"] = totals
                for step in calls[:-1]:
                    step["extra"]["in_later_totals"] = True


def _tools(document: Json) -> dict[str, Json]:
    """In OpenAI's shape, also where the file has only the inner part."""
    given = document["agent"].get("tool_definitions", [])
    functions = (as_dict(tool.get("function")) or tool for tool in given)
    return {
        one["name"]: {"type": "function", "function": one} for one in functions if as_str(one.get("name"))
    }
