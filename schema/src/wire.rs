//! The encoding of messages: a version byte, bincode, and a checksum. It is never used for stored data.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

const VERSION: u8 = 4;

/// The longest message. Decoding also refuses to allocate more than this.
pub const MAX_BYTES: usize = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("the message is not of version {VERSION}")]
    Version,
    #[error("the message is corrupt: {0}")]
    Corrupt(#[from] bincode::error::DecodeError),
    #[error("the message is damaged")]
    Checksum,
    #[error("the message has {0} bytes after its end")]
    Trailing(usize),
}

fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_BYTES>()
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![VERSION];
    bincode::serde::encode_into_std_write(message, &mut bytes, config())
        .expect("every message can be encoded");
    bytes.extend(xxh3_64(&bytes[1..]).to_le_bytes());
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    let body = bytes.strip_prefix(&[VERSION]).ok_or(WireError::Version)?;
    let whole = body.split_last_chunk().filter(|(body, sum)| xxh3_64(body) == u64::from_le_bytes(**sum));
    let (body, _) = whole.ok_or(WireError::Checksum)?;
    match bincode::serde::decode_from_slice(body, config())? {
        (message, read) if read == body.len() => Ok(message),
        (_, read) => Err(WireError::Trailing(body.len() - read)),
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::job::{Episode, Job};

    #[test]
    fn only_a_whole_message_of_this_version_decodes() {
        let job = Job { id: 7, episodes: vec![Episode::from_start(3, vec![4, 26])], ..Job::default() };
        let bytes = encode(&job);
        assert_eq!(decode::<Job>(&bytes).unwrap(), job);
        for end in 0..bytes.len() {
            assert!(decode::<Job>(&bytes[..end]).is_err());
            let mut flipped = bytes.clone();
            flipped[end] ^= 1;
            assert!(decode::<Job>(&flipped).is_err());
        }
        assert_matches!(decode::<Job>(&encode(&(&job, 0u8))), Err(WireError::Trailing(1)));
        assert_matches!(decode::<Job>(&[&[VERSION + 1], &bytes[1..]].concat()), Err(WireError::Version));
    }
}
