"""What happens to a run after a failed attempt. Internal: programs import `runner` alone."""
