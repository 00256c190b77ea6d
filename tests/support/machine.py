"""What the kernel would report around a scripted dialogue, for tests that need no kernel."""

from dataclasses import dataclass

from tests.support.dialogue import SECOND, START_NS, Agent, Wire
from witty_insight.model.exchange import Action, Activity, Workspace, mark_of

AGENT = 1


@dataclass(frozen=True)
class Running:
    pid: int
    ancestry: tuple[int, ...]


class Machine:
    """An agent that works in /work. What is done here falls between its last reply and its next call."""

    def __init__(self, tools=("shell", "write", "read", "task", "tidy")):
        self.wire = Wire()
        self.agent = Agent(self.wire, tools=tools, pid=AGENT).user("Do the work.")
        self.itself = Running(AGENT, (mark_of(AGENT, START_NS),))
        self.noted = [
            Workspace(pid=AGENT, started_ns=START_NS, at_ns=START_NS, folder="/work", home="/home/me")
        ]
        self._now_ns = START_NS

    def ask(self, *calls, agent=None):
        """Has the model call tools, each given as (id, name, arguments), after any earlier ones were answered."""
        agent = agent or self.agent
        agent.result(*["ok"] * len(agent._waiting))
        agent.reply(
            None if calls else "Done.", *(call[1:] for call in calls), ids=[call[0] for call in calls]
        )

    def shell(self, **commands):
        self.ask(*((id, "shell", {"command": text}) for id, text in commands.items()))

    def run(self, *argv, under=None):
        parent, pid = under or self.itself, 100 + len(self.noted)
        process = Running(pid, (mark_of(pid, self._tick()), *parent.ancestry))
        self.do("started", "/work", by=process, argv=argv, parent_pid=parent.pid)
        return process

    def end(self, process, status=0, after_ms=0):
        self._now_ns = self._tick() + after_ms * 10**6
        self.do("ended", by=process, status=status, cpu_ms=1, max_rss_bytes=4096)

    def do(self, action, path="", by=None, **fields):
        by = by or self.itself
        self.noted.append(
            Activity(
                at_ns=self._tick(),
                action=Action(action),
                pid=by.pid,
                ancestry=by.ancestry,
                owner=(AGENT, START_NS),
                path=path,
                **fields,
            )
        )

    def facts(self):
        """In the order in which a recorder would store them."""
        calls = [(one.ended_ns, one) for one in self.wire.exchanges]
        return [
            fact
            for _, fact in sorted([*calls, *((one.at_ns, one) for one in self.noted)], key=lambda one: one[0])
        ]

    def _tick(self):
        self._now_ns = max(self._now_ns, self.wire.now_ns + SECOND // 2) + 10**6
        return self._now_ns
