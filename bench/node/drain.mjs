// Reads a backlog and does nothing but check it. `bench/run.rs` describes the arguments after the first.
//
// Each contestant imports only its own library, so that no other counts towards its memory. Settings have the names
// that the library gives them, such as `maxBytesPerPartition`, `max.partition.fetch.bytes` or `batchSize`.

const USAGE = "usage: drain.mjs kafkajs|confluent|outrigger ADDRESS GROUP TOPIC LANES RECORDS [KEY=VALUE]...";
/** As often as the sidecar. */
const COMMIT_MS = 1000;
/** At the peers' defaults, a drained partition holds up the others for half a second or more. */
const FETCH_WAIT_MS = 10;

const [contestant, address, group, topic, lanes, records, ...pairs] = process.argv.slice(2);
const settings = Object.fromEntries(pairs.map((pair) => pair.split("=")).map(([key, value]) => [key, Number(value)]));
/** The sequence number that each lane is to have next. */
const expected = new Uint32Array(Number(lanes) || 0);
let remaining = Number(records);
/** @type {number | undefined} */
let startedAt;
/** @type {(seconds: number) => void} */
let finish;
/** @type {Promise<number>} */
const finished = new Promise((resolve) => (finish = resolve));

/**
 * Ends the process, since an exception from a handler would only be retried.
 *
 * @param {string} message
 */
function fail(message) {
  console.error(message);
  process.exit(1);
}

/** @param {{ value: Buffer }[]} batch Each value starts with its lane and sequence, as `bench/payload.rs` has it. */
function check(batch) {
  if (startedAt === undefined) {
    startedAt = performance.now();
    console.log("first");
  }
  for (const { value } of batch) {
    const lane = value.readUInt32BE(0);
    const sequence = value.readUInt32BE(4);
    if (sequence !== expected[lane]) fail(`lane ${lane} gave ${sequence} when its record ${expected[lane]} was due`);
    expected[lane] = sequence + 1;
  }
  remaining -= batch.length;
  if (remaining === 0) {
    finish((performance.now() - startedAt) / 1000);
    console.log("last");
  }
}

async function viaKafkaJs() {
  const { Kafka, logLevel } = await import("kafkajs");
  const kafka = new Kafka({ brokers: [address], logLevel: logLevel.ERROR });
  const consumer = kafka.consumer({ groupId: group, maxWaitTimeInMs: FETCH_WAIT_MS, ...settings });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  /** @type {Map<number, { topic: string, partition: number, offset: string }>} */
  const positions = new Map();
  // Its own commits hold up the consumer after every batch, whatever `autoCommitInterval` says.
  const commit = () => consumer.commitOffsets([...positions.values()]);
  let committing = Promise.resolve();
  await consumer.run({
    autoCommit: false,
    eachBatch: async ({ batch }) => {
      check(batch.messages);
      positions.set(batch.partition, {
        topic,
        partition: batch.partition,
        offset: `${BigInt(batch.lastOffset()) + 1n}`,
      });
    },
  });
  const timer = setInterval(() => (committing = committing.then(commit)), COMMIT_MS);
  await finished;
  clearInterval(timer);
  await committing.then(commit);
  await consumer.disconnect();
}

async function viaConfluent() {
  const { KafkaJS } = (await import("@confluentinc/kafka-javascript")).default;
  const consumer = new KafkaJS.Kafka().consumer({
    "bootstrap.servers": address,
    "group.id": group,
    "auto.offset.reset": "earliest",
    "auto.commit.interval.ms": COMMIT_MS,
    "fetch.wait.max.ms": FETCH_WAIT_MS,
    // At the default, a full queue stops fetching for a second.
    "fetch.queue.backoff.ms": FETCH_WAIT_MS,
    // As large as Outrigger's, in place of 32.
    "js.consumer.max.batch.size": 500,
    log_level: 3,
    ...settings,
  });
  await consumer.connect();
  await consumer.subscribe({ topics: [topic] });
  await consumer.run({ eachBatch: async ({ batch }) => check(batch.messages) });
  await finished;
  // It waits for the last call, and commits.
  await consumer.disconnect();
}

async function viaOutrigger() {
  const { Client } = await import("../../clients/node/dist/index.js");
  const client = new Client({ address });
  const stopping = new AbortController();
  void finished.then(() => stopping.abort());
  const options = { group, topics: [topic], signal: stopping.signal, ...settings };
  const { committed, reason } = await client.consumeBatches(options, check);
  if (!committed) fail(`the last commit was not confirmed: ${reason}`);
  client.close();
}

const drain = { kafkajs: viaKafkaJs, confluent: viaConfluent, outrigger: viaOutrigger }[contestant];
if (!drain || !(remaining > 0)) fail(USAGE);
await drain();
console.log(`figures ${JSON.stringify({ seconds: await finished })}`);
// It stays until it is killed, so that its peak memory can be read.
setInterval(() => undefined, 3_600_000);
