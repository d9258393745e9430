package example.outrigger;

import java.util.List;

/** Prepares for partitions that were gained. No handler starts on them until it has returned. */
@FunctionalInterface
public interface AssignedHook {
    /** An exception stops the consumer. */
    void assigned(List<Partition> partitions) throws Exception;
}
