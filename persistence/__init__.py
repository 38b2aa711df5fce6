"""Records, the Redis store and the run persister. Internal: programs import `runner` alone."""
