"""Facts in, steps out: storing, deriving and indexing."""
