"""An exchange, understood."""

from typing import Literal

from msgspec import Struct

from witty_insight.model.exchange import Exchange
from witty_insight.model.json_text import Json
from witty_insight.model.message import History, Message

Thread = Literal["main", "subagent", "side"]
Kind = Literal["session", "trace", "conversation"]


class Usage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None means that the wire did not say."""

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


class AdvisorPass(Struct, frozen=True):
    """Work that another model did within a call. It is billed at that model's price, beside the call's counts."""

    model: str
    usage: Usage


class Billing(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a response says of its price, apart from its token counts."""

    stated_cost_usd: float | None = None
    service_tier: str = ""
    speed: str = ""
    region: str = ""
    """Where the provider says that the model ran."""
    web_searches: int = 0
    file_searches: int = 0
    billed_tokens: Usage | None = None
    """Where the provider charges for other counts than those that the model read and wrote."""
    advisor_passes: tuple[AdvisorPass, ...] = ()


class Request(Struct, frozen=True, kw_only=True):
    model: str = ""
    system: tuple[Message, ...] = ()
    """From a field of its own. System messages in the history are its preamble."""
    tools: tuple[Json, ...] = ()
    """In OpenAI's function shape."""
    history: History = History()
    previous_response_id: str = ""
    server_conversation: str = ""
    """The id of a history that the provider keeps."""
    generates: bool = True
    """False for a warm-up, which only leaves a prompt on the server for later calls to refer to."""
    steers: bool = False
    """The user's words while a response ran. The server answers them with that response's settings."""
    piece: Literal["", "input", "reply"] = ""
    """It is no call, but sends a later call's input ahead, or fetches an earlier one's reply."""
    compacts: bool = False
    """It asks the provider for a summary to replace the history."""
    fills_cache: bool = False
    """It allows no output, and is sent only so that the provider caches its prompt."""
    reasoning_effort: str = ""


class Reply(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str = ""
    model: str = ""
    message: Message = Message("assistant", ())
    alternatives: tuple[Message, ...] = ()
    """The further choices, when the request asked for several."""
    finish_reason: str = ""
    """In the provider's own word."""
    finish_detail: str = ""
    """What the provider adds to that word, such as why it refused."""
    refused: bool = False
    usage: Usage = Usage()
    billing: Billing = Billing()
    error: str | None = None
    history_lapsed: bool = False
    """The error only says that the provider no longer has the history, so the client should send it whole."""
    finished: bool = False
    """The response reached its end, as far as its format can show."""
    streamed: bool = False
    problems: tuple[str, ...] = ()
    """What could not be read, a sentence each."""


class Call(Struct, frozen=True, kw_only=True):
    id: str
    exchange: Exchange
    """Without its bodies."""
    dialect: str
    """Empty if none understood it."""
    fields: Json
    """The request's JSON, for profiles to look into."""
    request: Request
    is_cut: bool = False
    """Only the start of the request is known, or nothing of it."""
    reply: Reply


def total(*counts: int | None) -> int | None:
    """The sum of the counts that are known, or None if none is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
