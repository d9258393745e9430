/** Spans by OpenTelemetry's messaging conventions. It does nothing unless the program has registered an SDK. */

import { createRequire } from "node:module";

import type * as Otel from "@opentelemetry/api";

import { NotNow } from "./errors.js";
import type { NewRecord } from "./publish.js";
import type { BatchHandler, ConsumedRecord } from "./record.js";

type Api = typeof Otel;

const SCOPE = "outrigger";
const api = loadApi();

const HEADERS: Otel.TextMapGetter<ConsumedRecord> = {
  keys: ({ headers }) => headers.map(({ name }) => name),
  get: ({ headers }, key) =>
    headers
      .filter(({ name }) => name === key)
      .at(-1)
      ?.value?.toString(),
};

/** An `await` at the top of a module would keep CommonJS programs from requiring this package. */
function loadApi(): Api | undefined {
  try {
    return createRequire(import.meta.url)("@opentelemetry/api") as Api;
  } catch {
    return undefined;
  }
}

/** It is asked for each time, since the SDK may be registered after the client is made. */
function currentTracer({ trace, ProxyTracerProvider }: Api): Otel.Tracer | undefined {
  const provider = trace.getTracerProvider();
  return provider instanceof ProxyTracerProvider ? provider.getDelegateTracer(SCOPE) : provider.getTracer(SCOPE);
}

export interface ProcessSpan {
  /** Makes the span current for the handler. */
  around(handler: BatchHandler): BatchHandler;
  /** Writes the current context into an output's headers, or the span's own if its trace has not reached the caller. */
  inject(record: NewRecord): NewRecord;
  end(errors: readonly unknown[]): void;
}

/** Starts the span of one call of a handler. */
export function processSpan(
  part: readonly { record: ConsumedRecord }[],
  batched: boolean,
  group: string,
): ProcessSpan | undefined {
  const tracer = api && currentTracer(api);
  if (!tracer) return undefined;
  const records = part.map(({ record }) => record);
  const [{ topic, partition, offset }] = records;
  const oneTopic = records.every((record) => record.topic === topic);
  const attributes: Otel.Attributes = { ...operation("process"), "messaging.consumer.group.name": group };
  if (oneTopic) attributes["messaging.destination.name"] = topic;
  if (oneTopic && records.every((record) => record.partition === partition)) {
    attributes["messaging.destination.partition.id"] = String(partition);
  }
  if (batched) attributes["messaging.batch.message_count"] = records.length;
  else attributes["messaging.kafka.offset"] = Number(offset);

  const origins = records.map((record) => extract(api, record));
  const links = origins
    .flatMap((origin) => api.trace.getSpanContext(origin) ?? [])
    .filter((context) => api.isSpanContextValid(context))
    .map((context) => ({ context }));
  const parent = batched ? api.ROOT_CONTEXT : origins[0];
  const name = oneTopic ? `process ${topic}` : "process";
  const span = tracer.startSpan(name, { kind: api.SpanKind.CONSUMER, attributes, links }, parent);
  const own = api.trace.setSpan(parent, span);
  return {
    around: (handler) => api.context.bind(own, handler),
    inject: (record) => {
      const current = api.context.active();
      const within = api.trace.getSpanContext(current)?.traceId === span.spanContext().traceId;
      return inject(api, within ? current : own, [record])[0];
    },
    end: (errors) =>
      end(
        api,
        span,
        errors.filter((error) => !(error instanceof NotNow)),
      ),
  };
}

/** Calls `send` with the records, which then carry the span's context in their headers. */
export async function inSendSpan<T>(
  topic: string,
  records: readonly NewRecord[],
  send: (records: readonly NewRecord[]) => Promise<T>,
): Promise<T> {
  const tracer = api && currentTracer(api);
  if (!tracer) return send(records);
  const attributes: Otel.Attributes = { ...operation("send"), "messaging.destination.name": topic };
  if (records.length > 1) attributes["messaging.batch.message_count"] = records.length;
  const span = tracer.startSpan(`send ${topic}`, { kind: api.SpanKind.PRODUCER, attributes });
  const context = api.trace.setSpan(api.context.active(), span);
  const errors: unknown[] = [];
  try {
    const traced = inject(api, context, records);
    return await api.context.with(context, () => send(traced));
  } catch (error) {
    errors.push(error);
    throw error;
  } finally {
    end(api, span, errors);
  }
}

/** The context's headers take the place of any with the same names. */
function inject({ propagation }: Api, context: Otel.Context, records: readonly NewRecord[]): NewRecord[] {
  const carrier: Record<string, string> = {};
  propagation.inject(context, carrier);
  const added = Object.entries(carrier).map(([name, value]) => ({ name, value }));
  return records.map((record) => {
    const kept = record.headers?.filter(({ name }) => !Object.hasOwn(carrier, name)) ?? [];
    return { ...record, headers: [...kept, ...added] };
  });
}

function operation(name: string): Otel.Attributes {
  return { "messaging.system": "kafka", "messaging.operation.name": name, "messaging.operation.type": name };
}

function extract({ propagation, ROOT_CONTEXT }: Api, record: ConsumedRecord): Otel.Context {
  try {
    return propagation.extract(ROOT_CONTEXT, record, HEADERS);
  } catch {
    // A garbled header must not keep its record from the handler.
    return ROOT_CONTEXT;
  }
}

/** An error's message is left out, since it may quote a value. */
function end({ SpanStatusCode }: Api, span: Otel.Span, errors: readonly unknown[]): void {
  if (errors.length > 0) {
    span.setAttribute("error.type", errors[0] instanceof Error ? errors[0].name : "_OTHER");
    span.setStatus({ code: SpanStatusCode.ERROR });
  }
  span.end();
}
