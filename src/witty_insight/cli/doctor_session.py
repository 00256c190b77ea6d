"""`doctor --session`: why each call was placed as it was, and a profile to start from."""

import click

from witty_insight.cli.common import store_place
from witty_insight.cli.output import print_json
from witty_insight.lineage.profile import current_profiles, user_profile_folder
from witty_insight.model.printable import printable
from witty_insight.query import open_store
from witty_insight.render.terminal import counted
from witty_insight.trajectory.explanation import explain
from witty_insight.trajectory.profile_draft import draft


def print_session(id: str, as_json: bool, db: str | None) -> None:
    """The sentences are TOML comments, so that the whole output can be saved as a profile."""
    with open_store(store_place(db)) as store:
        entries, trajectory = store.placed_calls(id)
    calls = explain(entries, trajectory)
    profile = draft(entries, current_profiles())
    if as_json:
        print_json({"session_id": trajectory.id, "calls": calls, "profile": profile})
        return
    doubtful = sum(bool(call.doubts) for call in calls)
    _comment(f"The session {trajectory.id} has {counted(len(calls), 'call')}, {doubtful:,} in doubt.")
    for call in calls:
        _comment("")
        _comment(f"Step {call.step_id}")
        for reason in call.reasons:
            _comment(f"  {reason}")
        for doubt in call.doubts:
            _comment(f"  Doubt: {doubt}", "yellow")
    click.echo()
    _comment(f"A profile to start from. Check it, save it as a .toml file in {user_profile_folder()},")
    _comment("and run `witty-insight rebuild`.")
    click.echo(profile, nl=False)


def _comment(text: str, colour: str | None = None) -> None:
    click.secho(f"# {printable(text)}".rstrip(), fg=colour)
