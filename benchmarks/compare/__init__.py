"""`make bench`: Runner beside Dramatiq, Celery and DBOS."""
