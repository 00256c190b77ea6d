"""Changes the tags of sessions, by adding facts about their calls, transcripts or documents."""

import time
from collections.abc import Sequence

from witty_insight.errors import WittyError
from witty_insight.model.exchange import Tagging
from witty_insight.model.tags import MOST_TAGS, changed
from witty_insight.pipeline.bundles import Bundles
from witty_insight.store.database import Database
from witty_insight.store.derived import Derived
from witty_insight.store.processes import Processes
from witty_insight.store.ties import Ties


def taggings(database: Database, session: str, changes: Sequence[str]) -> list[Tagging]:
    """The facts that make these changes, but for those that would change nothing. It runs while reading."""
    derived = Derived(database)
    group = derived.group(session)
    tags = group.tags or {} if group else {}
    if len(changed(tags, changes)) > max(2 * MOST_TAGS, len(tags)):
        raise WittyError(f"{session} would have more than {2 * MOST_TAGS} tags; remove some first")
    # Each part gets them, so that they outlast any new division of the calls, and travel with any export.
    members = derived.members(session)[::-1]
    firsts = {
        (place.trace, place.conversation): one.linked.call.id for one in members if (place := one.placement)
    }
    subjects = [*firsts.values(), *Ties(database).transcripts_of(session)] or Bundles(database).members(
        session
    )[:1]
    # An earlier change may come from a machine whose clock was ahead.
    earlier = Processes(database).tag_changes([*subjects, *(member.linked.call.id for member in members)])
    at_ns = max([time.time_ns(), *(at_ns + 1 for at_ns, _ in earlier)])
    facts = []
    for change in changes:
        if (following := changed(tags, [change])) != tags:
            facts += [Tagging(at_ns=at_ns, subject=subject, change=change) for subject in subjects]
            tags, at_ns = following, at_ns + 1
    return facts
