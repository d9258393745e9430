package example.outrigger;

import java.time.Duration;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;

/** What to read, and on what terms. The sidecar checks them, and consumer.proto gives each one's limits. */
public final class Subscription {
    /** Where a group begins. */
    public enum Start { EARLIEST, LATEST }

    /** Whom a rate limit is for. */
    public enum RateScope { SIDECAR, GROUP }

    private final outrigger.v1.Consumer.Subscription message;

    private Subscription(outrigger.v1.Consumer.Subscription.Builder message) {
        this.message = message.build();
    }

    /** A subscription in the sidecar's configuration file. */
    public static Subscription named(String name) {
        return new Subscription(outrigger.v1.Consumer.Subscription.newBuilder().setName(name));
    }

    /** Begins a subscription of that consumer group. It needs topics or a pattern. */
    public static Builder group(String group) {
        return new Builder(group);
    }

    outrigger.v1.Consumer.Subscription toProto() {
        return message;
    }

    /** A subscription's terms. */
    public static final class Builder {
        private final outrigger.v1.Consumer.Subscription.Builder message;

        private Builder(String group) {
            message = outrigger.v1.Consumer.Subscription.newBuilder().setGroup(group);
        }

        public Builder topics(String... topics) {
            return topics(List.of(topics));
        }

        public Builder topics(Collection<String> topics) {
            if (topics.size() > Limits.TOPICS) {
                throw new IllegalArgumentException("give at most " + Limits.TOPICS + " topics, or a topicPattern");
            }
            message.clearTopics().addAllTopics(topics);
            return this;
        }

        /** In place of topics: a regular expression in RE2's syntax, which must match the whole name. */
        public Builder topicPattern(String pattern) {
            message.setTopicPattern(pattern);
            return this;
        }

        /** Default: the first record. It applies to a partition with no committed offset. */
        public Builder start(Start start) {
            message.setStart(outrigger.v1.Consumer.Start.valueOf("START_" + start.name()));
            return this;
        }

        /** Default: by partition. */
        public Builder ordering(Ordering ordering) {
            message.setOrdering(outrigger.v1.Consumer.Ordering.valueOf("ORDERING_" + ordering.name()));
            return this;
        }

        /** With key ordering: how many records of one key are sent at a time. Default: 1. */
        public Builder maxPerKey(int records) {
            message.setMaxPerKey(records);
            return this;
        }

        public Builder keyFormat(Format format) {
            message.setKeyFormat(outrigger.v1.Consumer.Format.valueOf("FORMAT_" + format.name()));
            return this;
        }

        public Builder valueFormat(Format format) {
            message.setValueFormat(outrigger.v1.Consumer.Format.valueOf("FORMAT_" + format.name()));
            return this;
        }

        public Builder keySchema(Schema schema) {
            message.setKeySchema(schema.toProto());
            return this;
        }

        public Builder valueSchema(Schema schema) {
            message.setValueSchema(schema.toProto());
            return this;
        }

        /** Failed attempts before a record is rejected. Default: no limit. */
        public Builder maxAttempts(int attempts) {
            message.getRetryBuilder().setMaxAttempts(attempts);
            return this;
        }

        /** The wait after the first failed attempt, which doubles for each further one. Default: 1 s. */
        public Builder initialBackoff(Duration wait) {
            message.getRetryBuilder().setInitialBackoff(Time.toProto(wait));
            return this;
        }

        /** Default: 60 s. */
        public Builder maxBackoff(Duration wait) {
            message.getRetryBuilder().setMaxBackoff(Time.toProto(wait));
            return this;
        }

        /** In place of the two back-offs: the wait after each failed attempt. The last one repeats. */
        public Builder retryDelays(Duration... waits) {
            message.getRetryBuilder().clearDelays().addAllDelays(Arrays.stream(waits).map(Time::toProto).toList());
            return this;
        }

        /** Where rejected records go. Without it they are parked, and hold up their lanes. */
        public Builder deadLetterTopic(String topic) {
            message.getRetryBuilder().setDeadLetterTopic(topic);
            return this;
        }

        /** How long a partition that is moving away waits for running work. */
        public Builder drainTimeout(Duration timeout) {
            message.setDrainTimeout(Time.toProto(timeout));
            return this;
        }

        /** The most records in a second. Default: no limit. */
        public Builder maxRate(double perSecond) {
            message.setMaxRate(perSecond);
            return this;
        }

        /** With key ordering: the same for each key. */
        public Builder maxRatePerKey(double perSecond) {
            message.setMaxRatePerKey(perSecond);
            return this;
        }

        /** Default: this sidecar. */
        public Builder rateScope(RateScope scope) {
            message.setRateScope(outrigger.v1.Consumer.RateScope.valueOf("RATE_SCOPE_" + scope.name()));
            return this;
        }

        /** Adds a filter. A record is delivered only if it passes all of them. */
        public Builder filter(Filter filter) {
            message.addFilters(filter.toProto());
            return this;
        }

        /**
         * Writes what handlers emit in one Kafka transaction with the offsets. A handler may still run more than once.
         * Default: false.
         */
        public Builder exactlyOnce(boolean on) {
            message.setExactlyOnce(on);
            return this;
        }

        public Subscription build() {
            return new Subscription(message);
        }
    }
}
