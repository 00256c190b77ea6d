"""The official SDKs, recorded against llama.cpp and a real model. Nothing here is scripted."""

import json
import sys
from pathlib import Path
from urllib.error import HTTPError

import pytest

from tests.support.ebpf import require_ebpf
from tests.support.harbor import assert_valid_atif
from tests.support.network import in_private_network, run_to_end
from tests.support.parts import require
from tests.support.product import (
    PLANTED_KEY,
    bare_environment,
    eventually,
    exported,
    fetch,
    listening,
    recording,
    steps,
)

INSTALLED = Path(sys.prefix, "model-server")
SERVER, MODEL = INSTALLED / "llama/bin/llama-server", INSTALLED / "model/model.gguf"
PORT = 8080
# Each way has a first query of its own, by which its conversation is found.
PLAN = {
    "chat": ["What is the capital of France?", "And of Italy?"],
    "chat_streamed": ["Repeat this: 龙井 🍵", "Once more, please."],
    "chat_with_timings_only": ["Name a fruit.", "Name another."],
    "responses": ["Name a river.", "Where does it end?"],
    "responses_streamed": ["Name a bird.", "What does it eat?"],
    "messages": ["Name a planet.", "How large is it?"],
    "messages_streamed": ["Name a metal.", "What is it used for?"],
    "completions": ["The days of the week are Monday,"],
    "completions_streamed": ["The months of the year are January,"],
}


def has_loaded(url):
    try:
        return fetch(f"{url}/health")
    except HTTPError:
        return False


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """What the SDKs saw in each way, the exported conversations, and the store."""
    require_ebpf()
    require(SERVER.exists(), "llama.cpp: run scripts/setup --all with micromamba installed")
    require(
        MODEL.exists(), "SmolLM2-135M-Instruct: run scripts/setup --all where Hugging Face can be reached"
    )
    folder = tmp_path_factory.mktemp("model-server")
    db = folder / "store.db"
    environment = bare_environment(folder, OPENAI_API_KEY=PLANTED_KEY, ANTHROPIC_API_KEY=PLANTED_KEY)
    settings = f"--port {PORT} --alias smol --temp 0 --ctx-size 512 --parallel 1 --threads 1"

    def perform():
        with listening(
            [SERVER, "--model", MODEL, *settings.split()], PORT, env=bare_environment(folder)
        ) as url:
            eventually(lambda: has_loaded(url), patience=120)
            client = [sys.executable, Path(__file__).with_name("client.py"), url, json.dumps(PLAN)]
            return run_to_end(recording(db, client), 300, cwd=folder, env=environment)

    return json.loads(in_private_network(perform).stdout), exported(db, "conversation"), db


def told(step):
    metrics = step.get("metrics", {})
    return [step["message"], *(metrics.get(f"{kind}_tokens") for kind in ("prompt", "completion", "cached"))]


def queries(document):
    return [step["message"] for step in steps(document, "user")]


@pytest.mark.parametrize("way", PLAN)
def test_the_export_is_what_the_sdk_saw(recorded, way):
    seen, conversations, _ = recorded
    assert all(text and prompt and completion for text, prompt, completion, _ in seen[way])
    assert all(cached for *_, cached in seen[way][1:])

    (conversation,) = [found for found in conversations if PLAN[way][0] in queries(found)]
    assert queries(conversation) == PLAN[way]
    assert [told(step) for step in steps(conversation, "agent")] == seen[way]
    assert {step["model_name"] for step in steps(conversation, "agent")} == {"smol"}


def test_the_session_holds_every_call_once(recorded):
    seen, _, db = recorded
    (session,) = exported(db, "session")
    assert_valid_atif(session)
    assert session["extra"]["complete"], session.get("notes")
    turns = [turn for way in PLAN for turn in seen[way]]
    assert [told(step) for step in steps(session, "agent")] == turns
    for place, kind in enumerate(("prompt", "completion", "cached"), 1):
        assert session["final_metrics"][f"total_{kind}_tokens"] == sum(turn[place] for turn in turns)


def test_the_converted_model_makes_sense(recorded):
    seen, *_ = recorded
    assert "Paris" in seen["chat"][0][0]
