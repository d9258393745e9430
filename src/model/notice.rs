//! Things that a person should know. The codes are listed for users in `consumer.proto`.

use std::sync::Arc;

use super::TopicPartition;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Code {
    Joining,
    NoPartitions,
    BrokersUnreachable,
    TopicNotFound,
    TopicForbidden,
    GroupForbidden,
    GroupError,
    AssignorMismatch,
    InstanceIdInUse,
    Fenced,
    AssignmentMismatch,
    FrequentRebalances,
    Suspended,
    OffsetOutOfRange,
    FetchFailed,
    BatchDamaged,
    Throttled,
    CommitFailed,
    OutputFailed,
    RepeatPossible,
    OffsetReset,
    RecordTooLarge,
    RecordParked,
    DeadLetterFailed,
    DeadLetterTopicMissing,
    BudgetFull,
    CheckpointFull,
    NoCheckpoint,
    RetentionNear,
    ZookeeperUnreachable,
    ZookeeperRefused,
    ChrootMissing,
    RegistrationUnreadable,
    OffsetUnreadable,
    ClaimBlocked,
    IncompatibleMember,
    ZookeeperLimit,
    RegistryUnavailable,
    SchemaUnavailable,
    RecordUndecodable,
    Paused,
    RecordSkipped,
    RecordStalled,
    WorkAbandoned,
    SlowRebalance,
    BreakerOpen,
    BreakerOff,
    PutOff,
    Limited,
}

impl Code {
    /// Neither a commit nor our leaving can reach the group while this holds.
    pub fn means_cut_off(self) -> bool {
        matches!(self, Self::BrokersUnreachable | Self::ZookeeperUnreachable)
    }

    /// It says better than `Joining` why the member has not joined.
    pub fn explains_slow_join(self) -> bool {
        matches!(self, Self::ZookeeperUnreachable | Self::ZookeeperRefused | Self::ChrootMissing | Self::ZookeeperLimit)
    }

    /// It goes on holding while the subscription is out of its group.
    pub fn outlives_membership(self) -> bool {
        matches!(self, Self::Paused | Self::BreakerOpen | Self::BreakerOff | Self::PutOff | Self::Limited)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Joining => "JOINING",
            Self::NoPartitions => "NO_PARTITIONS",
            Self::BrokersUnreachable => "BROKERS_UNREACHABLE",
            Self::TopicNotFound => "TOPIC_NOT_FOUND",
            Self::TopicForbidden => "TOPIC_FORBIDDEN",
            Self::GroupForbidden => "GROUP_FORBIDDEN",
            Self::GroupError => "GROUP_ERROR",
            Self::AssignorMismatch => "ASSIGNOR_MISMATCH",
            Self::InstanceIdInUse => "INSTANCE_ID_IN_USE",
            Self::Fenced => "FENCED",
            Self::AssignmentMismatch => "ASSIGNMENT_MISMATCH",
            Self::FrequentRebalances => "FREQUENT_REBALANCES",
            Self::Suspended => "SUSPENDED",
            Self::OffsetOutOfRange => "OFFSET_OUT_OF_RANGE",
            Self::FetchFailed => "FETCH_FAILED",
            Self::BatchDamaged => "BATCH_DAMAGED",
            Self::Throttled => "THROTTLED",
            Self::CommitFailed => "COMMIT_FAILED",
            Self::OutputFailed => "OUTPUT_FAILED",
            Self::RepeatPossible => "REPEAT_POSSIBLE",
            Self::OffsetReset => "OFFSET_RESET",
            Self::RecordTooLarge => "RECORD_TOO_LARGE",
            Self::RecordParked => "RECORD_PARKED",
            Self::DeadLetterFailed => "DEAD_LETTER_FAILED",
            Self::DeadLetterTopicMissing => "DEAD_LETTER_TOPIC_MISSING",
            Self::BudgetFull => "BUDGET_FULL",
            Self::CheckpointFull => "CHECKPOINT_FULL",
            Self::NoCheckpoint => "NO_CHECKPOINT",
            Self::RetentionNear => "RETENTION_NEAR",
            Self::ZookeeperUnreachable => "ZOOKEEPER_UNREACHABLE",
            Self::ZookeeperRefused => "ZOOKEEPER_REFUSED",
            Self::ChrootMissing => "CHROOT_MISSING",
            Self::RegistrationUnreadable => "REGISTRATION_UNREADABLE",
            Self::OffsetUnreadable => "OFFSET_UNREADABLE",
            Self::ClaimBlocked => "CLAIM_BLOCKED",
            Self::IncompatibleMember => "INCOMPATIBLE_MEMBER",
            Self::ZookeeperLimit => "ZOOKEEPER_LIMIT",
            Self::RegistryUnavailable => "REGISTRY_UNAVAILABLE",
            Self::SchemaUnavailable => "SCHEMA_UNAVAILABLE",
            Self::RecordUndecodable => "RECORD_UNDECODABLE",
            Self::Paused => "PAUSED",
            Self::RecordSkipped => "RECORD_SKIPPED",
            Self::RecordStalled => "RECORD_STALLED",
            Self::WorkAbandoned => "WORK_ABANDONED",
            Self::SlowRebalance => "SLOW_REBALANCE",
            Self::BreakerOpen => "BREAKER_OPEN",
            Self::BreakerOff => "BREAKER_OFF",
            Self::PutOff => "PUT_OFF",
            Self::Limited => "LIMITED",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub code: Code,
    pub message: String,
    /// Continues the message with a record's key or a client's reason. Clients see it; logs do not.
    pub private: String,
    pub topic: Option<Arc<str>>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    /// What it is about, if that is no topic or partition, and several may hold at once.
    pub subject: Option<Arc<str>>,
}

/// Two notices with the same one are about the same condition, whatever their wording.
pub type NoticeIdentity = (Code, Option<Arc<str>>, Option<i32>, Option<Arc<str>>);

impl Notice {
    pub fn identity(&self) -> NoticeIdentity {
        (self.code, self.topic.clone(), self.partition, self.subject.clone())
    }

    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            private: String::new(),
            topic: None,
            partition: None,
            offset: None,
            subject: None,
        }
    }

    pub fn topic(self, topic: &Arc<str>) -> Self {
        Self { topic: Some(topic.clone()), ..self }
    }

    pub fn partition(self, name: &TopicPartition) -> Self {
        Self { partition: Some(name.partition), ..self.topic(&name.topic) }
    }

    pub fn record(self, name: &TopicPartition, offset: i64) -> Self {
        Self { offset: Some(offset), ..self.partition(name) }
    }

    pub fn subject(self, subject: &str) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    pub fn private(self, private: String) -> Self {
        Self { private, ..self }
    }

    pub fn undecodable(name: &TopicPartition, offset: i64, cause: &str) -> Self {
        let message = format!("the record at offset {offset} of {name} cannot be decoded: {cause}");
        Self::new(Code::RecordUndecodable, message).record(name, offset)
    }

    pub fn too_large(name: &TopicPartition, offset: i64, size: usize) -> Self {
        let needed = size + super::Batch::framing(name);
        let message = format!(
            "the record at offset {offset} of {name} needs a response of {needed} bytes; raise max_message_bytes, and \
             your gRPC library's limit on received messages, to at least that"
        );
        Self::new(Code::RecordTooLarge, message).record(name, offset)
    }
}
