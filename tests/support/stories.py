"""A recorded run with one of everything, and ATIF as another system would write it."""

import base64
import json
import struct
import zlib

from tests.support.dialogue import Agent, Wire, documents, tokens

TASK = "Read the notes and report."


def png():
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head, pixels = struct.pack(">IIBBBBB", 3, 1, 8, 0, 0, 0, 0), zlib.compress(b"\0abc")
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def image_part():
    url = "data:image/png;base64," + base64.b64encode(png()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def recorded_run(wire=None):
    """Two queries, an image, a failed tool, a sub-agent and a retry: 7 calls that answered, and one that failed."""
    wire = wire or Wire()
    main = Agent(wire, headers={"x-session-id": wire.new_id("run"), "user-agent": "teller/1"}, pid=7)
    main.model = "gpt-4.1"
    main.user([{"type": "text", "text": "发布代号是什么？"}, image_part()])
    main.read("gone", "Error: gone", usage=tokens(3000, 0))
    main.reply(None, ("task", {"prompt": TASK}), usage=tokens(3100, 2900))
    Agent(wire, "Work.", pid=7).user(TASK).read("notes", "The codename is heron.").reply("Found heron")
    main.result("Found heron").fail().reply("It is heron.", usage=tokens(3200, 3000))
    main.user("Thanks").read("log", "empty", usage=tokens(3300, 3100)).reply("Bye", usage=tokens(3400, 3200))
    return wire


def trajectory(session, *steps, version="1.6", **fields):
    return {
        "schema_version": f"ATIF-v{version}",
        "session_id": session,
        "agent": {"name": "other", "version": "2.0", "model_name": "gpt-4.1"},
        "steps": [{"step_id": number} | step for number, step in enumerate(steps, 1)],
    } | fields


def query(message, **fields):
    return {"source": "user", "message": message} | fields


def reply(message, prompt_tokens=100, **fields):
    metrics = {"prompt_tokens": prompt_tokens, "completion_tokens": 10}
    return {"source": "agent", "message": message, "metrics": metrics} | fields


def use(id, name, result, prompt_tokens=100, **result_fields):
    return reply(
        "",
        prompt_tokens,
        tool_calls=[{"tool_call_id": id, "function_name": name, "arguments": {"path": id}}],
        observation={"results": [{"source_call_id": id, "content": result} | result_fields]},
    )


def picture(path):
    return {"type": "image", "source": {"media_type": "image/png", "path": path}}


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
    return path


def harbor_job(folder):
    """One trial: a sub-agent, an image and a continuation. 1,111 prompt tokens, once the copies are left out."""
    child = {"session_id": "child", "trajectory_path": "trajectory.sub.json"}
    opening = query([{"type": "text", "text": "Fix the heron"}, picture("images/shot.png")])
    failing = use("b", "bash", "Error: no such file", 10)
    files = {
        "trajectory.json": trajectory(
            "trial",
            opening,
            use("a", "delegate", "Done", 1, subagent_trajectory_ref=[child]),
            failing,
            continued_trajectory_ref="trajectory.cont-1.json",
        ),
        "trajectory.sub.json": trajectory("child", query("Look around"), reply("Seen", 100)),
        "trajectory.cont-1.json": trajectory(
            "trial-cont-1", failing | {"is_copied_context": True}, reply("Fixed", 1000)
        ),
        "images/shot.png": png(),
    }
    for name, value in files.items():
        write(folder / "task__1/agent" / name, value)
    write(folder / "result.json", {"reward": 1})
    return files


def doubtful_export(role, doubt):
    """An export of ours whose one call has a role and a doubt."""
    (document,) = documents(Agent(Wire()).user("Q").reply("A").wire.exchanges)
    document["steps"][-1]["extra"] |= {"role": role, "doubts": [doubt]}
    return document
