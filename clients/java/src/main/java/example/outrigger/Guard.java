package example.outrigger;

import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

/** A consumer's one lock. It is not a monitor, which would pin a virtual thread to its carrier before Java 24. */
final class Guard {
    private final ReentrantLock lock = new ReentrantLock();

    Condition newCondition() {
        return lock.newCondition();
    }

    void run(Runnable action) {
        lock.lock();
        try {
            action.run();
        } finally {
            lock.unlock();
        }
    }

    <T> T get(Supplier<T> action) {
        lock.lock();
        try {
            return action.get();
        } finally {
            lock.unlock();
        }
    }
}
