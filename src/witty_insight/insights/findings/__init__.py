"""What went wrong in a session, and what it wasted. docs/findings.md gives each rule."""
