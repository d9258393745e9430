package example.outrigger;

import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicInteger;

/** The library's threads are daemons, so that a handler that hangs cannot keep the process from ending. */
final class Daemons {
    private static final AtomicInteger COUNT = new AtomicInteger();

    private Daemons() {}

    static ThreadFactory named(String name) {
        // A pool's threads are made on gRPC's thread, whose class loader may be that of another application.
        ClassLoader loader = Thread.currentThread().getContextClassLoader();
        return task -> {
            var thread = new Thread(task, "outrigger-" + name + "-" + COUNT.incrementAndGet());
            thread.setDaemon(true);
            thread.setContextClassLoader(loader);
            return thread;
        };
    }

    static Thread start(String name, Runnable task) {
        Thread thread = named(name).newThread(task);
        thread.start();
        return thread;
    }
}
