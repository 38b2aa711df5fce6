"""Surveys: runs that call a service faster than its rate or its usage limit allows.

They have services of their own, and new ones start only when the last have ended. So the limits are reached in any mix
of runs, and hold up nothing else.
"""

from tests.chaos.plan import METERED, METERED_WORDS_A_SECOND, RATED, RATED_CALLS_A_SECOND, SURVEYS_AT_ONCE


class Surveys:
    def __init__(self, users, client):
        self._users, self._client = users, client
        self._started, self._latest = [], {RATED: [], METERED: []}
        client.set_limit("service", RATED, rate=f"{RATED_CALLS_A_SECOND}/s")
        client.set_limit("service", METERED, usage={"words": f"{METERED_WORDS_A_SECOND}/s"})

    def start_more(self):
        for service, latest in self._latest.items():
            if all(map(self._users.has_ended, latest)):
                input = {"service": service}
                latest[:] = [self._users.enqueue("survey", input, priority=1) for _ in range(SURVEYS_AT_ONCE)]
                self._started += latest

    def runs(self):
        return [self._client.get(run_id) for run_id in self._started]
