"""The variables that send the command's traffic to the proxy."""

import re
from collections.abc import Iterable, Mapping

_PLAIN_MODEL_URL = re.compile(
    r"http://[^\s/]+(:11434|(/\S*)?/(v\d\w*|api/chat|api/generate|completions?)\b)|(BASE_URL|API_BASE)=http://"
)
_PLAIN = ("http_proxy", "all_proxy", "ALL_PROXY")


def proxy_variables(url: str, words: Iterable[str], environment: Mapping[str, str]) -> dict[str, str]:
    """NO_PROXY is emptied so that local models are recorded too; the proxy itself honours the user's.

    For plain HTTP, the runtimes read HTTP_PROXY, while curl, wget and git read only http_proxy. No proxy can show
    them a refused connection, and agents use them to see whether a server is up. So they get it only if the
    command names a model on plain HTTP, or if they would go through a proxy anyway. wrappers.py
    gives it to their other model calls.
    """
    names = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", *(name for name in _PLAIN if name in environment)]
    settings = (f"{name}={value}" for name, value in environment.items())
    if "OLLAMA_HOST" in environment or any(map(_PLAIN_MODEL_URL.search, (*words, *settings))):
        names.append("http_proxy")
    return dict.fromkeys(names, url) | {"no_proxy": "", "NO_PROXY": "", "NODE_USE_ENV_PROXY": "1"}
