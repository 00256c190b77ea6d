"""What later calls need to know of a call, and the edges that tie it to earlier ones."""

from typing import Literal, NamedTuple

from msgspec import Struct

from witty_insight.model.call import Usage

Position = tuple[int, str]
"""When a call started, and its id."""


class Ask(Struct, frozen=True, array_like=True):
    """A text or a file in the user's role that may be the user's."""

    digest: int
    excerpt: str
    message: int
    stem: int
    """The digest of its opening words, without any numbers."""
    is_peer: bool = False
    is_on_command_line: bool = False
    reads_as_result: bool = False
    """Its wording, or that of the reply before it, says that it is the output of a tool."""
    reads_as_nudge: bool = False
    """It speaks of tools and answers as an agent does when it urges its model on."""


class Argument(Struct, frozen=True, array_like=True):
    """A text that the model gave to a tool, and that could be the prompt of a sub-agent."""

    tool: int | None
    """None for a string in code that the model wrote."""
    digest: int
    phrase: str
    """Its first words."""


class Fingerprint(Struct, frozen=True, kw_only=True, array_like=True):
    """What one call shows by itself. A digest of 0 means that there is no such thing."""

    id: str
    started_ns: int
    ended_ns: int
    profile: str
    agent: str
    agent_version: str
    client: int
    process: int
    pid: int
    host: int
    connection: str
    model: str
    usage: Usage

    is_call: bool
    """False for a warm-up."""
    understood: bool
    failed: bool
    cut_short: bool
    """The response stopped early or never came, and not for any loss of ours."""
    closed_by: str
    is_retry: bool | None
    """What its client says of that. A client may not know that its caller is trying again."""
    partial: bool
    is_cut: bool

    own_session: str
    own_parent_session: str
    own_subagent: str
    declared: Literal["", "side", "compaction"]
    sounds_like: Literal["", "housekeeping", "summary"]
    knows_injections: bool

    system: int
    """0 where the request leaves its system prompt, and perhaps its tools, to the response that it continues."""
    tools: int
    output_form: int
    """The schema that a call without tools asks its reply to have."""
    history: int
    first_input: int
    last_input: int
    replies: int
    """How many assistant messages the history has."""
    joins_midway: bool
    has_summary: bool
    has_results: bool
    """It holds results that the wire marks as such."""
    was_interrupted: bool
    """It says that the user stopped the reply or the tool before it."""
    ends_in_acknowledgement: bool
    """Its last assistant turn is a bare "OK", which the agent may have written itself."""
    asks: tuple[Ask, ...]
    ends_with_ask: bool

    response_id: int
    reply: int
    summarises: bool
    """Its reply holds the provider's summary of the history."""
    tool_names: tuple[str, ...]
    tool_id: str
    """That of its last tool call."""
    closes_turn: bool
    """It calls a tool whose name says that the turn goes back to the user."""
    writes_action: bool
    """Its text reads like a tool call."""
    is_taught: bool
    """Its prompt shows that way of calling tools, or of getting their results."""
    arguments: tuple[Argument, ...]
    phrases: tuple[str, ...]
    """Some lines of its reply that would not turn up elsewhere by chance."""
    answer_start: str

    server_conversation: int
    steers: bool
    piece: str
    replay: int
    """When its replay began. A replay has the very ids and texts of its original, and is a session of its own."""
    tags: tuple[str, ...]
    """Those that the recorder or the process was given."""
    metadata: tuple[str, ...]
    """Those in the request."""
    marks: tuple[str, ...]
    """The metadata and other fields that may tell its run from others, each as KEY=VALUE."""
    pieces: tuple[str, ...] = ()
    """The ids of the exchanges that were joined to it."""

    @property
    def position(self) -> Position:
        return self.started_ns, self.id

    @property
    def is_nameless(self) -> bool:
        """Whether only its tokens and its time can tie it to its agent's transcript."""
        return not (self.own_session and self.profile) or bool(self.replay)

    @property
    def lacks_reply(self) -> bool:
        return self.response_id != 0 and (self.partial or self.cut_short)

    @property
    def is_asked(self) -> bool:
        """A request with no messages has its question in the system prompt."""
        return bool(self.asks) or not self.history

    @property
    def acts(self) -> bool:
        return bool(self.tool_names) or self.writes_action


EdgeKind = Literal[
    "same_call",
    "own_session",
    "task",
    "started_by",
    "ran_code",
    "heard",
    "overheard",
    "wraps_query",
    "wrapped_query",
    "same_query",
    "during_tool",
    "after_loss",
    "process",
    "time",
]
"""lineage/sources.py and lineage/surroundings.py say what each means."""


class Edge(Struct, frozen=True, array_like=True):
    kind: EdgeKind
    target: str
    tool: int | None = None
    joins: bool = True
    """False if it counts only once something else has put both calls in one session."""


class Link(Struct, frozen=True, kw_only=True, array_like=True):
    """How a call relates to the calls that started before it, which it names by their ids."""

    original: str = ""
    """The record that counts, if the call was recorded twice."""
    parent: str = ""
    """The call whose reply its history holds last."""
    evidence: str = ""
    parent_turn: int = 0
    """How many later turns the history has."""
    extends_parent: bool = False
    """The parent's history comes first in this one, unchanged."""
    is_ambiguous: bool = False
    """Another run could have been the parent just as well."""
    prelude: str = ""
    """The warm-up that left the start of its prompt on the server."""
    attempt: str = ""
    """A first call that this one sends again, perhaps with more."""
    edges: tuple[Edge, ...] = ()

    retells_plan: bool = False
    """The agent wrote the last assistant turn from another call's reply, so any query comes before that turn."""
    quoting: tuple[int, ...] = ()
    """The digests of the asks that hold what another call said or was asked."""
    has_sources_query: bool = False
    """It also holds the query of a call whose reply it quotes."""

    # Each of the rest is handed down from call to call.
    root: str = ""
    """The first call of its dialogue."""
    system: int = 0
    tools: int = 0
    marks: tuple[str, ...] = ()
    """Those that have stayed the same along the dialogue."""
    opening: tuple[int, ...] = ()
    """The digests of what the dialogue was first asked."""
    query: tuple[str, ...] = ()
    """What it was last asked."""
    has_transient_end: bool = False
    """The agent ends a request with a text that it leaves out of the history afterwards."""
    is_commanded: bool = False
    """Its process was given the query on its command line."""
    is_delegated: bool = False
    """Its dialogue may be a sub-agent's, and so may be given another task."""
    is_one_of_many: bool = False
    """Its process, or its run, has had several dialogues at once."""
    settled_ns: int = 0
    """When it and all that it is tied to had ended. A session is read in this order."""

    def joined(self) -> list[str]:
        """The calls that are in its session."""
        direct = self.original, self.parent, self.prelude, self.attempt
        return [*filter(None, direct), *(edge.target for edge in self.edges if edge.joins)]


class Linked(NamedTuple):
    call: Fingerprint
    link: Link

    @property
    def setup(self) -> tuple[int, int]:
        return self.link.system, self.link.tools

    @property
    def order(self) -> tuple[int, int, str]:
        return self.link.settled_ns, self.call.started_ns, self.call.id


class Sought(NamedTuple):
    """A key that a call looked for, and how far back it looked."""

    key: int
    is_recent: bool
    since_ns: int
