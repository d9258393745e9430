/**
 * Tests for handlers, in any test framework. {@link example.outrigger.testing.TestRun} needs no process and no network,
 * and {@link example.outrigger.testing.Sandbox} starts a real sidecar on its embedded broker.
 */
package example.outrigger.testing;
