"""Brings the index of words up to date. The first search does so, since most sessions are never searched."""

import sqlite3
from collections.abc import Iterable, Iterator

from witty_insight.errors import WittyError, fault
from witty_insight.insights.search import index_words, texts
from witty_insight.pipeline.progress import Progress
from witty_insight.pipeline.sessions import SessionReader
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.revisions import Revisions
from witty_insight.store.words import Words

_CURSOR = "derived_words_to"
CALLS_LEFT = 500
_CALLS_A_SESSION = 5
_BLOCK_CHARACTERS = 32 << 10
_BATCH_SESSIONS, _BATCH_BLOCKS = 200, 200


def index_words_of_new(database: Database, reader: SessionReader) -> None:
    """It leaves a few sessions, which a search reads about as quickly, and then needs no write access."""
    revisions = Revisions(database)
    with database.reading():
        first, goal = database.state(_CURSOR), revisions.latest()
        waiting = [Derived(database).group(id) for id, _ in revisions.after(first, CALLS_LEFT)]
    if sum(_CALLS_A_SESSION + (group.calls if group else 0) for group in waiting) <= CALLS_LEFT:
        return
    progress = Progress("indexing words", goal - first)
    while True:
        done: dict[str, list[str]] = {}
        with database.reading():
            cursor = reached = database.state(_CURSOR)
            for id, revision in revisions.after(cursor, _BATCH_SESSIONS) if cursor < goal else ():
                reached, done[id] = revision, list(_blocks(_texts_of(id, database, reader)))
                if sum(map(len, done.values())) >= _BATCH_BLOCKS:
                    break
        if not done:
            return
        with database.writing():
            # Otherwise another process was quicker.
            if database.state(_CURSOR) == cursor:
                for id, blocks in done.items():
                    # It may have been pruned meanwhile.
                    Words(database).replace(id, blocks if Derived(database).group(id) else (), index_words)
                database.set_state(_CURSOR, reached)
        progress.report(reached - first)


def _texts_of(id: str, database: Database, reader: SessionReader) -> Iterable[str]:
    """A session that we fail to read is named by the search, as one that could not be examined."""
    reader.forget()
    try:
        steps = (
            reader.workspaces().with_changes(group).steps if (group := Derived(database).group(id)) else []
        )
    except (WittyError, sqlite3.Error):
        raise
    except Exception as error:
        fault(error)
        return ()
    return dict.fromkeys(text for step in steps for _, text in texts(step) if text)


def _blocks(some_texts: Iterable[str]) -> Iterator[str]:
    """Texts that follow each other share many words. As a session grows, only its last block changes."""
    block: list[str] = []
    size = 0
    for text in some_texts:
        block.append(text)
        if (size := size + len(text)) >= _BLOCK_CHARACTERS:
            yield "\n".join(block)
            block, size = [], 0
    if block:
        yield "\n".join(block)
