package example.outrigger;

import io.grpc.CallOptions;
import io.grpc.ChannelCredentials;
import io.grpc.ClientCall;
import io.grpc.ConnectivityState;
import io.grpc.Grpc;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;

/** The channel to the sidecar, and the token for each call. */
final class Connection {
    static final int DEFAULT_MESSAGE_BYTES = 4 << 20;

    /** At HTTP/2's default of 64 KiB, one response would take many round trips. */
    private static final int WINDOW_BYTES = 16 << 20;
    private static final int KEEPALIVE_SECONDS = 30;
    private static final String UNIX = "unix:";
    private static final Metadata.Key<String> AUTHORIZATION =
            Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);

    final int maxMessageBytes;

    private final ManagedChannel channel;
    private final String token;
    private final Path tokenFile;

    Connection(String address, ChannelCredentials credentials, String token, Path tokenFile, int maxMessageBytes) {
        this.token = token;
        this.tokenFile = tokenFile;
        this.maxMessageBytes = maxMessageBytes;
        ManagedChannelBuilder<?> builder;
        if (address.startsWith(UNIX)) {
            String path = Path.of(address.substring(UNIX.length())).toUri().getRawPath();
            // Otherwise the path is sent as the authority, and the sidecar resets the stream.
            builder = Grpc.newChannelBuilder("unix://" + path, credentials).overrideAuthority("localhost");
        } else {
            builder = NettyChannelBuilder.forTarget(address, credentials);
        }
        if (builder instanceof NettyChannelBuilder netty) netty.flowControlWindow(WINDOW_BYTES);
        channel = builder
                // None of the user's handlers or hooks runs in a callback, so callbacks can stay on the IO thread.
                .directExecutor()
                .disableRetry()
                .proxyDetector(target -> null)
                .keepAliveTime(KEEPALIVE_SECONDS, TimeUnit.SECONDS)
                // The answer to a publish is not bound by maxMessageBytes.
                .maxInboundMessageSize(Math.max(maxMessageBytes, DEFAULT_MESSAGE_BYTES))
                .build();
    }

    <Q, A> ClientCall<Q, A> newCall(MethodDescriptor<Q, A> method, CallOptions options) {
        if (channel.isShutdown()) throw new IllegalStateException("the client is closed");
        var headers = new Metadata();
        String current = tokenFile == null ? token : readToken();
        if (current != null && !current.isEmpty()) headers.put(AUTHORIZATION, "Bearer " + current);
        return MetadataUtils.newAttachHeadersInterceptor(headers).interceptCall(method, options, channel);
    }

    /** Tries again now if connecting has failed. gRPC's own back-off grows to far longer than a sidecar's restart. */
    void hurry() {
        if (channel.getState(false) == ConnectivityState.TRANSIENT_FAILURE) channel.resetConnectBackoff();
    }

    /** Calls that are under way go on, such as the stream of a handler that has outlasted its consumer. */
    void close() {
        channel.shutdown();
    }

    /** The file is read for each call, since a mounted secret is replaced in place. */
    private String readToken() {
        try {
            return Files.readString(tokenFile).strip().lines().findFirst().orElse("").strip();
        } catch (IOException error) {
            throw new UncheckedIOException("cannot read the token file " + tokenFile, error);
        }
    }
}
