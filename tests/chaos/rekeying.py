"""A change of the encryption key, beside the workers, from just before the first fault.

Every process has both keys. One client still has the old key first, and stores the schedule and the first crowd.
The change comes so early because a rekey reads every run, which in a full store would take as long as the soak.
"""

import base64
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from persistence.model.encryption import Keyring
from runner import Conflict, RunNotFound, StoreUnavailable
from runner.client.rekeying import rekey
from tests.chaos.operating import STALL_SECONDS

LAST_ROUND = 2  # the rekey is seen to its end after this round


class KeyChange:
    def __init__(self):
        self.old, self.new = (base64.b64encode(secrets.token_bytes(32)).decode() for _ in range(2))
        self.old_id = Keyring(self.old).ids[0]
        self.runs = []  # those that had data under the old key
        self._problems, self._first_pass = [], None

    def begin(self, client, run_ids):
        """`run_ids` are those with data under the old key. Nothing more may be stored under it."""
        self.runs, thread = run_ids, ThreadPoolExecutor(1)
        self._first_pass = thread.submit(self._rekey, client)
        thread.shutdown(wait=False)

    def finish(self, client):
        """Repeat the rekey until it has nothing to do. Call it between faults: a killed primary can lose a rewrite."""
        self._first_pass.result()
        deadline = time.monotonic() + 2 * STALL_SECONDS
        while not (done := self._rekey(client)) or done.rewritten or done.busy or done.lacking_keys:
            if time.monotonic() > deadline:
                self._problems.append(f"the rekey: it did not come to an end: {done}")
                return

    def problems(self, reader):
        """`reader` has the new key alone."""
        yield from self._problems
        for run_id in self.runs:
            try:
                reader.get(run_id)
                if any(event.get("unreadable") for event in reader.events(run_id)):
                    yield f"run {run_id}: the new key does not open its events"
            except RunNotFound:  # it was purged. The checks of runs report any other loss.
                pass
            except Conflict as error:
                yield f"run {run_id}: {error}"

    def _rekey(self, client):
        with suppress(StoreUnavailable):
            return rekey(client._persister())
        return None
