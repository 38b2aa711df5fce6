"""How users' values cross the journal. `docs/values.md` has the rules that these modules keep.

A result goes through `codec`, which checks it against its annotation (`fitting`), takes it apart (`packing`) and puts
it together again (`unpacking`, and `migration` if a deploy changed its class). An ordinary result takes a `shortcut`.
An error that the agent catches goes through `runner.execution.rebuild`.

Arguments are never read back. A call is identified by their `snapshots` and by the `attributes` of its `self`, and
`mutation` records what a step changed in them. `drawn` keeps the values that default factories gave a run's input.

The other modules know about Python: annotations (`shapes`), validators (`hooks`), the state of objects (`objects`),
dates and the like (`leaves`), where a class is defined (`classes`), and JSON schemas for forms (`json_schemas`).
"""
