"""Turns the bytes of connections into exchanges, with no I/O. Start reading at `traffic.Traffic`."""
