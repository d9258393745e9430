/**
 * Consumes Kafka through the Outrigger sidecar. Start at {@link example.outrigger.Client}.
 *
 * <p>Inside, a {@code Session} speaks the protocol of one stream and does no IO. It turns batches into {@code Job}s,
 * which {@code Lanes} lets start in order and {@code Workers} runs. One lock of the {@code Consumer} guards them all,
 * and it is never held while a handler or a hook runs.
 */
package example.outrigger;
