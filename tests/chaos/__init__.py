"""The soak: real daemons and a real Redis under faults, checked against a record that Runner cannot touch."""
