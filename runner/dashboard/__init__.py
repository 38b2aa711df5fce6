"""The dashboard: pages and forms over `Client`."""
