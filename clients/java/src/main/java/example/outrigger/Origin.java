package example.outrigger;

/** Where a record was first written. */
public record Origin(String topic, int partition, long offset) {}
