"""The name and version of the agent that made a call."""

import re
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from witty_insight.lineage.profile import Profile, first_value
from witty_insight.model.call import Call
from witty_insight.model.exchange import header

UNKNOWN = "unknown"

_PRODUCT_HEADERS = ("user-agent", "x-goog-api-client", "x-dashscope-useragent")
_TITLE_HEADERS = ("x-title", "x-openrouter-title", "x-app-name", "x-client-name", "originator")
_LONGEST_HEADER = 1000
_LONGEST_TITLE = 80

_COMMENT = re.compile(r"\([^()]*\)")
_PRODUCT = re.compile(r"(?<![^\s;,])(?:@[\w-]+/)?([A-Za-z][\w.-]+)/v?(\d[\w.+-]*)")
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
    r"|ai|genai|vertex-genai-modules|huggingface_hub|hf_hub|transformers|torch|urllib3?|requests|undici|axios|got"
    r"|(lib)?curl|wget|reqwest|hyper|faraday|bun|deno|cpython|pypy|openssl|postmanruntime|reactornetty|unknown"
    r"|linux|darwin|macos|windows|android|ios|cfnetwork|dalvik|platform|os|ua|md|lang|cfg|exec-env|runtime"
    r"|mozilla|applewebkit|(headless)?chrome|chromium|safari|gecko|firefox|edg|opr|electron|mobile|version",
    re.IGNORECASE,
)
_INTERPRETER = re.compile(r"(python|pypy|node|bun|deno|ruby|perl|php|(ba|z|da)?sh)[\d.]*")


class Stated(NamedTuple):
    """What a header says of the agent."""

    header: str
    name: str
    version: str = ""


def identify(call: Call, profile: Profile) -> tuple[str, str]:
    said = stated(call)
    if profile.name:
        version = said.version if said and _is_same(said.name, profile.name) else ""
        return profile.name, first_value(profile.version, call) or version or UNKNOWN
    if said:
        return said.name, said.version or UNKNOWN
    return program(call.exchange.process.command if call.exchange.process else ()), UNKNOWN


def stated(call: Call) -> Stated | None:
    """A title is the application's own, whereas a product may be the framework under it."""
    headers = call.exchange.request_headers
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


def program(command: tuple[str, ...]) -> str:
    """The script or module, where the executable is an interpreter."""
    if not command:
        return UNKNOWN
    executable = PurePosixPath(command[0]).name
    if not _INTERPRETER.fullmatch(executable):
        return executable or UNKNOWN
    for before, word in pairwise(command):
        if word in ("-c", "-e", "--eval"):
            break
        if before == "-m":
            return word
        if not word.startswith("-") and before not in ("-X", "-W", "-r", "--require") and word != "run":
            return PurePosixPath(word).stem or executable
    return executable
