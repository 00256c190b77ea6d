"""The format of the facts. A store's format version is the number of migrations that it has had.

Add to the end, and never change one that was released. Derived tables are not here: they are dropped and
made again (see derived.py).
"""

MIGRATIONS: list[tuple[str, ...]] = [
    (
        """CREATE TABLE pieces (
            row INTEGER PRIMARY KEY AUTOINCREMENT,
            hash BLOB NOT NULL UNIQUE,
            data BLOB NOT NULL
        )""",
        """CREATE TABLE links (
            row INTEGER PRIMARY KEY AUTOINCREMENT,
            previous INTEGER,
            piece INTEGER NOT NULL
        )""",
        """CREATE TABLE exchanges (
            row INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            started_ns INTEGER NOT NULL,
            head BLOB NOT NULL,
            response BLOB NOT NULL
        )""",
        """CREATE TABLE exits (
            pid INTEGER, started_ns INTEGER, at_ns INTEGER NOT NULL, status INTEGER, signal INTEGER,
            PRIMARY KEY (pid, started_ns)
        ) WITHOUT ROWID""",
        """CREATE TABLE misses (
            pid INTEGER, started_ns INTEGER, at_ns INTEGER, note TEXT,
            PRIMARY KEY (pid, started_ns, at_ns, note)
        ) WITHOUT ROWID""",
        """CREATE TABLE documents (
            row INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            opening TEXT NOT NULL,
            at_ns INTEGER NOT NULL,
            data BLOB NOT NULL
        )""",
        "CREATE INDEX documents_by_opening ON documents (opening)",
        """CREATE TABLE document_links (
            row INTEGER PRIMARY KEY AUTOINCREMENT,
            document TEXT NOT NULL,
            path TEXT NOT NULL,
            target TEXT NOT NULL,
            UNIQUE (document, path)
        )""",
        "CREATE INDEX document_links_by_target ON document_links (target)",
        """CREATE TABLE document_calls (
            document TEXT, call TEXT, is_first INTEGER NOT NULL, PRIMARY KEY (document, call)
        ) WITHOUT ROWID""",
        "CREATE INDEX document_calls_by_call ON document_calls (call)",
        "CREATE TABLE files (name TEXT PRIMARY KEY, data BLOB NOT NULL)",
        """CREATE TABLE sent (
            owner TEXT, destination TEXT, item TEXT, PRIMARY KEY (owner, destination, item)
        ) WITHOUT ROWID""",
        """CREATE TABLE shipped (
            session TEXT, fleet TEXT, revision INTEGER NOT NULL, held BLOB NOT NULL, UNIQUE (session, fleet)
        )""",
        "CREATE TABLE state (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    ),
    (
        """CREATE TABLE annotations (
            row INTEGER PRIMARY KEY AUTOINCREMENT,
            kind TEXT NOT NULL,
            subject TEXT NOT NULL,
            at_ns INTEGER NOT NULL,
            data TEXT NOT NULL
        )""",
        "CREATE INDEX annotations_by_subject ON annotations (kind, subject, at_ns)",
        # Patching an empty object leaves out the nulls, as the structs do.
        """INSERT INTO annotations SELECT NULL, 'exits', pid || '@' || started_ns, at_ns, json_patch('{}',
            json_object('pid', pid, 'started_ns', started_ns, 'at_ns', at_ns, 'status', status, 'signal', signal)
        ) FROM exits""",
        """INSERT INTO annotations SELECT NULL, 'misses', pid || '@' || started_ns, at_ns,
            json_object('at_ns', at_ns, 'process', json_object('pid', pid, 'started_ns', started_ns), 'note', note)
        FROM misses WHERE pid OR started_ns""",
        """INSERT INTO annotations SELECT NULL, 'misses', '', at_ns, json_object('at_ns', at_ns, 'note', note)
        FROM misses WHERE NOT (pid OR started_ns)""",
        "DROP TABLE exits",
        "DROP TABLE misses",
        # It is not unique, because format 1 could hold the same link many times.
        "CREATE INDEX links_by_content ON links (previous, piece)",
    ),
    (
        "CREATE TABLE transcripts (row INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, identity BLOB NOT NULL)",
        """CREATE TABLE transcript_chunks (
            row INTEGER PRIMARY KEY AUTOINCREMENT,
            transcript TEXT NOT NULL,
            broken_lines INTEGER NOT NULL,
            data BLOB NOT NULL
        )""",
        "CREATE INDEX transcript_chunks_by_transcript ON transcript_chunks (transcript)",
        """CREATE TABLE transcript_files (
            file TEXT PRIMARY KEY, stamp TEXT, offset INTEGER, checksum INTEGER, transcript TEXT
        ) WITHOUT ROWID""",
        "CREATE INDEX transcript_files_by_transcript ON transcript_files (transcript)",
        "CREATE TABLE pruned_names (name TEXT PRIMARY KEY, until_ns INTEGER NOT NULL) WITHOUT ROWID",
        """CREATE TABLE trackings (
            started_ns INTEGER PRIMARY KEY, folder BLOB NOT NULL, looked_ns INTEGER NOT NULL, start TEXT NOT NULL
        )""",
        "CREATE INDEX trackings_by_folder ON trackings (folder)",
        "CREATE TABLE tracked_callers (subject TEXT, tracking INTEGER, PRIMARY KEY (subject, tracking)) WITHOUT ROWID",
        "CREATE INDEX tracked_callers_by_tracking ON tracked_callers (tracking)",
        """CREATE TABLE file_changes (
            row INTEGER PRIMARY KEY, tracking INTEGER, path BLOB,
            since_ns INTEGER, written_ns INTEGER, until_ns INTEGER, is_restore INTEGER,
            old_mode INTEGER, old_hash TEXT, old_lack TEXT, new_mode INTEGER, new_hash TEXT, new_lack TEXT,
            UNIQUE (tracking, path, since_ns)
        )""",
        "CREATE INDEX file_changes_by_time ON file_changes (tracking, until_ns)",
        "CREATE TABLE file_contents (hash TEXT PRIMARY KEY, base TEXT, depth INTEGER, data BLOB)",
    ),
]
