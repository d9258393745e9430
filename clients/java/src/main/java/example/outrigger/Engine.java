package example.outrigger;

import io.grpc.Status;
import java.util.concurrent.Executor;
import java.util.concurrent.locks.Condition;
import java.util.function.BooleanSupplier;

/**
 * Drives a consumer: opens streams one after another, runs handlers and hooks, and stops in order. The thread in
 * {@link #run} keeps the time, so that work is extended however busy the executor is.
 */
final class Engine implements Stream.Owner {
    /** How long the sidecar has to confirm the last commit. */
    private static final long COMMIT_TIMEOUT = 15 * Time.SECOND;

    private final Client client;
    private final Terms terms;
    private final BatchHandler handler;
    /** Guards the fields below, and every session. */
    private final Guard guard = new Guard();
    private final Condition changed = guard.newCondition();
    private final Condition hookDue = guard.newCondition();
    /** Wakes the jobs that wait while the outbox is full. */
    private final Condition room = guard.newCondition();
    private final Lanes<Work> lanes;
    private final Hooks hooks;
    private final Workers workers;
    private final Confirmation confirmation = new Confirmation();
    private final FailureLog failures = new FailureLog(Log::warn, Time.now());
    private Stream stream;
    private FatalException fatal;
    private boolean stopping;
    private boolean finished;
    private boolean interrupted;

    /** The executor and the hooks may be null. */
    Engine(Client client, Terms terms, BatchHandler handler, Executor executor, AssignedHook gain, RevokedHook loss) {
        this.client = client;
        this.terms = terms;
        this.handler = handler;
        lanes = new Lanes<>(terms.concurrency());
        hooks = new Hooks(gain, loss, lanes);
        workers = new Workers(executor, this::work, error -> guard.run(() -> stopFor(error)));
    }

    Consumer.Result run() {
        connect();
        Thread hookThread = hooks.any() ? Daemons.start("hooks", this::runHooks) : null;
        try {
            consume();
        } finally {
            guard.run(() -> finish(hookThread));
            if (guard.get(() -> interrupted)) Thread.currentThread().interrupt();
        }
        return guard.get(() -> {
            if (fatal != null) throw fatal;
            String doubt = confirmation.doubt();
            return new Consumer.Result(doubt == null, doubt == null ? "" : doubt);
        });
    }

    void stop() {
        guard.run(() -> {
            stopping = true;
            if (stream != null) stream.session.drain();
            changed.signalAll();
        });
    }

    @Override
    public void received(Session session, Response response) {
        session.receive(response);
        dispatch();
    }

    @Override
    public void ended(Session session, Status status) {
        session.end();
        confirmation.streamEnded(session, status);
        changed.signalAll();
        dispatch();
    }

    private void consume() {
        var backoff = new Backoff();
        while (guard.get(() -> awaitNextStream(backoff))) connect();
    }

    /** Returns false if the consumer is to stop instead. */
    private boolean awaitNextStream(Backoff backoff) {
        await(() -> stopping || stream.status() != null, Time.FOR_EVER);
        if (!stopping) await(() -> stopping, backoff.after(stream.status(), stream.session.attached));
        return !stopping;
    }

    private void connect() {
        var next = new Stream(client.connection, guard, this,
                outbox -> new Session(terms, lanes, hooks, outbox, failures, client.health));
        guard.run(() -> {
            stream = next;
            next.session.outbox.onRoom = room::signalAll;
            if (stopping) next.session.drain();
        });
        next.start();
    }

    private void finish(Thread hookThread) {
        stop();
        Session session = stream.session;
        long deadline = Time.now() + Time.nanos(terms.shutdownTimeout());
        if (!await(lanes::idle, deadline - Time.now())) {
            Log.warn("cancelling the handlers that outlasted shutdownTimeout");
            session.cancelCalls();
            await(lanes::idle, Health.CANCEL_GRACE);
        }
        hooks.finish();
        dispatch();
        if (!await(hooks::idle, Math.max(deadline - Time.now(), Health.CANCEL_GRACE))) {
            Log.warn("giving up on the hooks, which have not ended within shutdownTimeout");
            hookThread.interrupt();
        }
        finished = true;
        hookDue.signal();
        workers.close();
        if (session.holdsWork()) {
            confirmation.streamLeftOpen();
            Daemons.start("outlast", () -> guard.run(this::outlast));
        } else {
            close(session.attached ? COMMIT_TIMEOUT : Health.CANCEL_GRACE);
        }
        failures.summarize();
        String doubt = confirmation.doubt();
        if (doubt != null) {
            Log.warn("the last commit was not confirmed, so records that were acked may come again: " + doubt);
        }
    }

    /** Keeps the stream until its last handler has ended, since closing it would give that record to another. */
    private void outlast() {
        await(() -> !stream.session.holdsWork(), Time.FOR_EVER);
        close(Health.CANCEL_GRACE);
    }

    private void close(long patience) {
        stream.session.outbox.close();
        if (!await(() -> stream.status() != null, patience)) stream.abort();
    }

    /** Does what is due while it waits, and returns false at the timeout. Others have the lock while it sleeps. */
    private boolean await(BooleanSupplier done, long timeout) {
        long deadline = Time.now() + timeout;
        while (!done.getAsBoolean()) {
            long now = Time.now();
            if (now >= deadline) return false;
            long due = stream.session.tick(now);
            failures.summarizeIfDue(now);
            workers.tick(now);
            dispatch();
            client.connection.hurry();
            try {
                changed.awaitNanos(Math.min(due, deadline) - now);
            } catch (InterruptedException request) {
                interrupted = true;
                stop();
            }
        }
        return true;
    }

    private void dispatch() {
        if (!stopping) workers.ask(lanes.startable());
        if (!hooks.idle()) hookDue.signal();
    }

    private void stopFor(FatalException error) {
        if (fatal == null) fatal = error;
        stop();
    }

    /** One task of the executor. */
    private void work() {
        Lanes.Turn<Work> turn = guard.get(() -> {
            workers.began();
            return lanes.start();
        });
        while (turn != null) {
            Lanes.Turn<Work> current = turn;
            try {
                runJob(current.work.session(), current.work.job());
            } catch (Throwable error) {
                guard.run(() -> jobBroke(current.work, error));
            }
            turn = guard.get(() -> finishTurn(current));
        }
    }

    /** For an error outside the handler, as when memory runs out. The job would otherwise be extended for good. */
    private void jobBroke(Work work, Throwable error) {
        Thread.interrupted();
        work.session().abandon(work.job());
        stopFor(new FatalException("the consumer cannot go on: " + Setback.describe(error), error));
    }

    /** Returns the next turn for the same thread, or null. */
    private Lanes.Turn<Work> finishTurn(Lanes.Turn<Work> turn) {
        lanes.finish(turn);
        Lanes.Turn<Work> next = workers.keepThreads() ? lanes.start() : null;
        turn.work.session().reopen();
        dispatch();
        if (stopping) changed.signalAll();
        return next;
    }

    private void runJob(Session session, Job job) {
        Call call = guard.get(() -> nextCall(session, job));
        while (call != null) {
            client.tracing.process(call, handler, terms.batchSize() > 0, session.group());
            FatalException error = call.fatal();
            call = guard.get(() -> {
                // Calls are cancelled under the lock, so no interrupt that was meant for this one can follow. It is
                // cleared before a failure is logged, since it would close a logger's file channel.
                Thread.interrupted();
                // The window must be shut first, or the record would come straight back.
                if (error != null) stopFor(error);
                session.settle(job);
                return nextCall(session, job);
            });
        }
    }

    private Call nextCall(Session session, Job job) {
        while (session.outbox.full() && job.hasNext()) room.awaitUninterruptibly();
        return job.next();
    }

    private void runHooks() {
        for (Hooks.Due due = guard.get(this::awaitHook); due != null; due = guard.get(this::awaitHook)) {
            try {
                due.run().call();
                guard.run(due.succeeded());
            } catch (Throwable error) {
                guard.run(() -> hookFailed(error));
            }
            Thread.interrupted();
        }
    }

    private void hookFailed(Throwable error) {
        hooks.failed();
        // After that, the error is most likely the answer to our own interrupt.
        if (finished) return;
        stopFor(error instanceof FatalException own
                ? own
                : new FatalException("a hook failed: " + Setback.describe(error), error));
    }

    private Hooks.Due awaitHook() {
        dispatch();
        while (!finished) {
            Hooks.Due due = hooks.next(stopping);
            if (due != null) return due;
            if (stopping) changed.signalAll();
            hookDue.awaitUninterruptibly();
        }
        return null;
    }
}
