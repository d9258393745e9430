"""Reads a consumer group through Outrigger. Usage: python consumer.py ADDRESS GROUP TOPIC"""

import json
import logging
import queue
import sys
import time

import grpc
from outrigger.v1 import consumer_pb2 as pb
from outrigger.v1.consumer_pb2_grpc import ConsumerServiceStub


def handle(record: pb.Record) -> None:
    """Your work goes here. It can run twice for one record; if it raises, the record is retried."""
    print(record.offset, json.loads(record.value))


def consume(channel: grpc.Channel, subscription: pb.Subscription) -> None:
    requests: queue.SimpleQueue[pb.ConsumeRequest | None] = queue.SimpleQueue()
    requests.put(pb.ConsumeRequest(subscribe=pb.Subscribe(subscription=subscription)))
    try:
        for response in ConsumerServiceStub(channel).Consume(iter(requests.get, None)):
            for event in response.events:
                if event.HasField("notice"):
                    logging.warning("%s: %s", event.notice.code, event.notice.message)
            for batch in response.batches:
                for record in batch.records:
                    done = pb.Settlement(batch=batch.id, offsets=[record.offset], outcome=pb.OUTCOME_ACK)
                    try:
                        handle(record)
                    except Exception as error:
                        logging.exception("offset %d failed", record.offset)
                        done.outcome, done.reason = pb.OUTCOME_RETRY, repr(error)
                    requests.put(pb.ConsumeRequest(settle=pb.SettleRequest(settlements=[done])))
                    if done.outcome == pb.OUTCOME_RETRY:
                        break  # The rest of the batch comes again, behind this record.
    finally:
        requests.put(None)  # Ends the thread in which gRPC reads the queue.


if __name__ == "__main__":
    address, group, topic = sys.argv[1:]
    while True:
        try:
            # The option matters for a unix: address, whose path is not a valid authority.
            with grpc.insecure_channel(address, [("grpc.default_authority", "localhost")]) as channel:
                consume(channel, pb.Subscription(group=group, topics=[topic]))
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.ABORTED):
                raise
            logging.warning("reconnecting: %s", error.details())
            time.sleep(1)
