// A service on KafkaJS. Takes BROKERS GROUP TOPIC [roundrobin], and prints each record's partition and offset.
const { Kafka, PartitionAssigners, logLevel } = require("kafkajs");

const [brokers, groupId, topic, assignor] = process.argv.slice(2);

// As in docs/guides/migrating.md.
const roundrobin = (context) => ({ ...PartitionAssigners.roundRobin(context), name: "roundrobin" });
const partitionAssigners = [PartitionAssigners.roundRobin, roundrobin];

async function main() {
  const logCreator = () => (entry) => console.error(JSON.stringify(entry.log));
  const kafka = new Kafka({ brokers: [brokers], logLevel: logLevel.WARN, logCreator });
  const consumer = kafka.consumer({
    groupId,
    heartbeatInterval: 200,
    maxWaitTimeInMs: 200,
    ...(assignor && { partitionAssigners }),
  });
  process.once("SIGTERM", () => consumer.disconnect().then(() => process.exit(0)));
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({ eachMessage: async ({ partition, message }) => console.log(`${partition} ${message.offset}`) });
}

main();
