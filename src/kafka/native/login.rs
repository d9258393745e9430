//! Changes the credentials of a running client.

use std::{
    ffi::{CString, c_char},
    time::SystemTime,
};

use rdkafka::{bindings as c, client::NativeClient, types::RDKafkaRespErr};

use super::{Owned, borrowed, lossy};
use crate::identity::Token;

fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).expect("it has no NUL left")
}

pub fn set_password(client: &NativeClient, user: &str, password: &str) {
    let (user, password) = (c_string(user), c_string(password));
    // SAFETY: the client is alive, and librdkafka copies both strings. It fails only for null.
    let error = unsafe { c::rd_kafka_sasl_set_credentials(client.ptr(), user.as_ptr(), password.as_ptr()) };
    drop(Owned::new(error, c::rd_kafka_error_destroy));
}

/// The safe API passes no extensions. A failure reaches the client's owner as an error event.
pub fn set_token(client: &NativeClient, token: &Result<Token, String>, extensions: &[String]) {
    let failure = match token {
        Err(cause) => c_string(cause),
        Ok(Token { value, expires }) => {
            let expires_ms = expires.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
            let (value, extensions): (_, Vec<_>) =
                (c_string(value), extensions.iter().map(|text| c_string(text)).collect());
            let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
            let mut error: [c_char; 512] = [0; 512];
            // SAFETY: the client is alive, librdkafka copies every string, and it ends the error with a NUL.
            unsafe {
                let (list, count) = (pointers.as_mut_ptr(), pointers.len());
                let (principal, text) = (c"outrigger".as_ptr(), error.as_mut_ptr());
                match c::rd_kafka_oauthbearer_set_token(
                    client.ptr(),
                    value.as_ptr(),
                    expires_ms,
                    principal,
                    list,
                    count,
                    text,
                    512,
                ) {
                    RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => return,
                    _ => c_string(&lossy(text)),
                }
            }
        }
    };
    // SAFETY: the client is alive, and librdkafka copies the string.
    unsafe { c::rd_kafka_oauthbearer_set_token_failure(client.ptr(), failure.as_ptr()) };
}

/// Those that have a default.
pub fn property_names() -> Vec<String> {
    let mut names = Vec::new();
    // SAFETY: each dump is `count` strings, keys and values in turn, and is ours until it is freed.
    unsafe {
        let general = Owned::new(c::rd_kafka_conf_new(), c::rd_kafka_conf_destroy)
            .expect("librdkafka aborts when it is out of memory");
        let of_topics = Owned::new(c::rd_kafka_topic_conf_new(), c::rd_kafka_topic_conf_destroy).expect("as above");
        let mut counts = [0, 0];
        let dumps = [
            c::rd_kafka_conf_dump(general.ptr(), &mut counts[0]),
            c::rd_kafka_topic_conf_dump(of_topics.ptr(), &mut counts[1]),
        ];
        for (dump, count) in dumps.into_iter().zip(counts) {
            names.extend(
                borrowed(dump.cast_const(), count).unwrap_or_default().iter().step_by(2).map(|&name| lossy(name)),
            );
            c::rd_kafka_conf_dump_free(dump, count);
        }
    }
    names
}
