"""The name and version of the agent that made a call."""

import re
from functools import lru_cache
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from witty_insight.lineage.profile import Profile, Rule, RuleReader
from witty_insight.model.call import Call
from witty_insight.model.exchange import Headers, header

UNKNOWN = "unknown"

_PRODUCT_HEADERS = ("user-agent", "x-goog-api-client", "x-dashscope-useragent")
_TITLE_HEADERS = ("x-title", "x-openrouter-title", "x-app-name", "x-client-name", "originator")
_NAMING = frozenset(_PRODUCT_HEADERS + _TITLE_HEADERS)
_LONGEST_HEADER = 1000
_LONGEST_TITLE = 80

_COMMENT = re.compile(r"\([^()]*\)")
_PRODUCT = re.compile(r"(?<![^\s;,])(?:@[\w-]+/)?([A-Za-z][\w.-]+)/(?:[a-z]+/)?v?(\d[\w.+-]*)")
# The name of a library or a platform says nothing of the agent that is built on it.
_LIBRARY = re.compile(
    # By its form.
    r"(.*[-_. ])?(sdk|lib|bindings|python|py|js|go|java|ruby|rust|rs|dotnet|php|node|nodejs)"
    r"|.*(http|[-_.]sdk[-_.]|pythonbindings|(api|rest|python|js)[-_.]?client).*"
    # Makers of clients, and languages, with whatever follows.
    r"|((async)?(azure)?(openai|anthropic)\w*|groq|cerebras|cohere|together|mistral(ai)?|ollama|dashscope"
    r"|litellm|langchain\w*|llama[-_]?index|boto(3|core)?|aiobotocore|aws|azsdk|gl|grpc|gax|gapic|gccl"
    r"|google-(genai|api|cloud|auth)|python|go|java|node|ruby|dart|php|ktor)([-_.: ].*)?"
    # Other clients and runtimes, systems, and what browsers and AWS's clients say of themselves.
    r"|cli|client|app|ai|genai|vertex-genai-modules|huggingface_hub|hf_hub|transformers|torch|urllib3?|requests|undici|axios|got"
    r"|(lib)?curl|wget|reqwest|hyper|faraday|bun|deno|cpython|pypy|openssl|postmanruntime|reactornetty|unknown"
    r"|linux|darwin|macos|windows|android|ios|cfnetwork|dalvik|platform|os|ua|md|lang|cfg|exec-env|runtime"
    r"|mozilla|applewebkit|(headless)?chrome|chromium|safari|gecko|firefox|edg|opr|electron|mobile|version",
    re.IGNORECASE,
)
_NAME = r"((?!AI\b|LLM\b)[A-Z]\w+(?: [A-Z]\w+){0,2})"
_CALLED = (
    Rule("system", rf"\AYou are (?:the )?{_NAME}[,.]"),
    Rule("system", rf"\AYou are (?:an? |the )?{_NAME}"),
)
# A script with such a name is known by the package that it is in.
_ENTRY_POINT = re.compile(r"cli|main|index|__main__|bin|dist|build|src|lib|bundle")
_INTERPRETER = re.compile(r"(python|pypy|node|bun|deno|ruby|perl|php|(ba|z|da)?sh)[\d.]*")


class Stated(NamedTuple):
    """What a header says of the agent."""

    header: str
    name: str
    version: str = ""


def identify(call: Call, profile: Profile, rules: RuleReader) -> tuple[str, str]:
    said = stated(call)
    if profile.name:
        version = said.version if said and _is_same(said.name, profile.name) else ""
        return profile.name, rules.first(profile.version) or version or UNKNOWN
    command = call.exchange.process.command if call.exchange.process else ()
    script, called = program(command), rules.first(_CALLED)
    if called and not (said and _opens_alike(said.name, called)):
        # A name in prose may be a persona's. It beats a header only if the request or the process has it too.
        word = called.split()[0].lower()
        is_confirmed = any(
            word in re.split(r"[\W_]+", text.lower()) for text in (*rules.headers, *command[:2])
        )
        if is_confirmed or (
            not said and script == UNKNOWN and rules.first(_CALLED[:1]) and not rules.first(profile.role)
        ):
            return "-".join(called.lower().split()), UNKNOWN
    return (said.name, said.version or UNKNOWN) if said else (script, UNKNOWN)


def _opens_alike(name: str, called: str) -> bool:
    return name.lower().startswith(called.split()[0].lower())


def stated(call: Call) -> Stated | None:
    """A title is the application's own, whereas a product may be the framework under it."""
    return _stated(tuple([pair for pair in call.exchange.request_headers if pair[0] in _NAMING]))


@lru_cache(maxsize=256)
def _stated(headers: Headers) -> Stated | None:
    products = [
        Stated(name, found[1], found[2])
        for name in _PRODUCT_HEADERS
        for found in _PRODUCT.finditer(_COMMENT.sub(" ", header(headers, name)[:_LONGEST_HEADER]))
        if not _LIBRARY.fullmatch(found[1])
    ]
    for name in _TITLE_HEADERS:
        title = header(headers, name).strip()
        if 0 < len(title) <= _LONGEST_TITLE and not _LIBRARY.fullmatch(title):
            return next((one for one in products if _is_same(one.name, title)), Stated(name, title))
    return next(iter(products), None)


def _is_same(one: str, other: str) -> bool:
    return re.sub(r"[\W_]", "", one.lower()) == re.sub(r"[\W_]", "", other.lower())


@lru_cache(maxsize=256)
def program(command: tuple[str, ...]) -> str:
    """The script or module, where the executable is an interpreter."""
    if not command:
        return UNKNOWN
    executable = PurePosixPath(command[0]).name.lstrip(".").removesuffix(".exe")
    if not _INTERPRETER.fullmatch(executable):
        return executable or UNKNOWN
    for before, word in pairwise(command):
        if word in ("-c", "-e", "--eval"):
            break
        if before == "-m":
            return word
        if not word.startswith("-") and before not in ("-X", "-W", "-r", "--require") and word != "run":
            script = PurePosixPath(word)
            names = (name.lstrip(".") for name in (script.stem, *reversed(script.parent.parts)))
            return next(
                (name for name in names if name.strip("/") and not _ENTRY_POINT.fullmatch(name)),
                script.stem or executable,
            )
    return executable
