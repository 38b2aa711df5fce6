"""What the tests run on: servers, an executor stepped by hand, and real worker processes."""
