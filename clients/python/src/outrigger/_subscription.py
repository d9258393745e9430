"""What to read, and on what terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, overload

from google.protobuf.duration_pb2 import Duration

from ._filter import Filter
from ._limits import MAX_TOPICS
from .v1 import consumer_pb2 as pb

Format = Literal["bytes", "text", "json", "registry", "avro", "avro_single_object", "protobuf"]


@dataclass(frozen=True)
class Schema:
    """For the formats that have no registry. `files` has each file's content by its name, with the schema first."""

    files: Mapping[str, bytes | str]
    message: str | None = None
    """For a Protobuf file that has several."""

    def _to_proto(self) -> pb.Schema:
        message = pb.Schema(message=self.message)
        for name, content in self.files.items():
            message.files.add(name=name, content=content.encode() if isinstance(content, str) else content)
        return message


@dataclass(frozen=True, kw_only=True)
class Subscription:
    """A `group` with `topics` or a `topic_pattern`; or only the `name` of a subscription in the sidecar's settings.

    The fields are those of `Subscription` and `RetryPolicy` in consumer.proto, which gives their defaults. Times are in
    seconds, and rates in records a second.
    """

    name: str | None = None
    group: str | None = None
    topics: Sequence[str] = ()
    topic_pattern: str | None = None
    start: Literal["earliest", "latest"] | None = None
    ordering: Literal["partition", "key", "none"] | None = None
    max_per_key: int | None = None
    key_format: Format | None = None
    value_format: Format | None = None
    key_schema: Schema | None = None
    value_schema: Schema | None = None
    max_attempts: int | None = None
    initial_backoff: float | None = None
    max_backoff: float | None = None
    retry_delays: Sequence[float] = ()
    """In place of the two back-offs: the wait after the first failed attempt, after the second, and so on.

    The last one repeats, and zero is no wait. It has at most 100, each of up to 30 days.
    """
    dead_letter_topic: str | None = None
    drain_timeout: float | None = None
    max_rate: float | None = None
    max_rate_per_key: float | None = None
    rate_scope: Literal["sidecar", "group"] | None = None
    filters: Sequence[Filter] = ()
    exactly_once: bool = False
    """Writes what handlers emit in one Kafka transaction with the offsets. A handler may still run more than once."""

    def __post_init__(self) -> None:
        if isinstance(self.topics, str):
            raise TypeError(f"topics must be a list: write [{self.topics!r}]")
        if len(self.topics) > MAX_TOPICS:
            raise ValueError(f"give at most {MAX_TOPICS} topics, or a topic_pattern")
        delays = self.retry_delays
        if not isinstance(delays, Sequence) or not all(isinstance(each, int | float) for each in delays):
            raise TypeError(f"retry_delays must be a list of seconds, not {delays!r}")
        if not isinstance(self.filters, Sequence) or not all(isinstance(each, Filter) for each in self.filters):
            raise TypeError("filters must be a list of what Filter.header and Filter.key return")


@overload
def duration(seconds: float) -> Duration: ...
@overload
def duration(seconds: None) -> None: ...
def duration(seconds: float | None) -> Duration | None:
    if seconds is None:
        return None
    message = Duration()
    message.FromTimedelta(timedelta(seconds=seconds))
    return message


def to_proto(subscription: Subscription) -> pb.Subscription:
    def enum(prefix: str, name: str | None) -> str:
        return f"{prefix}_{(name or 'unspecified').upper()}"

    retry = pb.RetryPolicy(
        max_attempts=subscription.max_attempts,
        initial_backoff=duration(subscription.initial_backoff),
        max_backoff=duration(subscription.max_backoff),
        delays=[duration(each) for each in subscription.retry_delays],
        dead_letter_topic=subscription.dead_letter_topic,
    )
    return pb.Subscription(
        name=subscription.name,
        group=subscription.group,
        topics=subscription.topics,
        topic_pattern=subscription.topic_pattern,
        start=enum("START", subscription.start),
        ordering=enum("ORDERING", subscription.ordering),
        max_per_key=subscription.max_per_key,
        key_format=enum("FORMAT", subscription.key_format),
        value_format=enum("FORMAT", subscription.value_format),
        key_schema=subscription.key_schema._to_proto() if subscription.key_schema else None,
        value_schema=subscription.value_schema._to_proto() if subscription.value_schema else None,
        retry=retry if retry.ByteSize() else None,
        drain_timeout=duration(subscription.drain_timeout),
        max_rate=subscription.max_rate,
        max_rate_per_key=subscription.max_rate_per_key,
        rate_scope=enum("RATE_SCOPE", subscription.rate_scope),
        filters=[each._to_proto() for each in subscription.filters],
        exactly_once=subscription.exactly_once,
    )
