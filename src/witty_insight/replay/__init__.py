"""Answers an agent's model calls from a recording."""
