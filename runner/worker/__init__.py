"""The daemon: a supervisor, and the child processes that execute runs, keep leases alive and sweep."""
