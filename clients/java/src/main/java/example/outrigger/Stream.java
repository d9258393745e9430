package example.outrigger;

import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.Context;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import java.util.concurrent.locks.Condition;
import java.util.function.Function;
import outrigger.v1.Consumer.ConsumeRequest;
import outrigger.v1.ConsumerServiceGrpc;

/** The IO of one Consume call. gRPC's thread reads it, and a thread of its own writes what gathers in the outbox. */
final class Stream extends ClientCall.Listener<Response> {
    /** Both are called with the lock held. */
    interface Owner {
        void received(Session session, Response response);

        void ended(Session session, Status status);
    }

    private static final MethodDescriptor<ConsumeRequest, Response> CONSUME =
            Response.from(ConsumerServiceGrpc.getConsumeMethod());

    final Session session;

    private final Guard guard;
    private final Condition writable;
    private final Owner owner;
    private final ClientCall<ConsumeRequest, Response> call;
    private Status status;
    private boolean aborted;

    Stream(Connection connection, Guard guard, Owner owner, Function<Outbox, Session> newSession) {
        this.guard = guard;
        this.owner = owner;
        writable = guard.newCondition();
        session = guard.get(() -> newSession.apply(new Outbox(writable::signal)));
        // A call takes on the deadline of the current gRPC context, which may be that of an unrelated request.
        Context outer = Context.ROOT.attach();
        try {
            call = connection.newCall(CONSUME, CallOptions.DEFAULT);
        } finally {
            Context.ROOT.detach(outer);
        }
    }

    void start() {
        Daemons.start("stream", () -> {
            try {
                write();
            } catch (RuntimeException | Error error) {
                // A stream that stayed open with no writer would take records and never settle them.
                call.cancel("cannot write to the stream", error);
                guard.run(() -> end(Status.UNKNOWN.withCause(error)));
            }
        });
    }

    /** How it ended, or null until then. Needs the lock. */
    Status status() {
        return status;
    }

    /** Ends the call without waiting for the sidecar. Needs the lock. */
    void abort() {
        aborted = true;
        end(Status.CANCELLED.withDescription("the sidecar did not answer in time"));
    }

    @Override
    public void onMessage(Response response) {
        guard.run(() -> {
            if (status == null) owner.received(session, response);
        });
        call.request(1);
    }

    @Override
    public void onReady() {
        guard.run(writable::signal);
    }

    @Override
    public void onClose(Status closed, Metadata trailers) {
        guard.run(() -> end(closed));
    }

    private void end(Status closed) {
        if (status != null) return;
        status = closed;
        writable.signal();
        owner.ended(session, closed);
    }

    /** A ClientCall is not safe for several threads, apart from request(), so only this one writes to it. */
    private void write() {
        call.start(this, new Metadata());
        call.request(1);
        for (var request = guard.get(this::nextRequest); request != null; request = guard.get(this::nextRequest)) {
            call.sendMessage(request);
        }
        if (guard.get(() -> status == null)) call.halfClose();
        if (guard.get(this::awaitAbort)) call.cancel("the consumer has stopped", null);
    }

    private ConsumeRequest nextRequest() {
        Outbox outbox = session.outbox;
        while (status == null && (outbox.isEmpty() ? !outbox.closed() : !call.isReady())) {
            writable.awaitUninterruptibly();
        }
        return status == null ? outbox.take() : null;
    }

    private boolean awaitAbort() {
        while (status == null) writable.awaitUninterruptibly();
        return aborted;
    }
}
