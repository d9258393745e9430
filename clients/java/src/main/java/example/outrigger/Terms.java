package example.outrigger;

import java.time.Duration;
import outrigger.v1.Consumer.Gather;

/**
 * A consumer's settings, once they have been checked.
 *
 * @param batchSize 0 for a handler of single records
 * @param gather null for a handler of single records
 */
record Terms(
        outrigger.v1.Consumer.Subscription subscription,
        int concurrency,
        int batchSize,
        Gather gather,
        Duration ackDeadline,
        Duration handlerTimeout,
        Duration shutdownTimeout,
        String clientName,
        int maxMessageBytes) {}
