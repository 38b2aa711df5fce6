"""The same jobs, written for each system. A worker imports only its own module, so its memory is its own."""
