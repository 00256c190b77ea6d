"""A call: an exchange that a dialect has read into a request and a reply, in terms that all formats share."""

from typing import ClassVar, Literal

from msgspec import Struct

from witty_insight.model.exchange import Exchange
from witty_insight.model.json_text import Json
from witty_insight.model.message import History, Message
from witty_insight.model.plans import QuotaReading

Thread = Literal["main", "subagent", "side"]
Kind = Literal["session", "trace", "conversation"]


class Usage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A call's token counts. None means that the provider did not give that count."""

    prompt_tokens: int | None = None
    """Includes cache reads and writes."""
    completion_tokens: int | None = None
    """Includes reasoning."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    """The part of the cache writes that is kept, and priced, for an hour."""
    cache_write_12h_tokens: int | None = None
    """The part of the cache writes that is kept, and priced, for twelve hours."""
    reasoning_tokens: int | None = None
    input_audio_tokens: int | None = None
    """The part of the prompt that is sound."""
    cached_audio_tokens: int | None = None
    output_audio_tokens: int | None = None
    output_image_tokens: int | None = None


class TokenIds(Struct, frozen=True, omit_defaults=True):
    """The tokens of a call as the model's server numbered and rated them, under ATIF's names."""

    prompt_token_ids: list[int] = []
    completion_token_ids: list[int] = []
    logprobs: list[float] = []


class AdvisorPass(Struct, frozen=True):
    """Work that another model did within a call. It is billed at that model's price, beside the call's counts."""

    model: str
    usage: Usage


class Billing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a response says of its price, apart from its token counts."""

    TERMS: ClassVar = ("service_tier", "speed", "region")

    stated_cost_usd: float | None = None
    service_tier: str = ""
    speed: str = ""
    region: str = ""
    """Where the provider says that the model ran."""
    web_searches: int = 0
    file_searches: int = 0
    billed_tokens: Usage | None = None
    """The counts that are charged for, if they differ from those that the model read and wrote."""
    advisor_passes: tuple[AdvisorPass, ...] = ()


class Request(Struct, frozen=True, kw_only=True):
    model: str = ""
    system: tuple[Message, ...] = ()
    """The system prompt, if it has a field of its own. Otherwise it is the history's `preamble`."""
    tools: tuple[Json, ...] = ()
    """The tool definitions, in the shape of OpenAI's functions."""
    history: History = History()
    previous_response_id: str = ""
    server_conversation: str = ""
    """The id of a history that the provider keeps."""
    generates: bool = True
    """False for a warm-up, which only leaves a prompt on the server for later calls to refer to."""
    steers: bool = False
    """True for words that the user sent while a response ran. They are answered with that response's settings."""
    piece: Literal["", "input", "reply"] = ""
    """Set if this is only a part of a call: input that is sent ahead, or the fetch of a background reply."""
    compacts: bool = False
    """True if it asks the provider for a summary to replace the history."""
    fills_cache: bool = False
    """True if it allows no output, and is sent only so that the provider caches its prompt."""
    reasoning_effort: str = ""


class Reply(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str = ""
    model: str = ""
    message: Message = Message("assistant", ())
    alternatives: tuple[Message, ...] = ()
    """The further choices, when the request asked for several."""
    items: dict[str, Message] = {}
    """The parts of the message that a later request can refer to, by their signatures."""
    finish_reason: str = ""
    """Why the reply ended, in the provider's own word."""
    finish_detail: str = ""
    """What the provider adds to that word, such as why it refused."""
    refused: bool = False
    usage: Usage = Usage()
    billing: Billing = Billing()
    token_ids: TokenIds | None = None
    cache_miss: str = ""
    """Why the cache missed, in the provider's own word."""
    quota: tuple[QuotaReading, ...] = ()
    error: str | None = None
    history_lapsed: bool = False
    """True if the error only says that the provider has forgotten the history, and wants it sent whole."""
    finished: bool = False
    """True if the response reached its end, as far as its format can show."""
    streamed: bool = False
    problems: tuple[str, ...] = ()
    """One sentence for each thing that could not be read."""


class Call(Struct, frozen=True, kw_only=True):
    id: str
    exchange: Exchange
    """The exchange that it was read from, without its bodies."""
    dialect: str
    """The name of the dialect that read it, or an empty string if none could."""
    fields: Json
    """The request's JSON, for profiles to look into."""
    request: Request
    is_cut: bool = False
    """True if only the start of the request is known, or nothing of it."""
    reply: Reply


def total(*counts: int | None) -> int | None:
    """The sum of the counts that are known, or None if none is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
