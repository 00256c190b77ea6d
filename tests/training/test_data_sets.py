"""The chat export, in Hugging Face's `datasets` and in real chat templates."""

import json
import sys
from pathlib import Path

from tests.support.commands import witty
from tests.support.dialogue import Agent, Wire, har
from tests.support.parts import require
from tests.support.product import bare_environment, succeed
from tests.support.stories import recorded_run, write

PYTHON = Path(sys.prefix, "training", "bin", "python")


def loaded(folder, wire, *templates):
    require(PYTHON.exists(), "the training tools are not installed: run scripts/setup --all")
    witty("import", write(folder / "run.har", har(wire.exchanges)))
    witty("export", "--all", "--format", "chat", "-o", file := folder / "train.jsonl")
    command = [PYTHON, Path(__file__).with_name("render.py"), file, *templates]
    found = json.loads(succeed(command, env=bare_environment(folder, HF_HUB_OFFLINE=1)).stdout)
    assert found["rows"] == [json.loads(line) for line in file.read_text("utf-8").splitlines()]
    return found


def test_it_renders_through_templates_that_have_tools(tmp_path):
    wire = Wire()
    Agent(wire).user("Find the codename").read("notes", "It is 鹭.").reply("The codename is 鹭.")
    Agent(wire, "Chat.", tools=()).user("Hello").reply("Hi")
    rendered = loaded(tmp_path, wire, "qwen3", "llama3_1")["rendered"]
    assert (
        '<tool_call>\n{"name": "read", "arguments": {"path":"notes"}}\n</tool_call>' in rendered["qwen3"][0]
    )
    assert "<tool_response>\nIt is 鹭.\n</tool_response>" in rendered["qwen3"][0]
    for with_tools, without in rendered.values():
        assert all(
            text in with_tools for text in ('"name": "read"', "Find the codename", "The codename is 鹭.")
        )
        assert "Hello" in without


def test_a_developer_message_in_mid_dialogue_renders_in_the_templates_of_qwen(tmp_path):
    agent = Agent(Wire(), tools=()).user("Hello").reply("Hi")
    agent.history.append({"role": "developer", "content": "Now answer in French."})
    wire = agent.user("Again").reply("Salut").wire
    for (text,) in loaded(tmp_path, wire, "qwen3", "qwen3_5_think", "qwen3_8")["rendered"].values():
        assert text.index("Hi") < text.index("Now answer in French.") < text.index("Salut")


def test_it_loads_with_images_among_plain_texts(tmp_path):
    assert len(loaded(tmp_path, recorded_run())["rows"]) == 2
