package example.outrigger;

import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;

/**
 * Gets threads for a consumer's jobs. A task is not tied to a job, and takes whichever can start when it runs. So no
 * record depends on a task that an executor delays, rejects or drops: it stays held, and can be released as usual.
 */
final class Workers {
    private static final long LONGEST_PAUSE = 100 * Time.MILLISECOND;
    /** Tasks are asked for again if none has begun for this long, since an executor may drop them in silence. */
    private static final long PRESUMED_DROPPED = 5 * Time.SECOND;

    /** The user's executor, or null. */
    private final Executor executor;
    /**
     * Runs the tasks, or else passes them to the user's executor. That may block or run a task in the caller, which
     * neither the IO thread nor a holder of the lock could bear.
     */
    private final ExecutorService own;
    private final Runnable task;
    private final java.util.function.Consumer<FatalException> onFatal;
    /** Tasks that were asked for and have not begun. */
    private int pending;
    private long progressAt;
    private volatile boolean offering;
    private boolean warned;

    Workers(Executor executor, Runnable task, java.util.function.Consumer<FatalException> onFatal) {
        this.executor = executor;
        this.task = task;
        this.onFatal = onFatal;
        own = executor == null
                ? Executors.newCachedThreadPool(Daemons.named("handler"))
                : Executors.newSingleThreadExecutor(Daemons.named("dispatch"));
    }

    /** Whether a task may go on to further jobs. On the user's executor, other tasks must get their turn. */
    boolean keepThreads() {
        return executor == null;
    }

    /** Sees to it that {@code wanted} tasks are on their way. */
    void ask(int wanted) {
        while (pending < wanted && !own.isShutdown()) {
            if (pending++ == 0) progressAt = Time.now();
            try {
                own.execute(executor == null ? task : this::offer);
            } catch (OutOfMemoryError noThread) {
                // The task counts as dropped, and the threads that there are go on.
                warnOnce("cannot start a thread for handlers", noThread);
            }
        }
    }

    /** Each task calls this first. */
    void began() {
        pending = Math.max(0, pending - 1);
        progressAt = Time.now();
    }

    void tick(long now) {
        if (!offering && now >= progressAt + PRESUMED_DROPPED) pending = 0;
    }

    void close() {
        own.shutdown();
    }

    private void offer() {
        offering = true;
        long pause = Time.MILLISECOND;
        while (!own.isShutdown() && !accepted(pause == LONGEST_PAUSE)) {
            LockSupport.parkNanos(pause);
            pause = Math.min(2 * pause, LONGEST_PAUSE);
        }
        offering = false;
    }

    private boolean accepted(boolean overdue) {
        try {
            executor.execute(task);
            return true;
        } catch (RuntimeException | Error refusal) {
            if (executor instanceof ExecutorService service && service.isShutdown()) {
                onFatal.accept(new FatalException("the consumer's executor has been shut down", refusal));
            } else if (overdue) {
                warnOnce("the executor rejects handlers", refusal);
            }
            return false;
        }
    }

    private void warnOnce(String what, Throwable error) {
        if (!warned) Log.warn(what + ", so their records wait: " + Setback.describe(error));
        warned = true;
    }
}
