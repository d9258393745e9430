"""Requests that wait for the stream. What gathers while one is being written goes into the next."""

from collections import deque
from collections.abc import Callable, Sequence

from ._limits import MAX_HEADERS, MAX_OFFSETS, MAX_RECORDS, MAX_SETTLEMENTS
from ._outputs import Outputs
from .v1 import consumer_pb2 as pb

# Well below the 4 MiB that the sidecar takes in one request.
_REQUEST_BYTES = 1 << 20
# While this much of outputs waits, no call of the handler starts. It is enough to keep the stream busy.
_FULL_BYTES = 8 << 20


class Outbox:
    def __init__(self, wake: Callable[[], None], on_room: Callable[[], None] = lambda: None) -> None:
        self.closed = False
        self.full = False
        """Whether so many outputs wait that no call may start, as when the sidecar has stopped reading."""
        self.on_room = on_room
        """Wakes the jobs that wait because it is full."""
        self.acked = 0
        """How many records were acked since settlements were last taken."""
        self._wake = wake
        self._requests: deque[pb.ConsumeRequest] = deque()
        self._settlements: deque[pb.Settlement] = deque()
        self._acks: dict[str, tuple[pb.Settlement, list[int]]] = {}
        """Each waiting ack, with the offsets that it gets when it is taken. A list is quicker to add to."""
        self._loads: deque[tuple[pb.Settlement, int, int]] = deque()
        """The waiting acks that have outputs, each with their size and their number of headers."""
        self._output_bytes = 0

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

    def ack_with(self, batch: str, offset: int, outputs: Outputs) -> None:
        self.acked += 1
        # A later ack that joined the waiting one would overtake this one, which may be of the same lane.
        if earlier := self._acks.pop(batch, None):
            earlier[0].offsets.extend(earlier[1])
        ack = pb.Settlement(batch=batch, offsets=[offset], outcome=pb.OUTCOME_ACK, outputs=outputs.messages)
        self._loads.append((ack, outputs.size, outputs.headers))
        self._output_bytes += outputs.size
        self.full = self._output_bytes >= _FULL_BYTES
        self.settle(ack)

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
        size = offsets = outputs = headers = 0
        while self._settlements and len(taken) < MAX_SETTLEMENTS:
            following = self._settlements[0]
            size += following.ByteSize()
            offsets += len(following.offsets)
            load = self._loads[0] if self._loads and self._loads[0][0] is following else None
            if load:
                outputs += len(following.outputs)
                headers += load[2]
            if taken and (
                size > _REQUEST_BYTES or offsets > MAX_OFFSETS or outputs > MAX_RECORDS or headers > MAX_HEADERS
            ):
                break
            taken.append(self._settlements.popleft())
            if load:
                self._output_bytes -= self._loads.popleft()[1]
        if self.full and self._output_bytes < _FULL_BYTES:
            self.full = False
            self.on_room()
        return pb.ConsumeRequest(settle=pb.SettleRequest(settlements=taken)) if taken else None
