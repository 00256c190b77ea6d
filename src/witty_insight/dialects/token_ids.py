"""The token ids and log probabilities in a response. The formats differ only in where they put them."""

import re
from typing import Any

from witty_insight.model.call import TokenIds
from witty_insight.model.json_text import Json, as_dict, as_dicts, as_list

# Most responses have these fields, but null or empty. Two patterns that start with a word are quicker than one.
_FILLED = (re.compile(rb'token_ids":\s*\[\s*\d'), re.compile(rb'ogprobs(?:Result)?":\s*(?:\{|\[\s*[^\s\]])'))


def read_token_ids(body: bytes, events: list[Json], fields: Json) -> TokenIds | None:
    """Gives those of the first choice."""
    if not any(pattern.search(body) for pattern in _FILLED):
        return None
    prompt, completion, logprobs = list[Any](), list[Any](), list[Any]()
    for holder in (holder for event in events for holder in _holders(event)):
        prompt = prompt or as_list(holder.get("prompt_token_ids"))
        completion += as_list(holder.get("token_ids"))
        given = holder.get("logprobs")
        logprobs += as_list(as_dict(given).get("token_logprobs"))
        for token in as_dicts(as_dict(given).get("content") or as_dict(given).get("refusal") or given):
            logprobs.append(token.get("logprob"))
        for token in as_dicts(as_dict(holder.get("logprobsResult")).get("chosenCandidates")):
            # Gemini leaves out a number that is 0.
            logprobs.append(token.get("logProbability", 0))
            completion += [token["tokenId"]] if "tokenId" in token else []
    # With `echo` they begin with those of the prompt.
    found = TokenIds(
        _all(prompt, int), _all(completion, int), [] if fields.get("echo") else _all(logprobs, float)
    )
    return found if found != TokenIds() else None


def _holders(event: Json) -> list[Json]:
    """The objects of an event that may have tokens of the first choice."""
    if "type" in event:
        # The last events of a stream of Responses repeat its deltas.
        return [event] if event["type"] == "response.output_text.delta" else []
    choices = (one for name in ("choices", "candidates") for one in as_dicts(event.get(name)))
    texts = (text for item in as_dicts(event.get("output")) for text in as_dicts(item.get("content")))
    return [event, *(choice for choice in choices if not choice.get("index")), *texts]


def _all(values: list[Any], kind: type) -> list[Any]:
    """One that is missing would shift the rest."""
    return values if {*map(type, values)} <= {int, kind} else []
