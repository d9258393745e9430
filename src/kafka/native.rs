//! What rdkafka's safe API lacks, or panics on. This is the crate's only `unsafe`.
//!
//! Every pointer here comes from a librdkafka object that the function borrows or a value of this module owns.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr::{self, NonNull},
    slice,
    time::Duration,
};

use rdkafka::{
    TopicPartitionList, bindings as c,
    consumer::{BaseConsumer, Consumer as _},
    message::{Headers as _, OwnedHeaders},
    types::RDKafkaRespErr,
};

use super::{
    Error, ErrorCode,
    handle::{Context, Handle},
    lookup::{Topic, Topics},
};
use crate::model::{Committed, Header, Position, TopicId, TopicPartition};

type Consumer = BaseConsumer<Context>;

/// A librdkafka object, and the function that destroys it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(object).map(|object| Self(object, destroy))
    }

    fn ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: we own the object, and `new` was given its destructor.
        unsafe { (self.1)(self.ptr()) }
    }
}

/// # Safety
/// `data` is null, or points to `len` values that live for `'a`.
unsafe fn borrowed<'a, T>(data: *const T, len: usize) -> Option<&'a [T]> {
    // SAFETY: the caller's promise.
    (!data.is_null()).then(|| unsafe { slice::from_raw_parts(data, len) })
}

/// # Safety
/// `text` is null or a C string.
unsafe fn lossy(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

fn main_queue(consumer: &Consumer) -> Owned<c::rd_kafka_queue_t> {
    // SAFETY: the consumer is alive. Callers drop the queue before they return.
    let queue = unsafe { c::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
    Owned::new(queue, c::rd_kafka_queue_destroy).expect("every handle has a group.id")
}

/// `poll` returns None for an event that it handled as well as for none.
pub fn has_events(consumer: &Consumer) -> bool {
    // SAFETY: the queue is alive.
    unsafe { c::rd_kafka_queue_length(main_queue(consumer).ptr()) > 0 }
}

/// The member's id, which is empty outside a classic group, and its generation or KIP-848 epoch.
pub fn membership(consumer: &Consumer) -> Option<(String, i32)> {
    // SAFETY: the consumer is alive, and the metadata is ours until the end of the block.
    unsafe {
        let metadata = c::rd_kafka_consumer_group_metadata(consumer.client().native_ptr());
        let metadata = Owned::new(metadata, c::rd_kafka_consumer_group_metadata_destroy)?;
        let id = lossy(c::rd_kafka_consumer_group_metadata_member_id(metadata.ptr()));
        Some((id, c::rd_kafka_consumer_group_metadata_generation_id(metadata.ptr())))
    }
}

fn elements(list: &TopicPartitionList) -> &[c::rd_kafka_topic_partition_t] {
    // SAFETY: a list has `cnt` elements, which live as long as it is not changed.
    unsafe { borrowed((*list.ptr()).elems, (*list.ptr()).cnt as usize) }.unwrap_or_default()
}

/// The safe accessor panics on a name that is not UTF-8, and a group's leader can assign any bytes.
pub fn names(list: &TopicPartitionList) -> Vec<TopicPartition> {
    // SAFETY: an element's topic is a C string.
    elements(list)
        .iter()
        .map(|element| TopicPartition::new(unsafe { lossy(element.topic) }, element.partition))
        .collect()
}

/// Adds an element with a leader epoch, which the safe API does not have.
pub fn add_position(list: &mut TopicPartitionList, name: &TopicPartition, position: Position) {
    list.add_partition(&name.topic, name.partition);
    // SAFETY: the element was just added, and we hold the list mutably.
    unsafe {
        let element = (*list.ptr()).elems.add(list.count() - 1);
        (*element).offset = position.offset;
        c::rd_kafka_topic_partition_set_leader_epoch(element, position.leader_epoch);
    }
}

/// Starts a commit whose result comes to the context. `CommitMode::Async` would never report one
/// (<https://github.com/fede1024/rust-rdkafka/issues/856>).
pub fn commit(consumer: &Consumer, offsets: &[(TopicPartition, Committed)]) -> ErrorCode {
    let mut list = TopicPartitionList::with_capacity(offsets.len());
    for (name, committed) in offsets {
        add_position(&mut list, name, committed.position);
    }
    for (mut element, (_, committed)) in list.elements().into_iter().zip(offsets) {
        if !committed.metadata.is_empty() {
            element.set_metadata(String::from_utf8_lossy(&committed.metadata));
        }
    }
    let (client, queue) = (consumer.client().native_ptr(), main_queue(consumer));
    // SAFETY: librdkafka copies the list and takes its own reference to the queue.
    unsafe { c::rd_kafka_commit_queue(client, list.ptr(), queue.ptr(), None, ptr::null_mut()) }.into()
}

/// Reads the answer of `committed_offsets`, whose metadata the safe accessor panics on unless it is UTF-8.
pub fn committed(list: &TopicPartitionList) -> Vec<Result<Option<Committed>, Error>> {
    let read = |element: &c::rd_kafka_topic_partition_t| {
        if element.err != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(ErrorCode::from(element.err).into());
        }
        // SAFETY: the element is alive, and its metadata is `metadata_size` bytes or null.
        let (leader_epoch, metadata) = unsafe {
            let metadata = borrowed(element.metadata.cast::<u8>(), element.metadata_size);
            (c::rd_kafka_topic_partition_get_leader_epoch(element), metadata.unwrap_or_default().to_vec())
        };
        Ok((element.offset >= 0)
            .then_some(Committed { position: Position { offset: element.offset, leader_epoch }, metadata }))
    };
    elements(list).iter().map(read).collect()
}

/// Blocks. Unlike a plain metadata request, it gives topic ids.
pub fn describe_topics(
    consumer: &Consumer,
    broker: i32,
    topics: &[CString],
    timeout: Duration,
) -> Result<Topics, Error> {
    const ALLOCATED: &str = "librdkafka aborts when it is out of memory";
    let client = consumer.client().native_ptr();
    let mut names: Vec<*const c_char> = topics.iter().map(|topic| topic.as_ptr()).collect();
    // SAFETY: each object is owned until the end of the block, and the descriptions live as long as the event.
    unsafe {
        let queue = Owned::new(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy).expect(ALLOCATED);
        let collection = c::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let collection = Owned::new(collection, c::rd_kafka_TopicCollection_destroy).expect(ALLOCATED);
        let options = c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy).expect(ALLOCATED);
        c::rd_kafka_AdminOptions_set_request_timeout(options.ptr(), timeout.as_millis() as c_int, ptr::null_mut(), 0);
        c::rd_kafka_AdminOptions_set_broker(options.ptr(), broker, ptr::null_mut(), 0);
        c::rd_kafka_DescribeTopics(client, collection.ptr(), options.ptr(), queue.ptr());

        let event = c::rd_kafka_queue_poll(queue.ptr(), (timeout * 2).as_millis() as c_int);
        let event = Owned::new(event, c::rd_kafka_event_destroy).ok_or(ErrorCode::OperationTimedOut)?;
        let code = ErrorCode::from(c::rd_kafka_event_error(event.ptr()));
        if code != ErrorCode::NoError {
            return Err(Error { code, text: lossy(c::rd_kafka_event_error_string(event.ptr())) });
        }
        let mut count = 0;
        let all =
            c::rd_kafka_DescribeTopics_result_topics(c::rd_kafka_event_DescribeTopics_result(event.ptr()), &mut count);
        let read = |&description: &*const c::rd_kafka_TopicDescription_t| {
            let name = lossy(c::rd_kafka_TopicDescription_name(description)).into();
            let code = ErrorCode::from(c::rd_kafka_error_code(c::rd_kafka_TopicDescription_error(description)));
            if code != ErrorCode::NoError {
                return (name, Err(code));
            }
            let mut partitions = 0;
            c::rd_kafka_TopicDescription_partitions(description, &mut partitions);
            let id = c::rd_kafka_TopicDescription_topic_id(description);
            let halves = [c::rd_kafka_Uuid_most_significant_bits(id), c::rd_kafka_Uuid_least_significant_bits(id)];
            let id = TopicId(u128::from(halves[0] as u64) << 64 | u128::from(halves[1] as u64));
            (name, Ok(Topic { id, partitions: partitions as i32 }))
        };
        Ok(borrowed(all.cast_const(), count).unwrap_or_default().iter().map(read).collect())
    }
}

/// Adds a header whose name need not be UTF-8.
pub fn add_header(headers: &mut OwnedHeaders, header: Header<'_>) {
    let (value, len) = header.value.map_or((ptr::null(), 0), |value| (value.as_ptr(), value.len()));
    // rdkafka makes a `&BorrowedHeaders` by casting librdkafka's pointer, and has no other way to get at that.
    let native = ptr::from_ref(headers.as_borrowed()).cast_mut().cast();
    let before = headers.count();
    // SAFETY: we hold the headers mutably, and librdkafka copies the name and the value.
    unsafe {
        c::rd_kafka_header_add(
            native,
            header.name.as_ptr().cast(),
            header.name.len() as isize,
            value.cast(),
            len as isize,
        )
    };
    assert_eq!(headers.count(), before + 1, "the header was not added");
}

type Callback = Box<dyn Fn() + Send + Sync>;

/// One partition's own queue of fetched records.
pub struct PartitionQueue {
    // Fields drop in order, and a queue must go before its consumer.
    queue: Owned<c::rd_kafka_queue_t>,
    _on_arrival: Box<Callback>,
    _handle: Handle,
}

// SAFETY: librdkafka's queues are locked inside, and belong to no thread.
unsafe impl Send for PartitionQueue {}

impl PartitionQueue {
    /// Split before assigning, or what was prefetched stays on the main queue. `on_arrival` runs on a librdkafka
    /// thread, under the queue's lock, whenever the queue stops being empty.
    pub fn split(handle: &Handle, name: &TopicPartition, on_arrival: impl Fn() + Send + Sync + 'static) -> Self {
        unsafe extern "C" fn call(_: *mut c::rd_kafka_t, callback: *mut c_void) {
            // SAFETY: it is the box below, which `drop` unhooks before it is freed.
            unsafe { (*callback.cast::<Callback>())() }
        }
        let topic = CString::new(&*name.topic).expect("a topic's name has no NUL");
        let callback: Box<Callback> = Box::new(Box::new(on_arrival));
        // SAFETY: the handle is alive, and we keep it and the callback for as long as the queue.
        let queue = unsafe {
            let queue = c::rd_kafka_queue_get_partition(
                handle.consumer().client().native_ptr(),
                topic.as_ptr(),
                name.partition,
            );
            let queue = Owned::new(queue, c::rd_kafka_queue_destroy).expect("a consumer has a queue for any partition");
            c::rd_kafka_queue_forward(queue.ptr(), ptr::null_mut());
            c::rd_kafka_queue_cb_event_enable(queue.ptr(), Some(call), ptr::from_ref(&*callback).cast_mut().cast());
            queue
        };
        Self { queue, _on_arrival: callback, _handle: handle.clone() }
    }

    /// Takes up to `max` messages without waiting.
    pub fn consume(&mut self, max: usize) -> Vec<Message<'_>> {
        let mut messages: Vec<Message<'_>> = Vec::with_capacity(max);
        // SAFETY: a `Message` is a pointer, there is room for `max`, and librdkafka says how many it wrote.
        unsafe {
            let count = c::rd_kafka_consume_batch_queue(self.queue.ptr(), 0, messages.as_mut_ptr().cast(), max);
            messages.set_len(usize::try_from(count).unwrap_or(0));
        }
        messages
    }

    pub fn len(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { c::rd_kafka_queue_length(self.queue.ptr()) }
    }
}

impl Drop for PartitionQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is alive. This takes its lock, so no callback runs once it returns.
        unsafe { c::rd_kafka_queue_cb_event_enable(self.queue.ptr(), None, ptr::null_mut()) }
    }
}

/// A record or an error. It keeps its whole fetch response alive, so copy it and drop it.
#[repr(transparent)]
pub struct Message<'queue>(NonNull<c::rd_kafka_message_t>, std::marker::PhantomData<&'queue PartitionQueue>);

impl Message<'_> {
    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: we own the message.
        unsafe { self.0.as_ref() }
    }

    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub fn is_record(&self) -> bool {
        self.fields().err == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
    }

    pub fn error(&self) -> Error {
        // SAFETY: we own the message.
        Error { code: self.fields().err.into(), text: unsafe { lossy(c::rd_kafka_message_errstr(self.0.as_ptr())) } }
    }

    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the key lives as long as the message.
        unsafe { borrowed(self.fields().key.cast(), self.fields().key_len) }
    }

    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the value lives as long as the message.
        unsafe { borrowed(self.fields().payload.cast(), self.fields().len) }
    }

    pub fn timestamp_ms(&self) -> i64 {
        // SAFETY: we own the message, and the second argument may be null.
        unsafe { c::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) }
    }

    pub fn leader_epoch(&self) -> i32 {
        // SAFETY: we own the message.
        unsafe { c::rd_kafka_message_leader_epoch(self.0.as_ptr()) }
    }

    /// The safe API panics on a name that is not UTF-8, which any producer can write.
    pub fn headers(&self) -> Result<impl Iterator<Item = Header<'_>>, ErrorCode> {
        let mut headers = ptr::null_mut();
        // SAFETY: we own the message, which owns the headers.
        let count = match unsafe { c::rd_kafka_message_headers(self.0.as_ptr(), &mut headers) } {
            // SAFETY: as above.
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => unsafe { c::rd_kafka_header_cnt(headers) },
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__NOENT => 0,
            error => return Err(error.into()),
        };
        Ok((0..count).map(move |index| {
            let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
            // SAFETY: the index is in range, and the name and the value live as long as the message.
            unsafe {
                c::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len);
                Header { name: CStr::from_ptr(name).to_bytes(), value: borrowed(value.cast(), len) }
            }
        }))
    }
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        // SAFETY: we own the message.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}

/// Ends the process without running C's exit handlers. OpenSSL's would free what librdkafka's threads still use, and
/// turn a clean exit into a crash.
pub fn exit_now(status: u8) -> ! {
    unsafe extern "C" {
        safe fn _exit(status: c_int) -> !;
    }
    _exit(status.into())
}
