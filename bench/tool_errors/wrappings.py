"""Ways in which an agent may hand a command's output to its model."""

import json
from collections.abc import Callable
from subprocess import CompletedProcess

from bench.tool_errors.commands import Run

Wrappings = dict[str, Callable[[Run], str]]

ALWAYS: Wrappings = {
    "header": lambda r: f"Process exited with code {r.code}\nOriginal token count: 9\nOutput:\n{r.both}",
    "labels": lambda r: (
        f"Command: {r.command}\nOutput: {r.both}\nError: (none)\nExit Code: {r.code}\nSignal: 0"
    ),
    "brackets": lambda r: (
        f"{r.both}\n[Current working directory: /p]\n[Command finished with exit code {r.code}]"
    ),
    "tags": lambda r: f"<returncode>{r.code}</returncode>\n<output>\n{r.both}</output>",
    "attribute": lambda r: f'<result exit_code="{r.code}">\n{r.both}</result>',
    "json": lambda r: json.dumps({"returncode": r.code, "output": r.both}, indent=2),
    "nested json": lambda r: json.dumps({"output": r.both, "metadata": {"exit_code": r.code}}),
    "array": lambda r: json.dumps([{"query": r.command, "result": r.both, "success": not r.code}]),
    "json in a string": lambda r: json.dumps(
        {
            "content": [
                {"type": "text", "text": json.dumps({"stdout": r.out, "stderr": r.err, "code": r.code})}
            ]
        }
    ),
    "dict": lambda r: repr({"status": "error" if r.code else "success", "message": r.both}),
    "object": lambda r: repr(CompletedProcess(r.command, r.code, r.out, r.err)),
    "pairs": lambda r: f"stdout={r.out!r} stderr={r.err!r} rc={r.code}",
    "json in tags": lambda r: (
        f"<tool_response>\n{json.dumps({'ok': not r.code, 'output': r.both})}\n</tool_response>"
    ),
    "chinese": lambda r: f"命令执行{'失败' if r.code else '成功'}，退出码：{r.code}\n输出：\n{r.both}",
}
ON_FAILURE: Wrappings = {
    "first line": lambda r: f"Exit code {r.code}\n{r.both}" if r.code else r.both,
    "last remark": lambda r: f"{r.both}\n\n(Command exited with code {r.code})" if r.code else r.both,
    "last label": lambda r: (
        f"<untrusted_context>\nOutput: {r.both}"
        + (f"\nExit Code: {r.code}" if r.code else "")
        + "\n</untrusted_context>"
    ),
    "sentence": lambda r: f"Command failed: {r.command}\n\nStderr:\n{r.err}" if r.code else r.both,
    "error field": lambda r: json.dumps({"error": r.both or "failed"} if r.code else {"result": r.both}),
}
NEVER: Wrappings = {
    "bare": lambda r: r.both,
    "retold": lambda r: f"I ran this command:\n\n{r.command}\n\nAnd got this output:\n\n{r.both}",
}
WORKED_ON = {"always": ALWAYS, "on failure": ON_FAILURE, "never": NEVER}
