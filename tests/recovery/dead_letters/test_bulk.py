from persistence.store import Store
from runner import Retry, StoreUnavailable


def test_a_dry_purge_whose_reply_is_lost_does_not_count_a_missing_run(rig, monkeypatch):
    purge_each, replies = Store.purge_each, []

    def lose_first_reply(*args):
        replies.append(purge_each(*args))
        if len(replies) == 1:
            raise StoreUnavailable("The reply was lost.")
        return replies[-1]

    dead = rig.run(lambda: 1 / 0, retry=Retry(attempts=1)).id
    monkeypatch.setattr(Store, "purge_each", lose_first_reply)
    monkeypatch.setattr(rig.client._persister(), "_patience", 60)

    handled = rig.client.purge(runs=[dead, "gone"], dry_run=True)

    assert (handled.done, [(one.why, one.runs) for one in handled.skipped]) == (1, [("missing", ["gone"])])
