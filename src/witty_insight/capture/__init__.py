"""The live sources, eBPF and the proxy, which deliver the bytes of an agent's connections."""
