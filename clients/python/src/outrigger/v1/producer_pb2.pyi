from outrigger.v1 import consumer_pb2 as _consumer_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union
from outrigger.v1.consumer_pb2 import Subscription as Subscription
from outrigger.v1.consumer_pb2 import Schema as Schema
from outrigger.v1.consumer_pb2 import SchemaFile as SchemaFile
from outrigger.v1.consumer_pb2 import Filter as Filter
from outrigger.v1.consumer_pb2 import RetryPolicy as RetryPolicy
from outrigger.v1.consumer_pb2 import Window as Window
from outrigger.v1.consumer_pb2 import Gather as Gather
from outrigger.v1.consumer_pb2 import ConsumeRequest as ConsumeRequest
from outrigger.v1.consumer_pb2 import Subscribe as Subscribe
from outrigger.v1.consumer_pb2 import ConsumeResponse as ConsumeResponse
from outrigger.v1.consumer_pb2 import Batch as Batch
from outrigger.v1.consumer_pb2 import Record as Record
from outrigger.v1.consumer_pb2 import RecordOrigin as RecordOrigin
from outrigger.v1.consumer_pb2 import Header as Header
from outrigger.v1.consumer_pb2 import SettleRequest as SettleRequest
from outrigger.v1.consumer_pb2 import Settlement as Settlement
from outrigger.v1.consumer_pb2 import Output as Output
from outrigger.v1.consumer_pb2 import Encoding as Encoding
from outrigger.v1.consumer_pb2 import NewRecord as NewRecord
from outrigger.v1.consumer_pb2 import SettleResponse as SettleResponse
from outrigger.v1.consumer_pb2 import Event as Event
from outrigger.v1.consumer_pb2 import Partitions as Partitions
from outrigger.v1.consumer_pb2 import TopicPartition as TopicPartition
from outrigger.v1.consumer_pb2 import Withdrawn as Withdrawn
from outrigger.v1.consumer_pb2 import Notice as Notice
from outrigger.v1.consumer_pb2 import PullRequest as PullRequest
from outrigger.v1.consumer_pb2 import PullResponse as PullResponse
from outrigger.v1.consumer_pb2 import TailRequest as TailRequest
from outrigger.v1.consumer_pb2 import TailResponse as TailResponse
from outrigger.v1.consumer_pb2 import RateScope as RateScope
from outrigger.v1.consumer_pb2 import Start as Start
from outrigger.v1.consumer_pb2 import Ordering as Ordering
from outrigger.v1.consumer_pb2 import Format as Format
from outrigger.v1.consumer_pb2 import Outcome as Outcome

DESCRIPTOR: _descriptor.FileDescriptor
RATE_SCOPE_UNSPECIFIED: _consumer_pb2.RateScope
RATE_SCOPE_SIDECAR: _consumer_pb2.RateScope
RATE_SCOPE_GROUP: _consumer_pb2.RateScope
START_UNSPECIFIED: _consumer_pb2.Start
START_EARLIEST: _consumer_pb2.Start
START_LATEST: _consumer_pb2.Start
ORDERING_UNSPECIFIED: _consumer_pb2.Ordering
ORDERING_PARTITION: _consumer_pb2.Ordering
ORDERING_KEY: _consumer_pb2.Ordering
ORDERING_NONE: _consumer_pb2.Ordering
FORMAT_UNSPECIFIED: _consumer_pb2.Format
FORMAT_BYTES: _consumer_pb2.Format
FORMAT_TEXT: _consumer_pb2.Format
FORMAT_JSON: _consumer_pb2.Format
FORMAT_REGISTRY: _consumer_pb2.Format
FORMAT_AVRO: _consumer_pb2.Format
FORMAT_AVRO_SINGLE_OBJECT: _consumer_pb2.Format
FORMAT_PROTOBUF: _consumer_pb2.Format
OUTCOME_UNSPECIFIED: _consumer_pb2.Outcome
OUTCOME_ACK: _consumer_pb2.Outcome
OUTCOME_RETRY: _consumer_pb2.Outcome
OUTCOME_REJECT: _consumer_pb2.Outcome
OUTCOME_RELEASE: _consumer_pb2.Outcome
OUTCOME_EXTEND: _consumer_pb2.Outcome
OUTCOME_NOT_NOW: _consumer_pb2.Outcome

class PublishRequest(_message.Message):
    __slots__ = ("topic", "records", "key_encoding", "value_encoding")
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    KEY_ENCODING_FIELD_NUMBER: _ClassVar[int]
    VALUE_ENCODING_FIELD_NUMBER: _ClassVar[int]
    topic: str
    records: _containers.RepeatedCompositeFieldContainer[_consumer_pb2.NewRecord]
    key_encoding: _consumer_pb2.Encoding
    value_encoding: _consumer_pb2.Encoding
    def __init__(self, topic: _Optional[str] = ..., records: _Optional[_Iterable[_Union[_consumer_pb2.NewRecord, _Mapping]]] = ..., key_encoding: _Optional[_Union[_consumer_pb2.Encoding, _Mapping]] = ..., value_encoding: _Optional[_Union[_consumer_pb2.Encoding, _Mapping]] = ...) -> None: ...

class PublishResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[PublishResult]
    def __init__(self, results: _Optional[_Iterable[_Union[PublishResult, _Mapping]]] = ...) -> None: ...

class PublishResult(_message.Message):
    __slots__ = ("partition", "offset", "error")
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    partition: int
    offset: int
    error: PublishError
    def __init__(self, partition: _Optional[int] = ..., offset: _Optional[int] = ..., error: _Optional[_Union[PublishError, _Mapping]] = ...) -> None: ...

class PublishError(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...
