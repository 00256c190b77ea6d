"""What tells a recorded session from others like it: its tags, its project, and the id that its agent gave it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from witty_insight.model.call import Call
from witty_insight.model.group import Group
from witty_insight.model.json_text import as_dict
from witty_insight.model.tags import (
    LONGEST_VALUE,
    MOST_TAGS,
    TITLE,
    Tags,
    changed,
    tags_among,
    tags_in,
    written,
)

if TYPE_CHECKING:
    from witty_insight.lineage.fingerprint import Reading

# OpenAI's and Anthropic's name for it, then Vertex AI's and Bedrock's.
_METADATA = ("metadata", "labels", "requestMetadata")
_MARKS = ("user", "safety_identifier", "seed")
_DISTINCT_ID = 16


def metadata_tags(call: Call, own_session: str) -> tuple[str, ...]:
    """Leaves out what an agent keeps there for itself: JSON, and whatever is made from its session's id."""

    def is_agents(value: str) -> bool:
        return value.startswith("{") or (len(own_session) >= _DISTINCT_ID and own_session in value)

    given = (tag for name in _METADATA for tag in tags_among(as_dict(call.fields.get(name))).items())
    return written({key: value for key, value in given if not is_agents(value)})


def run_marks(call: Call, metadata: tuple[str, ...]) -> tuple[str, ...]:
    """The metadata, and the other fields that a harness may set for each of its runs."""
    named = ((name, call.fields.get(name)) for name in _MARKS)
    return (*metadata, *(f"{name}={value}" for name, value in named if isinstance(value, str | int)))


class Labels:
    """The result does not depend on the order in which calls are added."""

    def __init__(self) -> None:
        self._metadata: dict[str, tuple[int, str]] = {}
        self._given: dict[str, tuple[int, str]] = {}
        self._changes: set[tuple[int, str]] = set()
        self._own_id: tuple[bool, int, str] | None = None
        self._place: tuple[bool, int, str, str] | None = None

    def add(self, reading: "Reading", *, is_main: bool) -> None:
        call = reading.fingerprint
        if self._place is None or (not is_main, call.started_ns) < self._place[:2]:
            self._place = not is_main, call.started_ns, *_project_and_branch(reading)
        # Metadata may differ in every call, so its first value stands. A resumed run may be given a new one.
        metadata = call.metadata if is_main else ()
        for chosen, texts, choose in ((self._metadata, metadata, min), (self._given, call.tags, max)):
            for key, value in tags_in(texts).items() if texts else ():
                chosen[key] = choose(chosen.get(key, (call.started_ns, value)), (call.started_ns, value))
        if call.own_session:
            own = not is_main, call.started_ns, call.own_session.removeprefix(f"replay-{call.replay}-")
            self._own_id = min(self._own_id or own, own)

    def change(self, changes: Iterable[tuple[int, str]]) -> None:
        """Takes the changes that were made afterwards, each with its time."""
        self._changes.update(changes)

    def applied_to(self, session: Group, title: str = "") -> Group:
        """`title` is the one that the agent gave it."""
        earliest = sorted(self._metadata.items(), key=lambda tag: (tag[1][0], tag[0]))[:MOST_TAGS]
        self._metadata = dict(earliest)
        tags: Tags = {key: value for key, (_, value) in earliest}
        tags |= tags_among({TITLE: title.strip()[:LONGEST_VALUE]})
        given = (f"{key}={value}" for key, (_, value) in sorted(self._given.items()))
        tags = changed(tags, [*given, *(change for _, change in sorted(self._changes))])
        project, branch = self._place[2:] if self._place else ("", "")
        return replace(
            session,
            tags=tags,
            agent_session_id=self._own_id[2] if self._own_id else None,
            project=project or None,
            branch=branch or None,
            sources={"wire": []},
        )


def _project_and_branch(reading: "Reading") -> tuple[str, str]:
    """The prompt comes first, since a daemon works in other folders than its own."""
    process, profile = reading.call.exchange.process, reading.profile
    folder, branch = (reading.stated(patterns) for patterns in (profile.folder, profile.branch))
    if process and process.project and f"{folder or process.cwd}/".startswith(f"{process.cwd}/"):
        return process.project, process.branch or branch
    return folder or (process.cwd if process else ""), branch
