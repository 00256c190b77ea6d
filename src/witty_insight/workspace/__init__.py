"""The contents of a workspace: following them while an agent works, and diff, blame and restore."""
