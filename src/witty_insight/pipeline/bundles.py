"""Derives sessions from imported documents, and reads them back."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from witty_insight.atif.damaged import readable
from witty_insight.model.tags import changed
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.documents import Documents
from witty_insight.store.processes import Processes
from witty_insight.store.revisions import Revisions
from witty_insight.store.ties import Ties

if TYPE_CHECKING:
    from witty_insight.atif.bundle import Bundle

_USABLE_ID = re.compile(r"(?!last\Z|[tc]-[0-9a-f]{20}\Z|.*\.json\Z)[A-Za-z0-9][A-Za-z0-9._~-]{0,127}")


class Bundles:
    """Every method runs inside a transaction of the caller's. The schema's library is imported only if needed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._documents = Documents(database)
        self._derived = Derived(database)

    def is_behind(self) -> bool:
        return bool(self._documents.changed_after(*self._cursor())[0])

    def catch_up(self) -> None:
        documents, (document_row, link_row) = self._documents.changed_after(*self._cursor())
        self._derive_families(documents)
        self._database.set_state("derived_documents_to", document_row)
        self._database.set_state("derived_links_to", link_row)

    def derive_again(self, ids: Iterable[str]) -> None:
        """Passes over any id that is not that of a derived document."""
        query = "SELECT 1 FROM derived_documents JOIN documents USING (id) WHERE id = ?"
        self._derive_families([id for id in ids if self._database.execute(query, (id,)).fetchone()])

    def session_of(self, document: str) -> str:
        """It is empty if there is no such document."""
        query = "SELECT session FROM derived_documents WHERE id = ?"
        return next((str(session) for (session,) in self._database.execute(query, (document,))), "")

    def members(self, session: str) -> list[str]:
        query = "SELECT id FROM derived_documents WHERE session = ? ORDER BY position"
        return [id for (id,) in self._database.execute(query, (session,))]

    def bundle(self, session: str) -> "Bundle | None":
        """None for a session that was recorded, or that has a transcript."""
        if (
            not (members := self.members(session))
            or self._derived.has_calls(session)
            or Ties(self._database).transcripts_of(session)
        ):
            return None
        from witty_insight.atif.bundle import Bundle

        return Bundle(session, [readable(self._documents.get(id)) for id in members])

    def _cursor(self) -> tuple[int, int]:
        return self._database.state("derived_documents_to") or 0, self._database.state(
            "derived_links_to"
        ) or 0

    def _derive_families(self, documents: list[str]) -> None:
        done: set[str] = set()
        for id in documents:
            if id not in done:
                done.update(family := self._documents.family(id))
                self._derive(family)

    def _derive(self, family: list[str]) -> None:
        from witty_insight.atif.bundle import Bundle, own_name, stated_place, stated_tags

        execute = self._database.execute
        query = "SELECT session FROM derived_documents WHERE id = ?"
        former = {session for id in family for (session,) in execute(query, (id,))}
        files = [readable(self._documents.get(id)) for id in family]
        # The producer's own id is the session's, unless it cannot be in a URL or another session has it.
        name = own_name(files[0].document)
        is_free = _USABLE_ID.fullmatch(name) and (name in former or self._derived.group(name) is None)
        bundle = Bundle(name if is_free else f"s-{family[0]}", files)
        for position, id in enumerate(family):
            execute("INSERT OR REPLACE INTO derived_documents VALUES (?, ?, ?)", (id, bundle.id, position))
        self._derived.replace_aliases(former, bundle.id, bundle.aliases)
        changes = (change for _, change in Processes(self._database).tag_changes(family))
        tags, own_id = changed(stated_tags(files[0].document), changes), name if name != bundle.id else None
        groups = (
            replace(group, tags=tags, agent_session_id=own_id or None, **stated_place(files[0].document))
            if group.id == bundle.id
            else group
            for group in bundle.groups()
        )
        self._derived.replace_groups(former, groups)
        revisions = Revisions(self._database)
        for id in {bundle.id, *former}:
            revisions.touch([id])
            revisions.settle(id, 1, is_rewritten=True)
