package example.outrigger;

import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicInteger;

/** The library's threads are daemons, so that a handler that hangs cannot keep the process from ending. */
final class Daemons {
    private static final AtomicInteger COUNT = new AtomicInteger();

    private Daemons() {}

    static ThreadFactory named(String name) {
        return task -> {
            var thread = new Thread(task, "outrigger-" + name + "-" + COUNT.incrementAndGet());
            thread.setDaemon(true);
            return thread;
        };
    }

    static Thread start(String name, Runnable task) {
        Thread thread = named(name).newThread(task);
        thread.start();
        return thread;
    }
}
