"""Capture through a proxy of our own, for where eBPF cannot be used.

It decrypts TLS and passes the bytes on unchanged, so it carries any protocol. `wire` then parses those bytes
just as it parses the ones from eBPF.
"""
