"""Captures an agent's plaintext with eBPF. docs/capture.md describes the processes that take part.

The loader imports only the standard library, so that it starts fast and stays small.
"""
