"""Plaintext from the kernel. docs/capture.md describes the processes.

The loader imports only the standard library, so that it starts fast and stays small.
"""
