package example.outrigger;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Whether a client has a handler that was cancelled and will not end, and the HTTP port that tells a probe. */
final class Health {
    /** How long a cancelled handler has to end. */
    static final long CANCEL_GRACE = Time.SECOND;

    private static final Pattern ADDRESS = Pattern.compile("(.*):(\\d{1,5})");
    private static final int HIGHEST_PORT = 65_535;

    private final Map<Call, Long> cancelledAt = new ConcurrentHashMap<>();
    private final Queue<Runnable> stops = new ConcurrentLinkedQueue<>();

    void cancelled(Call call) {
        cancelledAt.put(call, Time.now());
    }

    void ended(Call call) {
        cancelledAt.remove(call);
    }

    boolean isGood() {
        return cancelledAt.values().stream().allMatch(since -> Time.now() < since + CANCEL_GRACE);
    }

    void serve(String address) {
        Matcher parts = ADDRESS.matcher(address);
        if (!parts.matches() || Integer.parseInt(parts.group(2)) > HIGHEST_PORT) {
            throw new IllegalArgumentException("the address for health must be HOST:PORT or :PORT, not " + address);
        }
        String host = parts.group(1);
        int port = Integer.parseInt(parts.group(2));
        var socket = host.isEmpty() ? new InetSocketAddress(port) : new InetSocketAddress(host, port);
        HttpServer server;
        try {
            server = HttpServer.create(socket, 0);
        } catch (IOException error) {
            throw new UncheckedIOException("cannot serve health on " + address + ": " + error.getMessage(), error);
        }
        // With a thread for each request, a caller that sends nothing cannot hold up the probe.
        Executor threads = task -> Daemons.start("health", task);
        server.setExecutor(threads);
        server.createContext("/", this::answer);
        // The server's own thread is a daemon only if the thread that starts it is.
        CompletableFuture.runAsync(server::start, threads).join();
        stops.add(() -> server.stop(0));
    }

    void close() {
        for (Runnable stop = stops.poll(); stop != null; stop = stops.poll()) stop.run();
    }

    private void answer(HttpExchange exchange) throws IOException {
        try (exchange) {
            boolean good = isGood();
            byte[] body = (good ? "ok\n" : "a cancelled handler has not ended\n").getBytes(UTF_8);
            exchange.sendResponseHeaders(good ? 200 : 503, body.length);
            exchange.getResponseBody().write(body);
        }
    }
}
