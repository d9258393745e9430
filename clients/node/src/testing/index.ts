/** Helps to test a handler: with no process at all, or against a sidecar on its embedded broker. */

export type { Emitted } from "./outputs.js";
export { makeRecord, type RecordOptions } from "./records.js";
export { type Result, runBatchHandler, runHandler } from "./run.js";
export { Sandbox, type SandboxOptions } from "./sandbox.js";
