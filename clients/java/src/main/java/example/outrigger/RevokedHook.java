package example.outrigger;

import java.util.List;

/** Writes out or drops what is kept for partitions. It runs once their handlers have ended. */
@FunctionalInterface
public interface RevokedHook {
    /**
     * An exception stops the consumer.
     *
     * @param lost whether another consumer may have the partitions already. If not, they wait for this to return.
     */
    void revoked(List<Partition> partitions, boolean lost) throws Exception;
}
