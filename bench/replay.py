"""A long session's replay, against the same agent with a model that answers at once."""

import shutil
import tempfile

from bench.pairs import check, compared, interleave, measure
from tests.live.cli_model import CliModel
from tests.live.clis import CLIS
from tests.support.network import in_private_network
from tests.support.product import WITTY_INSIGHT, bare_environment, recording
from tests.support.provider import Answer, providing
from tests.support.scripted_model import Reply, ToolCall


class InstantModel(CliModel):
    def __call__(self, asked):
        answer = super().__call__(asked)
        return Answer([b"".join(answer.pieces)], answer.headers, answer.status)


def replay(folder, count, scaled):
    claude, calls, db = CLIS["claude"], scaled(200), folder / "store.db"
    reading = [ToolCall(f"toolu_{n}", "Bash", {"command": f"cat {n}.txt"}) for n in range(calls - 1)]
    turns = [*(Reply("Next.", [call]) for call in reading), Reply("All were read.")]
    for number in range(calls):
        (folder / f"{number}.txt").write_text(f"File {number}\n" * 100)
    (folder / "tmp").mkdir()
    authority = folder / "trusted/authority.pem"
    places = {"authority": authority, "authority_folder": authority.parent}
    variables = {name: value.format(**places) for name, value in claude.variables.items()}

    def work(under):
        environment = bare_environment(tempfile.mkdtemp(dir=folder), SHELL="/bin/bash", **variables)
        cost = measure([*under, *claude.command("Read the files.")], environment, cwd=folder, input="")
        check(turns[-1].text in cost.stdout, "the agent did not finish")
        return cost

    def live(under=()):
        shutil.rmtree(authority.parent, ignore_errors=True)
        with providing(InstantModel(turns), authority.parent):
            return work(under)

    def compare():
        live(recording(db, []))
        replaying = [*WITTY_INSIGHT, "replay", "last", "--strict", "--db", db, "--"]
        return interleave(live, lambda: work(replaying), count)

    title = f"Claude Code, {calls} calls: `replay --strict`, against a model that answers at once: wall"
    compared(title, in_private_network(compare), "wall", most=1.2)
