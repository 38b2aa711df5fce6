import http.client
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.rigs.servers import eventually


class Probe:
    """Asks the endpoints of a worker."""

    def __init__(self, port):
        self.port = port

    @classmethod
    def of(cls, worker):
        """For one that was started with `--http 0`."""
        return cls(int(eventually(lambda: re.search(r"Serving /metrics.* port=(\d+)\n", worker.log.read_text()))[1]))

    def get(self, path):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode().strip()
        finally:
            connection.close()

    def await_readiness(self, text):
        eventually(lambda: self.get("/readyz") == (200 if text == "ok" else 503, text))

    def metric(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = [one for family in families for one in family.samples if one.name == f"runner_{name}"]
        values = [one.value for one in samples if labels.items() <= one.labels.items()]
        return sum(values) if values else None
