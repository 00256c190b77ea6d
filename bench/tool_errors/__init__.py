"""How often `tool_error` is wrong, on real commands: python -m bench.tool_errors [--mistakes]"""
