package example.outrigger;

import io.grpc.CallOptions;
import io.grpc.Status;
import io.grpc.stub.ClientCalls;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import outrigger.v1.Producer;
import outrigger.v1.Producer.PublishRequest;
import outrigger.v1.Producer.PublishResponse;
import outrigger.v1.ProducerServiceGrpc;

/** The Publish call. */
final class Publishing {
    /** How often a publish that waits for the sidecar tries to connect. */
    private static final long RECONNECT = 250 * Time.MILLISECOND;

    private Publishing() {}

    static List<PublishResult> publish(
            Connection connection, String topic, List<NewRecord> records, PublishOptions options) {
        PublishRequest request = request(topic, records, options);
        var limits = CallOptions.DEFAULT
                .withWaitForReady()
                .withDeadlineAfter(Time.nanos(options.timeout), TimeUnit.NANOSECONDS);
        var call = connection.newCall(ProducerServiceGrpc.getPublishMethod(), limits);
        PublishResponse response = await(connection, ClientCalls.futureUnaryCall(call, request));
        List<PublishResult> results = response.getResultsList().stream().map(Publishing::result).toList();
        if (!results.stream().allMatch(PublishResult::confirmed)) throw new PublishException(results);
        return results;
    }

    private static PublishRequest request(String topic, List<NewRecord> records, PublishOptions options) {
        int headers = records.stream().mapToInt(record -> record.toProto().getHeadersCount()).sum();
        if (records.size() > Limits.RECORDS || headers > Limits.HEADERS) {
            throw new IllegalArgumentException(
                    "one call may publish at most " + Limits.RECORDS + " records and " + Limits.HEADERS + " headers");
        }
        var request = PublishRequest.newBuilder().setTopic(topic);
        for (NewRecord record : records) request.addRecords(record.toProto());
        if (options.keyEncoding != null) request.setKeyEncoding(options.keyEncoding.toProto());
        if (options.valueEncoding != null) request.setValueEncoding(options.valueEncoding.toProto());
        return request.build();
    }

    private static PublishResponse await(Connection connection, Future<PublishResponse> answer) {
        while (true) {
            try {
                return answer.get(RECONNECT, TimeUnit.NANOSECONDS);
            } catch (TimeoutException notYet) {
                connection.hurry();
            } catch (ExecutionException failure) {
                throw Status.fromThrowable(failure).asRuntimeException();
            } catch (InterruptedException interrupt) {
                answer.cancel(true);
                Thread.currentThread().interrupt();
                throw Status.CANCELLED.withDescription("interrupted").withCause(interrupt).asRuntimeException();
            }
        }
    }

    private static PublishResult result(Producer.PublishResult result) {
        if (!result.hasError()) return new PublishResult(result.getPartition(), result.getOffset(), "", "");
        return new PublishResult(-1, -1, result.getError().getCode(), result.getError().getMessage());
    }
}
