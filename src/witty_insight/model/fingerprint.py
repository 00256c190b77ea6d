"""What linking needs to know of one call. It depends on no other call."""

from typing import Literal

from msgspec import Struct

from witty_insight.model.call import Usage

DISTINCT_TEXT = 24


class Seek(Struct, frozen=True, array_like=True):
    """A key under which an earlier call would have offered the reply that this history holds."""

    key: int
    evidence: str
    turn: int = 0
    """How many later turns the history has."""
    before: int = 0
    """The digest of the history before that reply."""


def is_distinct(text: str, length: int) -> bool:
    """Counted in bytes, since a Chinese character says as much as a short word."""
    return len(text[:length].encode("utf-8", "replace")) >= length


class Ask(Struct, frozen=True, array_like=True):
    """A part in the user's role that may be the user's."""

    digest: int
    excerpt: str
    message: int
    is_peer: bool = False
    stem: int = 0
    """The digest of its opening words, without any numbers."""
    is_on_command_line: bool = False
    is_output: bool = False
    """It holds what a program prints, such as a traceback."""


class Task(Struct, frozen=True, array_like=True):
    """An argument of a tool call, which could be the prompt of a sub-agent."""

    tool: int | None
    """None for a call that the model wrote as text."""
    digest: int
    excerpt: str


class Fingerprint(Struct, frozen=True, kw_only=True, array_like=True):
    id: str
    started_ns: int
    ended_ns: int
    profile: str = ""
    agent: str
    agent_version: str
    client: int
    process: int = 0
    pid: int = 0
    process_started_ns: int = 0
    ancestors: tuple[int, ...] = ()
    host: int
    relays: bool = False
    model: str
    usage: Usage
    is_call: bool = True
    understood: bool = True
    failed: bool = False
    cut_short: bool = False
    """The response stopped early, and not for any loss of ours."""
    partial: bool = False
    is_cut: bool = False

    own_session: str = ""
    own_parent_session: str = ""
    own_subagent: str = ""
    declared: Literal["", "side", "compaction"] = ""
    housekeeping: bool = False
    knows_injections: bool = False

    system: int
    """0 where the request leaves its system prompt, and perhaps its tools, to the response that it continues."""
    tools: int = 0
    history: int
    first_input: int = 0
    last_input: int
    replies: int = 0
    """How many assistant messages the history has."""
    shorter: tuple[int, ...] = ()
    """The digests of the history without its last few messages, back to the model's last word."""
    joins_midway: bool = False
    has_summary: bool = False
    has_results: bool = False
    was_interrupted: bool = False
    """Its last tool result says that the tool was stopped."""
    ends_in_acknowledgement: bool = False
    """Its last assistant turn is a bare "OK", which the agent may have written itself."""
    asks: tuple[Ask, ...] = ()
    earlier_asks: tuple[Ask, ...] = ()
    """Those before the last assistant turn."""
    ends_with_ask: bool = False
    lead: tuple[int, ...] = ()
    """The digests of the first texts of a short history, where a summary would be."""
    seeks: tuple[Seek, ...] = ()

    response_id: int = 0
    reply: int = 0
    summarises: bool = False
    """Its reply holds the provider's summary of the history."""
    offers: tuple[int, ...] = ()
    tool_calls: int = 0
    tool_names: tuple[str, ...] = ()
    closes_turn: bool = False
    """It calls a tool that hands the turn back to the user."""
    tasks: tuple[Task, ...] = ()
    answer: str = ""
    answer_end: str = ""
    answer_digest: int = 0

    server_conversation: int = 0
    steers: bool = False
    piece: str = ""
    pieces: tuple[str, ...] = ()
    """The ids of the exchanges that were joined to it."""
    replay: int = 0
    """When its replay began. A replay has the very ids and texts of its original, and is a session of its own."""
    tags: tuple[str, ...] = ()
    """Those that the recorder or the process was given."""
    metadata: tuple[str, ...] = ()
    """Those in the request."""

    @property
    def lacks_reply(self) -> bool:
        return self.response_id != 0 and (self.partial or self.cut_short)

    @property
    def has_distinct_answer(self) -> bool:
        return is_distinct(self.answer, DISTINCT_TEXT)
