package example.outrigger;

import java.util.ArrayList;
import java.util.List;

/** One delivery of records of one partition, and how much of it a session still holds. */
final class Batch {
    final List<KafkaRecord> records = new ArrayList<>();
    final List<Job> jobs = new ArrayList<>();
    String id = "";
    Partition partition;
    int unsettled;
    /** The sidecar has taken it back, or its stream has ended. */
    boolean withdrawn;
}
