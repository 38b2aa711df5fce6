"""Runs one attempt of an agent: the executor, steps, and replay from the journal."""
