export { Client, type ClientOptions } from "./client.js";
export { Fatal, NotNow, Reject, Retry } from "./errors.js";
export type { Filter } from "./filter.js";
export type { PartitionHooks, TopicPartition } from "./hooks.js";
export { ExactNumber, stringifyJson } from "./json.js";
export type { BatchOptions, ConsumeOptions, ConsumeResult, Format, Schema, Subscription } from "./options.js";
export { Output } from "./outputs.js";
export {
  type Encoding,
  type Encodings,
  type NewRecord,
  type Published,
  PublishError,
  type PublishFailure,
  type PublishOptions,
} from "./publish.js";
export type { BatchHandler, ConsumedRecord, Handler, Header, Origin } from "./record.js";
export type { Validator } from "./typed.js";
