import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Status;
import io.grpc.StatusException;
import outrigger.v1.Consumer.Batch;
import outrigger.v1.Consumer.ConsumeRequest;
import outrigger.v1.Consumer.ConsumeResponse;
import outrigger.v1.Consumer.Event;
import outrigger.v1.Consumer.Outcome;
import outrigger.v1.Consumer.Record;
import outrigger.v1.Consumer.SettleRequest;
import outrigger.v1.Consumer.Settlement;
import outrigger.v1.Consumer.Subscribe;
import outrigger.v1.Consumer.Subscription;
import outrigger.v1.ConsumerServiceGrpc;

/** Prints the demo's orders, with nothing but generated stubs. */
public final class Orders {
  /** Your work goes here. It can run twice for one record; if it throws, the record is retried. */
  static void handle(Record record) {
    System.out.println("order " + record.getValue().toStringUtf8());
  }

  static void consume(ManagedChannel channel) throws StatusException, InterruptedException {
    var call = ConsumerServiceGrpc.newBlockingV2Stub(channel).consume();
    var orders = Subscription.newBuilder().setGroup("billing").addTopics("orders");
    call.write(ConsumeRequest.newBuilder().setSubscribe(Subscribe.newBuilder().setSubscription(orders)).build());
    for (ConsumeResponse response; (response = call.read()) != null; ) {
      for (Event event : response.getEventsList()) {
        if (event.hasNotice()) {
          System.err.println(event.getNotice().getCode() + ": " + event.getNotice().getMessage());
        }
      }
      for (Batch batch : response.getBatchesList()) {
        call.write(ConsumeRequest.newBuilder().setSettle(process(batch)).build());
      }
    }
  }

  static SettleRequest process(Batch batch) {
    var request = SettleRequest.newBuilder();
    for (Record record : batch.getRecordsList()) {
      var settlement = Settlement.newBuilder().setBatch(batch.getId()).addOffsets(record.getOffset());
      try {
        handle(record);
        request.addSettlements(settlement.setOutcome(Outcome.OUTCOME_ACK));
      } catch (RuntimeException error) {
        error.printStackTrace();
        request.addSettlements(settlement.setOutcome(Outcome.OUTCOME_RETRY).setReason(error.toString()));
        break; // The rest of the batch comes again, behind this record.
      }
    }
    return request.build();
  }

  public static void main(String[] args) throws StatusException, InterruptedException {
    String address = System.getenv().getOrDefault("OUTRIGGER_ADDRESS", "127.0.0.1:9470");
    ManagedChannel channel = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create()).build();
    while (true) {
      try {
        consume(channel);
      } catch (StatusException error) {
        Status.Code code = error.getStatus().getCode();
        if (code != Status.Code.UNAVAILABLE && code != Status.Code.ABORTED) {
          throw error;
        }
        System.err.println("reconnecting: " + error.getMessage());
        Thread.sleep(1000);
        channel.resetConnectBackoff();
      }
    }
  }
}
