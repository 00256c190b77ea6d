"""Deleting sessions, and freeing their space."""
