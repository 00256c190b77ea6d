"""Adds the fixture of a new format version: python -m tests.upgrades.make_store. Never remake an old one."""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from tests.support.commands import all_documents, witty
from tests.support.dialogue import SECOND, START_NS
from tests.support.stories import harbor_job, recorded_run
from tests.support.transcripts import WRITERS, first_turn
from witty_insight.model.exchange import Exit, Miss, subject_of
from witty_insight.model.files import FileChange, FileFacts, FileVersion, StartingPoint, Tracking, hash_of
from witty_insight.pipeline.ingest import Ingest
from witty_insight.store.migrations import MIGRATIONS

STORES = Path(__file__).with_name("stores")


def contents(db):
    """What no later release may change: the traffic, the imported steps, the ids and what was said."""
    archive = json.loads(witty("export", "session", "--all", "--format", "har", "--db", db).stdout)["log"]
    with tempfile.TemporaryDirectory() as folder:
        witty("export", "session", "--all", "-o", folder, "--db", db)
        media = sorted(path.read_bytes().hex() for path in Path(folder).rglob("*.png"))
    said = [
        [found["session_id"], [[step["message"], step.get("observation")] for step in found["steps"]]]
        for found in all_documents("session", "--db", db)
    ]
    return {"entries": archive["entries"], "processes": archive["_witty"], "media": media, "said": said}


def changed_files(exchanges):
    """The first tool edits a file that was not committed."""
    texts = {hash_of(text): text for text in (b"oolong: 7\n", b"oolong: 9\n")}
    old, new = (FileVersion(0o100644, hash) for hash in texts)
    at_ns = exchanges[0].ended_ns + 10**7
    changes = [FileChange("prices", None, old), FileChange("prices", old, new, at_ns, at_ns, at_ns + 1)]
    tracking = Tracking("/shop", START_NS - SECOND, StartingPoint(), START_NS + 3600 * SECOND)
    return FileFacts(tracking, [subject_of(exchanges[0].process)], changes, texts)


def unpack(version, db):
    """Writes the store of that format to a path, and returns its `contents`."""
    db.write_bytes(gzip.decompress((STORES / f"{version}.db.gz").read_bytes()))
    return json.loads((STORES / f"{version}.json").read_text())


def main():
    fixture = STORES / f"{len(MIGRATIONS)}.db.gz"
    if fixture.exists():
        sys.exit(f"{fixture} exists.")
    with tempfile.TemporaryDirectory() as folder:
        db, exchanges = Path(folder, "store.db"), recorded_run().exchanges
        with Ingest(db) as ingest:
            ingest.add(exchanges)
            ingest.add([Exit(pid=7, started_ns=START_NS, at_ns=START_NS + 9 * SECOND, signal=11)])
            ingest.add([Miss(at_ns=START_NS + SECOND, process=exchanges[0].process, note="One was unread.")])
            ingest.add([changed_files(exchanges)])
        harbor_job(Path(folder, "job"))
        witty("import", Path(folder, "job"), "--db", db)
        for kind in WRITERS:
            first_turn(kind(Path(folder, "home"), kind.name, START_NS + 3600 * SECOND)).save()
        witty("import", Path(folder, "home"), "--db", db)
        witty("list", "--db", db)
        expected = contents(db)
        STORES.mkdir(exist_ok=True)
        fixture.write_bytes(gzip.compress(db.read_bytes(), mtime=0))
    (STORES / f"{len(MIGRATIONS)}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
