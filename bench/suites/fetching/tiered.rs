//! Records that only a slow remote store still has, on Kafka 3.7, which drops a read when its client's wait ends.
//!
//! The time runs from the store's first read to the consumer's last record. So it has every wait for the store, and not
//! the start of a program or its joining a group.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    consumer::{BaseConsumer, Consumer},
};

use super::{OURS, PEER, Runs};
use crate::{
    Result,
    contestant::Contestant,
    kafka::{Port, QUICK_JVM, Scratch, Tethered, block_on, retry},
    process::Process,
    report::{Bound, Report, cell},
    sidecar::Sidecar,
    source::Source,
    stage::Stage,
    tools::{complete, install},
    topic::Shape,
    wire::WireProducer,
};

const TOPIC: &str = "tiered";
/// Several partitions, because the broker reads only one of them from the store for each request.
const SHAPE: Shape = Shape::new(4, 1_000, 1024);
const RECORDS_PER_REQUEST: u64 = 50;
/// Longer than a short poll, and shorter than the 500 ms that Kafka's clients wait by default.
const READ: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(30);

const PROPERTIES: &str = "\
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
log.cleaner.enable=false
log.retention.check.interval.ms=500
remote.log.storage.system.enable=true
remote.log.storage.manager.class.name=SlowStore
remote.log.manager.task.interval.ms=500
remote.log.metadata.manager.listener.name=PLAINTEXT
rlmm.config.remote.log.metadata.topic.replication.factor=1
rlmm.config.remote.log.metadata.topic.num.partitions=1
";

pub fn run(stage: &Stage, report: &mut Report) -> Result {
    let broker = Broker::start(stage)?;
    broker.load()?;
    // Unmeasured, so that no run pays for the broker's loading the indexes and the code that reads them.
    broker.time(stage, &PEER)?;
    let runs = Runs::play(stage, "tiered", || Ok([broker.time(stage, &PEER)?, broker.time(stage, &OURS)?]))?;

    let [peer, ours] = [0, 1].map(|index| runs.spread(|seconds| seconds[index]));
    let title = format!("`tiered`: Kafka 3.7.2, a store that takes {READ:?} for a read, 1 KiB values, {SHAPE}");
    let rows = [(PEER, peer), (OURS, ours)].map(|(contestant, time)| [contestant.label.to_owned(), cell(time, 3)]);
    report.table(&title, ["Consumer", "Seconds"], rows);
    let ratio = peer.zip(ours).map(|(peer, ours)| peer.median / ours.median);
    report.target("Tiered storage on Kafka 3.7: rate ÷ confluent-kafka's".into(), ratio, Bound::AtLeast(1.0));
    Ok(())
}

struct Broker {
    /// Its lines are those of the store. Fields drop in order, so it ends before its folder goes.
    process: Process,
    folder: Scratch,
    port: Port,
    _controller: Port,
}

impl Broker {
    fn start(stage: &Stage) -> Result<Self> {
        install("tiered")?;
        let class_path = stage.compile_java("SlowStore", "tiered/libs")?;
        let (folder, port, controller) = (Scratch::new(), Port::reserve(), Port::reserve());
        let own = [
            format!("listeners=PLAINTEXT://{},CONTROLLER://{}", port.address(), controller.address()),
            format!("controller.quorum.voters=1@{}", controller.address()),
            format!("log.dirs={}", folder.path().join("data").display()),
            format!("rsm.config.delay.ms={}", READ.as_millis()),
        ];
        let properties = folder.path().join("server.properties");
        fs::write(&properties, PROPERTIES.to_owned() + &own.join("\n"))?;

        let java = |mut command: Command, class: &str| {
            command.args(QUICK_JVM).args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", &class_path, class]);
            command
        };
        let mut format = java(Command::new("java"), "kafka.tools.StorageTool");
        complete(format.args(["format", "-t", "b3V0cmlnZ2VyLXRlc3QtMQ", "-c"]).arg(&properties))?;
        let mut serve = java(Tethered::command("java"), "kafka.Kafka");
        serve.arg(&properties).stderr(File::create(folder.path().join("broker.log"))?);
        Ok(Self { process: Process::talking("the broker", &mut serve), folder, port, _controller: controller })
    }

    /// Returns once the records are in the store, and no longer on the broker's disk.
    fn load(&self) -> Result {
        self.write().and_then(|()| self.await_offload()).map_err(|error| {
            let log = fs::read_to_string(self.folder.path().join("broker.log")).unwrap_or_default();
            format!("{error}; the broker logged:\n{log}").into()
        })
    }

    fn write(&self) -> Result {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.port.address());
        let admin: AdminClient<_> = config.create()?;
        let topic = NewTopic::new(TOPIC, SHAPE.partitions as _, TopicReplication::Fixed(1))
            .set("remote.storage.enable", "true")
            .set("local.retention.ms", "1000");
        let options = AdminOptions::new().request_timeout(Some(2 * PATIENCE));
        for result in block_on(admin.create_topics([&topic], &options))? {
            result.map_err(|(name, error)| format!("cannot create {name}: {error}"))?;
        }
        for partition in 0..SHAPE.partitions as i32 {
            let ask = || config.create::<BaseConsumer>()?.fetch_watermarks(TOPIC, partition, PATIENCE);
            retry("find a partition's leader", ask);
        }

        let mut producer = WireProducer::connect(&self.port.address(), TOPIC, SHAPE.partitions)?;
        let mut source = Source::new(SHAPE);
        for made in 1..=SHAPE.records {
            let record = source.next_with(0, |payload, value| payload.write(value));
            producer.add(record.partition, record.value);
            if made % RECORDS_PER_REQUEST == 0 || made == SHAPE.records {
                producer.send()?;
            }
        }
        producer.flush()
    }

    /// This version first looks for segments to delete 30 s after its start, and has no setting for that.
    fn await_offload(&self) -> Result {
        let first_segment = |partition| -> PathBuf {
            self.folder.path().join(format!("data/{TOPIC}-{partition}/00000000000000000000.log"))
        };
        let deadline = Instant::now() + 3 * PATIENCE;
        while (0..SHAPE.partitions).any(|partition| first_segment(partition).exists()) {
            if Instant::now() > deadline {
                return Err("the records have not left the broker's disk".into());
            }
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// In seconds.
    fn time(&self, stage: &Stage, contestant: &Contestant) -> Result<f64> {
        let (mut command, brokers) = (contestant.program.command(stage)?, self.port.address());
        let start_sidecar = || Sidecar::start_build(stage, &stage.options.sidecar, &brokers, &[]);
        let sidecar = contestant.program.uses_sidecar().then(start_sidecar).transpose()?;
        let address = sidecar.as_ref().map_or(&brokers, |sidecar| &sidecar.address);
        command.args([address, &stage.fresh_name("group"), TOPIC]);
        command.args([SHAPE.lanes().to_string(), SHAPE.records.to_string()]).args(contestant.settings);

        // These are the reads of the run before.
        self.process.new_lines()?;
        let consumer = Process::talking(contestant.label, command.args(&stage.options.settings));
        self.process.await_line_within("remote read", PATIENCE)?;
        let began = Instant::now();
        consumer.await_line_within("last", PATIENCE)?;
        let seconds = began.elapsed().as_secs_f64();
        drop(consumer);
        sidecar.map(Sidecar::stop).transpose()?;
        Ok(seconds)
    }
}
