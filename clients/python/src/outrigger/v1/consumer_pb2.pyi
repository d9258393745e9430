import datetime

from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class RateScope(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RATE_SCOPE_UNSPECIFIED: _ClassVar[RateScope]
    RATE_SCOPE_SIDECAR: _ClassVar[RateScope]
    RATE_SCOPE_GROUP: _ClassVar[RateScope]

class Start(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    START_UNSPECIFIED: _ClassVar[Start]
    START_EARLIEST: _ClassVar[Start]
    START_LATEST: _ClassVar[Start]

class Ordering(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ORDERING_UNSPECIFIED: _ClassVar[Ordering]
    ORDERING_PARTITION: _ClassVar[Ordering]
    ORDERING_KEY: _ClassVar[Ordering]
    ORDERING_NONE: _ClassVar[Ordering]

class Format(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FORMAT_UNSPECIFIED: _ClassVar[Format]
    FORMAT_BYTES: _ClassVar[Format]
    FORMAT_TEXT: _ClassVar[Format]
    FORMAT_JSON: _ClassVar[Format]
    FORMAT_REGISTRY: _ClassVar[Format]
    FORMAT_AVRO: _ClassVar[Format]
    FORMAT_AVRO_SINGLE_OBJECT: _ClassVar[Format]
    FORMAT_PROTOBUF: _ClassVar[Format]

class Outcome(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTCOME_UNSPECIFIED: _ClassVar[Outcome]
    OUTCOME_ACK: _ClassVar[Outcome]
    OUTCOME_RETRY: _ClassVar[Outcome]
    OUTCOME_REJECT: _ClassVar[Outcome]
    OUTCOME_RELEASE: _ClassVar[Outcome]
    OUTCOME_EXTEND: _ClassVar[Outcome]
    OUTCOME_NOT_NOW: _ClassVar[Outcome]
RATE_SCOPE_UNSPECIFIED: RateScope
RATE_SCOPE_SIDECAR: RateScope
RATE_SCOPE_GROUP: RateScope
START_UNSPECIFIED: Start
START_EARLIEST: Start
START_LATEST: Start
ORDERING_UNSPECIFIED: Ordering
ORDERING_PARTITION: Ordering
ORDERING_KEY: Ordering
ORDERING_NONE: Ordering
FORMAT_UNSPECIFIED: Format
FORMAT_BYTES: Format
FORMAT_TEXT: Format
FORMAT_JSON: Format
FORMAT_REGISTRY: Format
FORMAT_AVRO: Format
FORMAT_AVRO_SINGLE_OBJECT: Format
FORMAT_PROTOBUF: Format
OUTCOME_UNSPECIFIED: Outcome
OUTCOME_ACK: Outcome
OUTCOME_RETRY: Outcome
OUTCOME_REJECT: Outcome
OUTCOME_RELEASE: Outcome
OUTCOME_EXTEND: Outcome
OUTCOME_NOT_NOW: Outcome

class Subscription(_message.Message):
    __slots__ = ("name", "group", "topics", "topic_pattern", "start", "ordering", "max_per_key", "key_format", "value_format", "retry", "drain_timeout", "max_rate", "max_rate_per_key", "rate_scope", "filters", "key_schema", "value_schema", "exactly_once")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    TOPICS_FIELD_NUMBER: _ClassVar[int]
    TOPIC_PATTERN_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    ORDERING_FIELD_NUMBER: _ClassVar[int]
    MAX_PER_KEY_FIELD_NUMBER: _ClassVar[int]
    KEY_FORMAT_FIELD_NUMBER: _ClassVar[int]
    VALUE_FORMAT_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    DRAIN_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    MAX_RATE_FIELD_NUMBER: _ClassVar[int]
    MAX_RATE_PER_KEY_FIELD_NUMBER: _ClassVar[int]
    RATE_SCOPE_FIELD_NUMBER: _ClassVar[int]
    FILTERS_FIELD_NUMBER: _ClassVar[int]
    KEY_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    VALUE_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    EXACTLY_ONCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    group: str
    topics: _containers.RepeatedScalarFieldContainer[str]
    topic_pattern: str
    start: Start
    ordering: Ordering
    max_per_key: int
    key_format: Format
    value_format: Format
    retry: RetryPolicy
    drain_timeout: _duration_pb2.Duration
    max_rate: float
    max_rate_per_key: float
    rate_scope: RateScope
    filters: _containers.RepeatedCompositeFieldContainer[Filter]
    key_schema: Schema
    value_schema: Schema
    exactly_once: bool
    def __init__(self, name: _Optional[str] = ..., group: _Optional[str] = ..., topics: _Optional[_Iterable[str]] = ..., topic_pattern: _Optional[str] = ..., start: _Optional[_Union[Start, str]] = ..., ordering: _Optional[_Union[Ordering, str]] = ..., max_per_key: _Optional[int] = ..., key_format: _Optional[_Union[Format, str]] = ..., value_format: _Optional[_Union[Format, str]] = ..., retry: _Optional[_Union[RetryPolicy, _Mapping]] = ..., drain_timeout: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., max_rate: _Optional[float] = ..., max_rate_per_key: _Optional[float] = ..., rate_scope: _Optional[_Union[RateScope, str]] = ..., filters: _Optional[_Iterable[_Union[Filter, _Mapping]]] = ..., key_schema: _Optional[_Union[Schema, _Mapping]] = ..., value_schema: _Optional[_Union[Schema, _Mapping]] = ..., exactly_once: _Optional[bool] = ...) -> None: ...

class Schema(_message.Message):
    __slots__ = ("files", "message")
    FILES_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[SchemaFile]
    message: str
    def __init__(self, files: _Optional[_Iterable[_Union[SchemaFile, _Mapping]]] = ..., message: _Optional[str] = ...) -> None: ...

class SchemaFile(_message.Message):
    __slots__ = ("name", "content")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    content: bytes
    def __init__(self, name: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...

class Filter(_message.Message):
    __slots__ = ("header", "equals", "prefixes", "present", "exclude")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    EQUALS_FIELD_NUMBER: _ClassVar[int]
    PREFIXES_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    EXCLUDE_FIELD_NUMBER: _ClassVar[int]
    header: str
    equals: _containers.RepeatedScalarFieldContainer[str]
    prefixes: _containers.RepeatedScalarFieldContainer[str]
    present: bool
    exclude: bool
    def __init__(self, header: _Optional[str] = ..., equals: _Optional[_Iterable[str]] = ..., prefixes: _Optional[_Iterable[str]] = ..., present: _Optional[bool] = ..., exclude: _Optional[bool] = ...) -> None: ...

class RetryPolicy(_message.Message):
    __slots__ = ("max_attempts", "initial_backoff", "max_backoff", "dead_letter_topic", "delays")
    MAX_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    INITIAL_BACKOFF_FIELD_NUMBER: _ClassVar[int]
    MAX_BACKOFF_FIELD_NUMBER: _ClassVar[int]
    DEAD_LETTER_TOPIC_FIELD_NUMBER: _ClassVar[int]
    DELAYS_FIELD_NUMBER: _ClassVar[int]
    max_attempts: int
    initial_backoff: _duration_pb2.Duration
    max_backoff: _duration_pb2.Duration
    dead_letter_topic: str
    delays: _containers.RepeatedCompositeFieldContainer[_duration_pb2.Duration]
    def __init__(self, max_attempts: _Optional[int] = ..., initial_backoff: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., max_backoff: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., dead_letter_topic: _Optional[str] = ..., delays: _Optional[_Iterable[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]]] = ...) -> None: ...

class Window(_message.Message):
    __slots__ = ("max_records", "max_bytes", "max_batch_records", "max_batches_per_partition", "max_message_bytes", "gather")
    MAX_RECORDS_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_BATCH_RECORDS_FIELD_NUMBER: _ClassVar[int]
    MAX_BATCHES_PER_PARTITION_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    GATHER_FIELD_NUMBER: _ClassVar[int]
    max_records: int
    max_bytes: int
    max_batch_records: int
    max_batches_per_partition: int
    max_message_bytes: int
    gather: Gather
    def __init__(self, max_records: _Optional[int] = ..., max_bytes: _Optional[int] = ..., max_batch_records: _Optional[int] = ..., max_batches_per_partition: _Optional[int] = ..., max_message_bytes: _Optional[int] = ..., gather: _Optional[_Union[Gather, _Mapping]] = ...) -> None: ...

class Gather(_message.Message):
    __slots__ = ("max_wait", "across_partitions")
    MAX_WAIT_FIELD_NUMBER: _ClassVar[int]
    ACROSS_PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    max_wait: _duration_pb2.Duration
    across_partitions: bool
    def __init__(self, max_wait: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., across_partitions: _Optional[bool] = ...) -> None: ...

class ConsumeRequest(_message.Message):
    __slots__ = ("subscribe", "settle", "window", "hand_over")
    SUBSCRIBE_FIELD_NUMBER: _ClassVar[int]
    SETTLE_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    HAND_OVER_FIELD_NUMBER: _ClassVar[int]
    subscribe: Subscribe
    settle: SettleRequest
    window: Window
    hand_over: Partitions
    def __init__(self, subscribe: _Optional[_Union[Subscribe, _Mapping]] = ..., settle: _Optional[_Union[SettleRequest, _Mapping]] = ..., window: _Optional[_Union[Window, _Mapping]] = ..., hand_over: _Optional[_Union[Partitions, _Mapping]] = ...) -> None: ...

class Subscribe(_message.Message):
    __slots__ = ("subscription", "window", "ack_deadline", "client_name", "text", "hands_over")
    SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    ACK_DEADLINE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_NAME_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    HANDS_OVER_FIELD_NUMBER: _ClassVar[int]
    subscription: Subscription
    window: Window
    ack_deadline: _duration_pb2.Duration
    client_name: str
    text: bool
    hands_over: bool
    def __init__(self, subscription: _Optional[_Union[Subscription, _Mapping]] = ..., window: _Optional[_Union[Window, _Mapping]] = ..., ack_deadline: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., client_name: _Optional[str] = ..., text: _Optional[bool] = ..., hands_over: _Optional[bool] = ...) -> None: ...

class ConsumeResponse(_message.Message):
    __slots__ = ("batches", "events")
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    batches: _containers.RepeatedCompositeFieldContainer[Batch]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    def __init__(self, batches: _Optional[_Iterable[_Union[Batch, _Mapping]]] = ..., events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("id", "topic", "partition", "records")
    ID_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    topic: str
    partition: int
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, id: _Optional[str] = ..., topic: _Optional[str] = ..., partition: _Optional[int] = ..., records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("offset", "timestamp_ms", "key", "value", "tombstone", "headers", "redeliveries", "failed_attempts", "key_schema", "value_schema", "key_text", "value_text", "redriven_from", "key_message", "value_message")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_MS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    TOMBSTONE_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    REDELIVERIES_FIELD_NUMBER: _ClassVar[int]
    FAILED_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    KEY_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    VALUE_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    KEY_TEXT_FIELD_NUMBER: _ClassVar[int]
    VALUE_TEXT_FIELD_NUMBER: _ClassVar[int]
    REDRIVEN_FROM_FIELD_NUMBER: _ClassVar[int]
    KEY_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    VALUE_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    offset: int
    timestamp_ms: int
    key: bytes
    value: bytes
    tombstone: bool
    headers: _containers.RepeatedCompositeFieldContainer[Header]
    redeliveries: int
    failed_attempts: int
    key_schema: str
    value_schema: str
    key_text: str
    value_text: str
    redriven_from: RecordOrigin
    key_message: str
    value_message: str
    def __init__(self, offset: _Optional[int] = ..., timestamp_ms: _Optional[int] = ..., key: _Optional[bytes] = ..., value: _Optional[bytes] = ..., tombstone: _Optional[bool] = ..., headers: _Optional[_Iterable[_Union[Header, _Mapping]]] = ..., redeliveries: _Optional[int] = ..., failed_attempts: _Optional[int] = ..., key_schema: _Optional[str] = ..., value_schema: _Optional[str] = ..., key_text: _Optional[str] = ..., value_text: _Optional[str] = ..., redriven_from: _Optional[_Union[RecordOrigin, _Mapping]] = ..., key_message: _Optional[str] = ..., value_message: _Optional[str] = ...) -> None: ...

class RecordOrigin(_message.Message):
    __slots__ = ("topic", "partition", "offset")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    topic: str
    partition: int
    offset: int
    def __init__(self, topic: _Optional[str] = ..., partition: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class Header(_message.Message):
    __slots__ = ("name", "value", "raw_name")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    RAW_NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: bytes
    raw_name: bytes
    def __init__(self, name: _Optional[str] = ..., value: _Optional[bytes] = ..., raw_name: _Optional[bytes] = ...) -> None: ...

class SettleRequest(_message.Message):
    __slots__ = ("settlements", "wait_for_commit")
    SETTLEMENTS_FIELD_NUMBER: _ClassVar[int]
    WAIT_FOR_COMMIT_FIELD_NUMBER: _ClassVar[int]
    settlements: _containers.RepeatedCompositeFieldContainer[Settlement]
    wait_for_commit: bool
    def __init__(self, settlements: _Optional[_Iterable[_Union[Settlement, _Mapping]]] = ..., wait_for_commit: _Optional[bool] = ...) -> None: ...

class Settlement(_message.Message):
    __slots__ = ("batch", "offsets", "all", "outcome", "delay", "reason", "whole_subscription", "hung", "outputs")
    BATCH_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    DELAY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    WHOLE_SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    HUNG_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    batch: str
    offsets: _containers.RepeatedScalarFieldContainer[int]
    all: bool
    outcome: Outcome
    delay: _duration_pb2.Duration
    reason: str
    whole_subscription: bool
    hung: bool
    outputs: _containers.RepeatedCompositeFieldContainer[Output]
    def __init__(self, batch: _Optional[str] = ..., offsets: _Optional[_Iterable[int]] = ..., all: _Optional[bool] = ..., outcome: _Optional[_Union[Outcome, str]] = ..., delay: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., reason: _Optional[str] = ..., whole_subscription: _Optional[bool] = ..., hung: _Optional[bool] = ..., outputs: _Optional[_Iterable[_Union[Output, _Mapping]]] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("topic", "record", "key_encoding", "value_encoding")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    KEY_ENCODING_FIELD_NUMBER: _ClassVar[int]
    VALUE_ENCODING_FIELD_NUMBER: _ClassVar[int]
    topic: str
    record: NewRecord
    key_encoding: Encoding
    value_encoding: Encoding
    def __init__(self, topic: _Optional[str] = ..., record: _Optional[_Union[NewRecord, _Mapping]] = ..., key_encoding: _Optional[_Union[Encoding, _Mapping]] = ..., value_encoding: _Optional[_Union[Encoding, _Mapping]] = ...) -> None: ...

class Encoding(_message.Message):
    __slots__ = ("subject", "version", "id", "message")
    SUBJECT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    subject: str
    version: int
    id: str
    message: str
    def __init__(self, subject: _Optional[str] = ..., version: _Optional[int] = ..., id: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class NewRecord(_message.Message):
    __slots__ = ("key", "key_text", "value", "value_text", "tombstone", "headers", "partition", "timestamp_ms")
    KEY_FIELD_NUMBER: _ClassVar[int]
    KEY_TEXT_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    VALUE_TEXT_FIELD_NUMBER: _ClassVar[int]
    TOMBSTONE_FIELD_NUMBER: _ClassVar[int]
    HEADERS_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_MS_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    key_text: str
    value: bytes
    value_text: str
    tombstone: bool
    headers: _containers.RepeatedCompositeFieldContainer[Header]
    partition: int
    timestamp_ms: int
    def __init__(self, key: _Optional[bytes] = ..., key_text: _Optional[str] = ..., value: _Optional[bytes] = ..., value_text: _Optional[str] = ..., tombstone: _Optional[bool] = ..., headers: _Optional[_Iterable[_Union[Header, _Mapping]]] = ..., partition: _Optional[int] = ..., timestamp_ms: _Optional[int] = ...) -> None: ...

class SettleResponse(_message.Message):
    __slots__ = ("stale",)
    STALE_FIELD_NUMBER: _ClassVar[int]
    stale: _containers.RepeatedCompositeFieldContainer[Settlement]
    def __init__(self, stale: _Optional[_Iterable[_Union[Settlement, _Mapping]]] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("subscribed", "assigned", "revoking", "revoked", "withdrawn", "stale", "notice")
    SUBSCRIBED_FIELD_NUMBER: _ClassVar[int]
    ASSIGNED_FIELD_NUMBER: _ClassVar[int]
    REVOKING_FIELD_NUMBER: _ClassVar[int]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWN_FIELD_NUMBER: _ClassVar[int]
    STALE_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    subscribed: Subscribe
    assigned: Partitions
    revoking: Partitions
    revoked: Partitions
    withdrawn: Withdrawn
    stale: Settlement
    notice: Notice
    def __init__(self, subscribed: _Optional[_Union[Subscribe, _Mapping]] = ..., assigned: _Optional[_Union[Partitions, _Mapping]] = ..., revoking: _Optional[_Union[Partitions, _Mapping]] = ..., revoked: _Optional[_Union[Partitions, _Mapping]] = ..., withdrawn: _Optional[_Union[Withdrawn, _Mapping]] = ..., stale: _Optional[_Union[Settlement, _Mapping]] = ..., notice: _Optional[_Union[Notice, _Mapping]] = ...) -> None: ...

class Partitions(_message.Message):
    __slots__ = ("partitions",)
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    partitions: _containers.RepeatedCompositeFieldContainer[TopicPartition]
    def __init__(self, partitions: _Optional[_Iterable[_Union[TopicPartition, _Mapping]]] = ...) -> None: ...

class TopicPartition(_message.Message):
    __slots__ = ("topic", "partition")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    topic: str
    partition: int
    def __init__(self, topic: _Optional[str] = ..., partition: _Optional[int] = ...) -> None: ...

class Withdrawn(_message.Message):
    __slots__ = ("batches", "reason")
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    batches: _containers.RepeatedScalarFieldContainer[str]
    reason: str
    def __init__(self, batches: _Optional[_Iterable[str]] = ..., reason: _Optional[str] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("code", "message", "topic", "partition", "offset")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    topic: str
    partition: int
    offset: int
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ..., topic: _Optional[str] = ..., partition: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class PullRequest(_message.Message):
    __slots__ = ("subscription", "max_records", "max_wait", "ack_deadline", "max_message_bytes", "text")
    SUBSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    MAX_RECORDS_FIELD_NUMBER: _ClassVar[int]
    MAX_WAIT_FIELD_NUMBER: _ClassVar[int]
    ACK_DEADLINE_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    subscription: Subscription
    max_records: int
    max_wait: _duration_pb2.Duration
    ack_deadline: _duration_pb2.Duration
    max_message_bytes: int
    text: bool
    def __init__(self, subscription: _Optional[_Union[Subscription, _Mapping]] = ..., max_records: _Optional[int] = ..., max_wait: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., ack_deadline: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ..., max_message_bytes: _Optional[int] = ..., text: _Optional[bool] = ...) -> None: ...

class PullResponse(_message.Message):
    __slots__ = ("batches", "events")
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    batches: _containers.RepeatedCompositeFieldContainer[Batch]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    def __init__(self, batches: _Optional[_Iterable[_Union[Batch, _Mapping]]] = ..., events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ...) -> None: ...

class TailRequest(_message.Message):
    __slots__ = ("topic", "partitions", "last", "offset", "time", "beginning", "follow", "max_records", "key_format", "value_format", "max_message_bytes", "text", "key_schema", "value_schema", "key")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    BEGINNING_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    MAX_RECORDS_FIELD_NUMBER: _ClassVar[int]
    KEY_FORMAT_FIELD_NUMBER: _ClassVar[int]
    VALUE_FORMAT_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    KEY_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    VALUE_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    topic: str
    partitions: _containers.RepeatedScalarFieldContainer[int]
    last: int
    offset: int
    time: _timestamp_pb2.Timestamp
    beginning: bool
    follow: bool
    max_records: int
    key_format: Format
    value_format: Format
    max_message_bytes: int
    text: bool
    key_schema: Schema
    value_schema: Schema
    key: str
    def __init__(self, topic: _Optional[str] = ..., partitions: _Optional[_Iterable[int]] = ..., last: _Optional[int] = ..., offset: _Optional[int] = ..., time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., beginning: _Optional[bool] = ..., follow: _Optional[bool] = ..., max_records: _Optional[int] = ..., key_format: _Optional[_Union[Format, str]] = ..., value_format: _Optional[_Union[Format, str]] = ..., max_message_bytes: _Optional[int] = ..., text: _Optional[bool] = ..., key_schema: _Optional[_Union[Schema, _Mapping]] = ..., value_schema: _Optional[_Union[Schema, _Mapping]] = ..., key: _Optional[str] = ...) -> None: ...

class TailResponse(_message.Message):
    __slots__ = ("batches", "events")
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    batches: _containers.RepeatedCompositeFieldContainer[Batch]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    def __init__(self, batches: _Optional[_Iterable[_Union[Batch, _Mapping]]] = ..., events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ...) -> None: ...
