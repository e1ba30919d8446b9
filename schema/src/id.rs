//! Content ids: 128-bit hashes, written as 32 hexadecimal digits.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The hash behind every id. Parts are delimited, so moving a byte between two of them changes it.
pub fn digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> u128 {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    for part in parts {
        hasher.update(&(part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part.as_ref());
    }
    hasher.digest128()
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not an id: an id is 32 hexadecimal digits")]
pub struct NotAnId(String);

macro_rules! content_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u128);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{:032x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = NotAnId;

            fn from_str(text: &str) -> Result<Self, NotAnId> {
                let digits = Some(text.trim()).filter(|digits| digits.len() == 32);
                let number = digits.and_then(|digits| u128::from_str_radix(digits, 16).ok());
                number.map(Self).ok_or_else(|| NotAnId(text.to_owned()))
            }
        }
    };
}

content_id! {
    /// Names a module by its content.
    StateId
}
content_id! {
    /// Names a start state together with the inputs that it runs on.
    ProgramId
}
content_id! {
    /// Names a state's machine code.
    CodeId
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_printing() {
        let id = StateId(0xab);
        assert_eq!(id.to_string(), "000000000000000000000000000000ab");
        assert_eq!(id.to_string().parse::<StateId>().unwrap(), id);
        assert!("ab".parse::<StateId>().is_err());
    }

    #[test]
    fn parts_are_delimited() {
        assert_ne!(digest(["ab", "c"]), digest(["a", "bc"]));
    }
}
