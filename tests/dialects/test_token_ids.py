"""Token ids and log probabilities, from the wire to ATIF."""

import json
import random

import pytest

from tests.dialects.wire import read, sse
from tests.support.commands import answer, document, witty
from tests.support.dialogue import Agent, Wire
from tests.support.fleet import record
from tests.support.product import PLANTED_KEY, stored_bytes
from witty_insight.atif.reading import read as read_document
from witty_insight.atif.writing import write
from witty_insight.model.call import TokenIds
from witty_insight.paths import default_place, settings_folder
from witty_insight.query import open_store

CHAT, ASK = "/v1/chat/completions", {"model": "m", "messages": [{"role": "user", "content": "Q"}]}
RATED = [{"token": "a", "logprob": -0.5}, {"token": "b", "logprob": 0}]
ALL, ONLY_RATED = TokenIds([1, 2], [7, 8], [-0.5, 0]), TokenIds(logprobs=[-0.5, 0])


def whole(prompt=(1, 2), text="ab", rated=RATED):
    choice = {"message": {"content": text}, "token_ids": [7, 8], "logprobs": {"content": rated}}
    other = {"index": 1, "message": {"content": "c"}, "token_ids": [9]}
    return {"prompt_token_ids": prompt, "choices": [choice | {"finish_reason": "stop"}, other]}


def streamed():
    deltas = [
        {"choices": [{"delta": {"content": one["token"]}, "token_ids": [id], "logprobs": {"content": [one]}}]}
        for id, one in zip((7, 8), RATED, strict=True)
    ]
    return sse([{"prompt_token_ids": [1, 2], "choices": [{"delta": {"role": "assistant"}}]}, *deltas])


PLAIN = {
    "text": "ab",
    "prompt_token_ids": [1, 2],
    "token_ids": [7, 8],
    "logprobs": {"token_logprobs": [-0.5, 0]},
}
OUTPUT = {
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "ab", "logprobs": RATED}]}]
}
DELTAS = [{"type": "response.output_text.delta", "delta": one["token"], "logprobs": [one]} for one in RATED]
CHOSEN = {"chosenCandidates": [{"tokenId": 7, "logProbability": -0.5}, {"tokenId": 8}]}


@pytest.mark.parametrize(
    ("path", "sent", "response", "expected"),
    [
        (CHAT, ASK, whole(), ALL),
        (CHAT, ASK, streamed(), ALL),
        (CHAT, ASK, whole(rated=[*RATED, {"logprob": None}]), TokenIds([1, 2], [7, 8])),
        (CHAT, ASK, {"choices": [{"message": {"content": "a"}, "logprobs": None, "token_ids": []}]}, None),
        ("/v1/completions", {"prompt": "Q"}, {"choices": [PLAIN]}, ALL),
        ("/v1/completions", {"prompt": "Q", "echo": True}, {"choices": [PLAIN]}, TokenIds([1, 2], [7, 8])),
        ("/v1/responses", {"input": "Q"}, OUTPUT, ONLY_RATED),
        (
            "/v1/responses",
            {"input": "Q"},
            sse([*DELTAS, {"type": "response.completed", "response": OUTPUT}]),
            ONLY_RATED,
        ),
        ("/api/chat", ASK, {"message": {"content": "ab"}, "logprobs": RATED, "done": True}, ONLY_RATED),
        (
            "/v1beta/models/m:generateContent",
            {"contents": []},
            {"candidates": [{"logprobsResult": CHOSEN}]},
            TokenIds([], [7, 8], [-0.5, 0]),
        ),
    ],
)
def test_each_format(path, sent, response, expected):
    body = response if isinstance(response, bytes) else json.dumps(response).encode()
    assert read(path, sent, body).reply.token_ids == expected


def session(calls, with_ids, query="Q"):
    """Each prompt is the one before it and 500 tokens more."""
    agent, rng, prompt = Agent(Wire(), headers={"x-session-id": "one"}), random.Random(0), []
    for call in range(calls):
        prompt = prompt + rng.choices(range(150_000), k=500)
        agent.wire.send(
            agent.user(f"{query} {call}").request(), whole(prompt if with_ids else None), **agent.options
        )
        agent.invent("ab")
    return agent.wire.exchanges, prompt


def test_the_export_has_them_and_the_store_holds_each_id_about_once(tmp_path):
    exchanges, prompt = session(60, with_ids=True)
    record(exchanges)
    exported = document("session", "last")
    assert exported["steps"][-1]["metrics"] == {
        "prompt_token_ids": prompt,
        "completion_token_ids": [7, 8],
        "logprobs": [-0.5, 0],
    }
    assert write(read_document(exported)) == exported
    with open_store(default_place()) as store:
        assert (
            store.exchange(exported["steps"][-1]["extra"]["call_id"]).response_body
            == exchanges[-1].response_body
        )
    # The responses held 915,000 ids, which take 2.5 MB when each response is compressed by itself.
    assert default_place().stat().st_size < 900_000


def test_pruning_another_session_spares_them():
    exchanges, prompt = session(3, with_ids=True)
    record([*exchanges, *Agent(Wire("b"), "Other.").user("Other").reply("Done").wire.exchanges])
    kept, other = sorted(answer("list"), key=lambda one: -one["calls"])
    witty("prune", "--session", other["id"])
    assert document("session", kept["id"])["steps"][-1]["metrics"]["prompt_token_ids"] == prompt


def test_tokens_that_would_spell_out_a_secret_are_not_stored():
    wire, halves = Wire(), (PLANTED_KEY[:15], PLANTED_KEY[15:])
    rated = [{"token": half, "bytes": list(half.encode()), "logprob": -1} for half in halves]
    headers = {"authorization": f"Bearer {PLANTED_KEY}"}
    wire.send(
        Agent(wire).user(PLANTED_KEY).request(), whole([90210, 90211], PLANTED_KEY, rated), headers=headers
    )
    record(wire.exchanges)
    assert document("session", "last")["steps"][-1]["metrics"] == {"logprobs": [-1, -1]}
    stored = stored_bytes(default_place())
    assert not [text for text in (*halves, "90210, 90211", str(rated[1]["bytes"])) if text.encode() in stored]


def test_redacting_again_takes_out_the_ids_of_a_prompt_with_a_newly_known_secret():
    exchanges, prompt = session(2, with_ids=True, query="the word is heron")
    record(exchanges)
    assert str(prompt[:9])[1:-1].encode() in stored_bytes(default_place())
    (settings_folder() / "secrets.txt").parent.mkdir(parents=True, exist_ok=True)
    (settings_folder() / "secrets.txt").write_text("heron\n")
    witty("rebuild", "--redact")
    assert "prompt_token_ids" not in document("session", "last")["steps"][-1]["metrics"]
    assert str(prompt[:9])[1:-1].encode() not in stored_bytes(default_place())
