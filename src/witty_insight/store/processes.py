"""Facts about recorded processes besides their calls: how they ended, and what was missed of them."""

from witty_insight.model.exchange import Exit, Miss, Process
from witty_insight.store.database import Database


class Processes:
    """Every method runs inside a transaction of the caller's."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, fact: Exit | Miss) -> None:
        if isinstance(fact, Exit):
            end = (fact.pid, fact.started_ns, fact.at_ns, fact.status, fact.signal)
            self._database.execute("INSERT OR IGNORE INTO exits VALUES (?, ?, ?, ?, ?)", end)
        else:
            miss = (*_key(fact.process), fact.at_ns, fact.note)
            self._database.execute("INSERT OR IGNORE INTO misses VALUES (?, ?, ?, ?)", miss)

    def since(self, at_ns: int) -> list[Exit | Miss]:
        ended = "SELECT pid, started_ns, at_ns, status, signal FROM exits WHERE at_ns >= ?"
        missed = "SELECT pid, started_ns, at_ns, note FROM misses WHERE at_ns >= ?"
        return [
            Exit(pid=pid, started_ns=started, at_ns=at, status=status, signal=signal)
            for pid, started, at, status, signal in self._database.execute(ended, (at_ns,))
        ] + [
            Miss(at_ns=at, process=Process(pid=pid, started_ns=started), note=note)
            for pid, started, at, note in self._database.execute(missed, (at_ns,))
        ]

    def count_misses(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM misses").fetchone()[0])

    def exit_of(self, process: Process) -> Exit | None:
        query = "SELECT at_ns, status, signal FROM exits WHERE pid = ? AND started_ns = ?"
        for at_ns, status, signal in self._database.execute(query, _key(process)):
            return Exit(
                pid=process.pid, started_ns=process.started_ns, at_ns=at_ns, status=status, signal=signal
            )
        return None

    def misses_of(self, process: Process | None, start_ns: int, end_ns: int) -> list[Miss]:
        """With no process, those that could be any process's."""
        query = "SELECT at_ns, note FROM misses WHERE pid = ? AND started_ns = ? AND at_ns BETWEEN ? AND ?"
        rows = self._database.execute(query, (*_key(process), start_ns, end_ns))
        return [Miss(at_ns=at_ns, process=process, note=note) for at_ns, note in rows]


def _key(process: Process | None) -> tuple[int, int]:
    return (process.pid, process.started_ns) if process else (0, 0)
