//! What rdkafka's safe API lacks, or panics on. This is the crate's only `unsafe`.
//!
//! Every pointer here comes from a librdkafka object that the function borrows or a value of this module owns.

mod login;

use std::{
    ffi::{CStr, c_char, c_int},
    ptr,
    ptr::NonNull,
    slice,
};

pub use login::{property_names, set_password, set_token};
use rdkafka::{
    TopicPartitionList, bindings as c,
    consumer::{BaseConsumer, Consumer as _},
    message::{Headers as _, OwnedHeaders},
};

use super::{ErrorCode, handle::Context};
use crate::model::{Committed, Header, Position, TopicPartition};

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
    let client = consumer.client().native_ptr();
    // SAFETY: the consumer is alive. Callers drop the queue before they return.
    let queues =
        [c::rd_kafka_queue_get_consumer, c::rd_kafka_queue_get_main].into_iter().map(|get| unsafe { get(client) });
    queues
        .filter_map(|queue| Owned::new(queue, c::rd_kafka_queue_destroy))
        .next()
        .expect("one with no group has the second")
}

/// `poll` returns None for an event that it handled as well as for none.
pub fn has_events(consumer: &Consumer) -> bool {
    // SAFETY: the queue is alive.
    unsafe { c::rd_kafka_queue_length(main_queue(consumer).ptr()) > 0 }
}

/// The member's id, and its generation or KIP-848 epoch.
pub fn membership(consumer: &Consumer) -> Option<(String, i32)> {
    // SAFETY: the consumer is alive, and the metadata is ours until the end of the block.
    unsafe {
        let metadata = c::rd_kafka_consumer_group_metadata(consumer.client().native_ptr());
        let metadata = Owned::new(metadata, c::rd_kafka_consumer_group_metadata_destroy)?;
        let id = lossy(c::rd_kafka_consumer_group_metadata_member_id(metadata.ptr()));
        Some((id, c::rd_kafka_consumer_group_metadata_generation_id(metadata.ptr())))
    }
}

/// # Safety
/// `list` is null, or lives unchanged for `'a`.
unsafe fn raw_elements<'a>(list: *const c::rd_kafka_topic_partition_list_t) -> &'a [c::rd_kafka_topic_partition_t] {
    // SAFETY: the caller's promise, and a list has `cnt` elements.
    unsafe { list.as_ref().and_then(|list| borrowed(list.elems, list.cnt as usize)) }.unwrap_or_default()
}

fn elements(list: &TopicPartitionList) -> &[c::rd_kafka_topic_partition_t] {
    // SAFETY: we borrow the list.
    unsafe { raw_elements(list.ptr()) }
}

fn name(element: &c::rd_kafka_topic_partition_t) -> TopicPartition {
    // SAFETY: an element's topic is a C string.
    TopicPartition::new(unsafe { lossy(element.topic) }, element.partition)
}

/// The safe accessor panics on a name that is not UTF-8, and a group's leader can assign any bytes.
pub fn names(list: &TopicPartitionList) -> Vec<TopicPartition> {
    elements(list).iter().map(name).collect()
}

/// Adds an element with a leader epoch, which the safe API does not have.
fn add_position(list: &mut TopicPartitionList, name: &TopicPartition, position: Position) {
    list.add_partition(&name.topic, name.partition);
    // SAFETY: the element was just added, and we hold the list mutably.
    unsafe {
        let element = (*list.ptr()).elems.add(list.count() - 1);
        (*element).offset = position.offset;
        c::rd_kafka_topic_partition_set_leader_epoch(element, position.leader_epoch);
    }
}

pub fn offset_list(offsets: &[(TopicPartition, Committed)]) -> TopicPartitionList {
    let mut list = TopicPartitionList::with_capacity(offsets.len());
    for (name, committed) in offsets {
        add_position(&mut list, name, committed.position);
    }
    for (mut element, (_, committed)) in list.elements().into_iter().zip(offsets) {
        if !committed.metadata.is_empty() {
            element.set_metadata(String::from_utf8_lossy(&committed.metadata));
        }
    }
    list
}

/// Starts a commit whose result comes to the context. `CommitMode::Async` would never report one
/// (<https://github.com/fede1024/rust-rdkafka/issues/856>).
pub fn commit(consumer: &Consumer, offsets: &[(TopicPartition, Committed)]) -> ErrorCode {
    let (list, client, queue) = (offset_list(offsets), consumer.client().native_ptr(), main_queue(consumer));
    // SAFETY: librdkafka copies the list and takes its own reference to the queue.
    unsafe { c::rd_kafka_commit_queue(client, list.ptr(), queue.ptr(), None, ptr::null_mut()) }.into()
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

/// Ends the process without running C's exit handlers. OpenSSL's would free what librdkafka's threads still use, and
/// turn a clean exit into a crash.
pub fn exit_now(status: u8) -> ! {
    unsafe extern "C" {
        safe fn _exit(status: c_int) -> !;
    }
    _exit(status.into())
}
