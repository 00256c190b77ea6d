"""What is shown in place of an imported document that the store can no longer read."""

from msgspec.structs import replace

from witty_insight.model.imported import Imported

_NOTE = "This imported file is damaged in the store; import it again."


def readable(file: Imported) -> Imported:
    """A damaged file gets a document that says so. Any other is returned as it is."""
    stand_in = {
        "schema_version": "ATIF-v1.6",
        "session_id": "",
        "agent": {"name": "unknown", "version": "unknown"},
        "steps": [{"step_id": 1, "source": "system", "message": _NOTE}],
        "notes": _NOTE,
        "extra": {"complete": False},
    }
    return file if file.document else replace(file, document=stand_in)
