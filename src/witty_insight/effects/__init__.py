"""Puts each thing that a process did on the tool call that caused it."""
