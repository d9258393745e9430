"""Requests that wait for the stream. What gathers while one is being written goes into the next."""

from collections import deque
from collections.abc import Callable, Sequence

from ._limits import MAX_OFFSETS, MAX_SETTLEMENTS
from .v1 import consumer_pb2 as pb

# Well below the 4 MiB that the sidecar takes in one request.
_REQUEST_BYTES = 1 << 20


class Outbox:
    def __init__(self, wake: Callable[[], None]) -> None:
        self.closed = False
        self.acked = 0
        """How many records were acked since settlements were last taken."""
        self._wake = wake
        self._requests: deque[pb.ConsumeRequest] = deque()
        self._settlements: deque[pb.Settlement] = deque()
        self._acks: dict[str, tuple[pb.Settlement, list[int]]] = {}
        """Each waiting ack, with the offsets that it gets when it is taken. A list is quicker to add to."""

    def send(self, request: pb.ConsumeRequest) -> None:
        """Goes ahead of any settlements, so that a window is shut before a release would fill it again."""
        self._requests.append(request)
        self._wake()

    def settle(self, settlement: pb.Settlement) -> None:
        self._settlements.append(settlement)
        self._wake()

    def ack(self, batch: str, offsets: Sequence[int]) -> None:
        """Joins a waiting ack of the batch. That can move it ahead of other settlements, but never behind."""
        self.acked += len(offsets)
        if batch not in self._acks:
            self._acks[batch] = pb.Settlement(batch=batch, outcome=pb.OUTCOME_ACK), []
            self.settle(self._acks[batch][0])
        self._acks[batch][1].extend(offsets)

    def ack_all(self, batch: str, size: int) -> None:
        self.acked += size
        self.settle(pb.Settlement(batch=batch, all=True, outcome=pb.OUTCOME_ACK))

    def close(self) -> None:
        """The request side ends after what is waiting."""
        self.closed = True
        self._wake()

    def take(self) -> pb.ConsumeRequest | None:
        if self._requests:
            return self._requests.popleft()
        for ack, acked in self._acks.values():
            ack.offsets.extend(acked)
        self._acks.clear()
        self.acked = 0
        taken: list[pb.Settlement] = []
        size = offsets = 0
        while self._settlements and size < _REQUEST_BYTES and len(taken) < MAX_SETTLEMENTS:
            offsets += len(self._settlements[0].offsets)
            if taken and offsets > MAX_OFFSETS:
                break
            taken.append(self._settlements.popleft())
            size += taken[-1].ByteSize()
        return pb.ConsumeRequest(settle=pb.SettleRequest(settlements=taken)) if taken else None
