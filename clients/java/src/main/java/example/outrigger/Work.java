package example.outrigger;

/** A job, with the session that holds its records. */
record Work(Session session, Job job) {}
