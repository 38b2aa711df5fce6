"""The daemon: delivers runs to the executor, keeps leases alive, and sweeps."""
