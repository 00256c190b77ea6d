"""Whatever an agent does to its history, and in whatever words, the trajectory is that of the plain dialogue."""

import copy
import json
import random
import string

import pytest

from tests.support.dialogue import SECOND, Agent, Wire, documents


def words(rng, most=9):
    count = rng.randint(3, most)
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 8))) for _ in range(count))


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def last_query(messages):
    return max(at for at, message in enumerate(messages) if message.get("is_query"))


def transient_tail(rng):
    text = words(rng)
    return lambda messages: [*messages, user(text)]


def changing_transient_tail(rng):
    return lambda messages: [*messages, user(words(rng))]


def transient_note_before_the_query(rng):
    def rewrite(messages):
        at = last_query(messages)
        return [*messages[:at], user(words(rng)), *messages[at:]]

    return rewrite


def rewritten_ids(rewrite_id):
    def rewrite(messages):
        for message in messages:
            for call in message.get("tool_calls", []):
                call["id"] = rewrite_id(call["id"])
            if "tool_call_id" in message:
                message["tool_call_id"] = rewrite_id(message["tool_call_id"])
        return messages

    return rewrite


def ids_without_punctuation(rng):
    return rewritten_ids(lambda id: id.replace("_", ""))


def fresh_ids(rng):
    made = {}
    return rewritten_ids(lambda id: made.setdefault(id, f"t{rng.getrandbits(40)}"))


def results_with_ids_of_their_own(rng):
    return lambda messages: [
        message | {"tool_call_id": "r" + message["tool_call_id"][-4:]}
        if message["role"] == "tool"
        else message
        for message in messages
    ]


def moving_files(rng):
    """Examples come first, and the files' current contents just before the latest query."""
    examples, reply = [user(words(rng)), assistant(words(rng, 4))], words(rng, 4)

    def rewrite(messages):
        at = last_query(messages)
        return [*examples, *messages[:at], user(words(rng)), assistant(reply), *messages[at:]]

    return rewrite


def after_each(is_anchor, text_for):
    def rewrite(messages):
        added = []
        for at, message in enumerate(messages):
            is_last_of_run = messages[at + 1 :][:1] == [] or messages[at + 1]["role"] != message["role"]
            added += [message, user(text_for(at))] if is_anchor(message, is_last_of_run) else [message]
        return added

    return rewrite


def nudge_after_each_query(rng):
    text = words(rng)
    return after_each(lambda message, _: message.get("is_query"), lambda _: text)


def changing_nudge_after_each_result(rng):
    texts = [words(rng) for _ in range(100)]
    return after_each(lambda message, is_last: message["role"] == "tool" and is_last, texts.__getitem__)


REWRITES = [
    transient_tail,
    changing_transient_tail,
    transient_note_before_the_query,
    moving_files,
    nudge_after_each_query,
    changing_nudge_after_each_result,
]
ID_REWRITES = [ids_without_punctuation, fresh_ids, results_with_ids_of_their_own]


class Rewriting(Agent):
    rewrites = ()

    def request(self):
        messages = copy.deepcopy(self.history)
        for rewrite in self.rewrites:
            messages = rewrite(messages)
        whole = super().request()
        sent = [{name: value for name, value in one.items() if name != "is_query"} for one in messages]
        return whole | {"messages": whole["messages"][:1] + sent}


def run(seed, rewrites=(), name="a"):
    rng, wire = random.Random(f"{seed}{name}"), Wire(name)
    agent = Rewriting(wire)
    agent.rewrites = [make(random.Random(f"{seed}{make.__name__}")) for make in rewrites]
    for _ in range(rng.randint(2, 3)):
        wire.now_ns += rng.choice([0, 20]) * SECOND
        agent.user(words(rng)).history[-1]["is_query"] = True
        for _ in range(rng.randint(0, 3)):
            calls = [("read", {"path": words(rng, 3)}) for _ in range(rng.randint(1, 2))]
            agent.reply(None, *calls).result(*(words(rng) for _ in calls))
            wire.now_ns += rng.choice([0, 20]) * SECOND
        agent.reply(words(rng))
    return wire.exchanges


def story(found):
    """For each document, what the user and the model said and what the tools returned."""
    return [
        [
            (
                step["source"],
                step["extra"]["thread"],
                step["message"],
                [(call["tool_call_id"], call["arguments"]) for call in step.get("tool_calls", [])],
                step.get("observation"),
            )
            for step in document["steps"]
            if step["source"] != "system"
        ]
        for document in found
    ]


def assert_same_story(plain, rewritten):
    for kind in ("trace", "conversation"):
        assert story(documents(rewritten, kind=kind)) == story(documents(plain, kind=kind))
    (session,) = documents(*([exchange] for exchange in rewritten))
    assert [session] == documents(rewritten)
    assert session["extra"]["complete"], session["notes"]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rewrite", REWRITES + ID_REWRITES)
def test_one_rewrite_changes_nothing(seed, rewrite):
    assert_same_story(run(seed), run(seed, [rewrite]))


@pytest.mark.parametrize("seed", range(5, 25))
def test_rewritten_ids_and_a_rewritten_history_change_nothing(seed):
    rng = random.Random(seed)
    assert_same_story(run(seed), run(seed, [rng.choice(ID_REWRITES), rng.choice(REWRITES)]))


@pytest.mark.parametrize("seed", range(5))
def test_two_runs_of_a_rewriting_agent_stay_apart(seed):
    rewrites = [fresh_ids, transient_tail]
    apart = [story(documents(run(seed, name=name)))[0] for name in "ab"]
    together = story(documents([*run(seed, rewrites, "a"), *run(seed, rewrites, "b")]))
    assert sorted(map(json.dumps, together)) == sorted(map(json.dumps, apart))


@pytest.mark.parametrize("seed", range(8))
def test_turns_that_are_retold_after_a_hand_off_are_no_queries(seed):
    rng, wire = random.Random(seed), Wire()
    lead_in, queries, answers = words(rng), [words(rng), words(rng)], [words(rng), words(rng)]
    path, tool = words(rng, 3), words(rng, 3).replace(" ", "_")
    first = (
        Agent(wire, tools=("read", tool)).user(queries[0]).read(path, "A").reply(None, (tool, {"to": "b"}))
    )
    second = Agent(wire, system="You write.", tools=()).user(queries[0])
    for told in (f"read {path}", "read: A", f"{tool} {{'to': 'b'}}", words(rng)):
        second.user(f"{lead_in}, so to speak: {told}")
    second.reply(answers[0])
    first.result("ok").user(f"{lead_in}, so to speak: {answers[0]}").user(queries[1]).reply(answers[1])
    for batches in ([wire.exchanges], [[exchange] for exchange in wire.exchanges]):
        (steps,) = story(documents(*batches, kind="conversation"))
        assert [(source, thread, message) for source, thread, message, *_ in steps if message] == [
            (source, "main", message)
            for query, answer in zip(queries, answers, strict=True)
            for source, message in (("user", query), ("agent", answer))
        ]
