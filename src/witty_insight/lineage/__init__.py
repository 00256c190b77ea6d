"""Sorts calls into conversations, traces and sessions, by where their text came from. See docs/profiles.md.

`linking` gives each call its edges to earlier calls, which make up the sessions. `placing` then reads one session
from its start, and gives each call its thread, conversation, trace and query.
"""
