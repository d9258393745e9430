"""Writes payments 500 at a time, each batch in one statement, and prints the size of each."""

import sys

import outrigger
import psycopg

url, group, topic, dead_letters, ordering = sys.argv[1:]
database = psycopg.connect(url, autocommit=True)


def write(records):
    print(len(records), flush=True)
    rows = [record.json() for record in records]
    # With no ON CONFLICT, a row that came twice would be a dead letter too.
    database.execute(
        "INSERT INTO payments SELECT * FROM unnest(%s::int[], %s::int[])",
        ([row["id"] for row in rows], [row["cents"] for row in rows]),
    )


with outrigger.Client() as client:
    payments = outrigger.Subscription(
        group=group,
        topics=[topic],
        ordering=ordering,
        max_attempts=3,
        initial_backoff=0.1,
        dead_letter_topic=dead_letters,
    )
    client.batch_consumer(payments, write, batch_size=500, batch_wait=0.1).run()
