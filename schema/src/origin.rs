//! Where a program came from. Programs that share a mark, directly or through others, have one origin.

use strum::{EnumString, IntoStaticStr};

/// An origin is named after a mark of the first kind that it has. The first four are the same on any machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum MarkKind {
    /// The origin that it had in the installation that exported it.
    Origin,
    /// The text of one of its sources.
    Source,
    State,
    /// Its name, if a program of that name was stored before marks were.
    Name,
    /// The path of one of its sources.
    File,
    /// The path of the subfolder in which it was found.
    Folder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub kind: MarkKind,
    pub digest: u128,
}
