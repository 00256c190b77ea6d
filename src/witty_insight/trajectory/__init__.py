"""From placed calls to steps."""
