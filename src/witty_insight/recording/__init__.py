"""The recorder's loop, the recorded command, and its signals."""
