package example.outrigger;

/** Which records form a lane. Those of one lane run one after another. */
public enum Ordering {
    /** A lane is a partition. This is the default. */
    PARTITION,
    /** A lane is one key in one partition. A record with a null key is a lane by itself. */
    KEY,
    /** Every record is a lane by itself. */
    NONE
}
