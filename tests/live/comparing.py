"""A scripted reply and an exported step, in one shape."""


def served(reply):
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    return reply.text, calls, reply.prompt_tokens, reply.completion_tokens, reply.cached_tokens


def told(step):
    calls = [(call["function_name"], call["arguments"]) for call in step.get("tool_calls", [])]
    tokens = (step["metrics"][f"{kind}_tokens"] for kind in ("prompt", "completion", "cached"))
    return step["message"], calls, *tokens


def on(thread, some_steps):
    return [step for step in some_steps if step["extra"]["thread"] == thread]
