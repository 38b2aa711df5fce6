"""Goal: 1,000 runs meet a 60 s outage. None is dead-lettered, the provider gets fewer than 200 requests while it is
down, and all complete within 30 s of its return.

Each run makes one call with the openai SDK to a local provider, which answers 503 with no Retry-After. Two workers
serve them, with default options and retries.
"""

import math
import os
import time
from functools import cache

from openai import OpenAI

from benchmarks.rig import conclude, fresh_rig, until
from runner import App, step
from tests.rigs.provider import Fail, Provider, Say

RUNS = 1000
OUTAGE_SECONDS = 60
MOST_REQUESTS = 200
RECOVERY_SECONDS = 30

app = App()


@cache
def model() -> OpenAI:
    return OpenAI(base_url=os.environ["OUTAGE_PROVIDER"], api_key="test", max_retries=0)


@app.agent
@step(effect="read", service="model")
def greet() -> str | None:
    reply = model().chat.completions.create(model="m", messages=[{"role": "user", "content": "Hello"}])
    return reply.choices[0].message.content


def main() -> None:
    back_at, refused = math.inf, []

    def reply(request: object) -> Say | Fail:
        if time.monotonic() >= back_at:
            return Say("Hello")
        refused.append(request)
        return Fail(503)

    with Provider(then=reply) as provider, fresh_rig() as rig:
        os.environ["OUTAGE_PROVIDER"] = provider.openai_url
        status = rig.client.status
        with rig.worker("benchmarks.outage"), rig.worker("benchmarks.outage"):
            until(lambda: len(status().workers) == 2, "both workers")
            back_at = time.monotonic() + OUTAGE_SECONDS
            run_ids = rig.client.enqueue_many("greet", [{}] * RUNS)
            time.sleep(max(0, back_at - time.monotonic()))
            parked = sum(circuit.parked for circuit in status().circuits)
            until(lambda: sum(map(status().runs.get, ["completed", "dead"])) == RUNS, "every run to end", poll=0.1)
            recovery, dead = time.monotonic() - back_at, status().runs["dead"]
            retries = sum(rig.client.get(run_id).attempt - 1 for run_id in run_ids)

    print(f"While it was down: {len(refused)} requests, {retries} attempts spent, {parked:,} runs parked at the end.")
    print(f"{RUNS - dead:,} completed and {dead} dead, {recovery:.1f} s after its return.")
    conclude(
        f"no dead letter, fewer than {MOST_REQUESTS} requests, and all complete within {RECOVERY_SECONDS} s.",
        not dead and len(refused) < MOST_REQUESTS and recovery <= RECOVERY_SECONDS,
    )


if __name__ == "__main__":
    main()
