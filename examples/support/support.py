"""A support agent that refunds orders.

runner enqueue support --from examples/support/tickets.jsonl
runner worker examples/support/support.py --burst
runner dlq list
"""

import shop

from runner import App, NotApplied, Retry, current_run, step

app = App()


@step(effect="read")
def look_up(order: str) -> shop.Order:
    return shop.get_order(order)


@step(effect="once", key=lambda order, cents: order)
def refund(order: str, cents: int) -> str:
    try:
        return shop.pay(order, cents, reference=current_run().step_key or "")
    except (shop.BankRefused, ConnectionRefusedError) as error:
        # These two prove that no money moved. Any other error, such as a timeout, leaves the refund in doubt.
        raise NotApplied from error


@app.agent(retry=Retry(attempts=4, base=0.2))
def support(order: str, message: str) -> str:
    found = look_up(order)
    if "refund" not in message.lower():
        return f"Order {order} is on its way."
    return f"Refunded {found.cents / 100:.2f} as {refund(order, found.cents)}."
