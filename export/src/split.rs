//! Which side of a dataset a program is on.
//!
//! The side is a hash of the program's origin alone, so it is the same in every run. An origin is named
//! after the oldest mark of its programs, so a relative that comes later joins the others where they are.

use std::str::FromStr;

use petgraph::unionfind::UnionFind;
use phasemill_schema::id::{ProgramId, digest};
use phasemill_schema::origin::{Mark, MarkKind};
use phasemill_services::store::{Member, Store};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Split {
    Train,
    Validation,
    Test,
}

impl Split {
    pub const ALL: [Self; 3] = [Self::Train, Self::Validation, Self::Test];
}

/// The widest thing whose programs are kept together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Grouping {
    Folder,
    Source,
}

/// Each split's chance of getting an origin. They add up to one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shares(pub [f64; 3]);

impl FromStr for Shares {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let share = |part: &str| part.trim().trim_end_matches('%').parse().ok().filter(|share| *share >= 0.0);
        let shares: Option<Vec<f64>> = text.split([',', '/', ':']).map(share).collect();
        let shares = shares.and_then(|shares| <[f64; 3]>::try_from(shares).ok());
        let summed = shares.map(|shares| (shares, shares.iter().sum::<f64>()));
        let (shares, sum) = summed
            .filter(|(_, sum)| sum.is_normal())
            .ok_or("expected the shares of train, validation and test, such as 80,10,10")?;
        Ok(Self(shares.map(|share| share / sum)))
    }
}

impl Shares {
    /// Test takes the lowest hashes, so a change to the other two shares leaves it as it is.
    pub fn split(&self, origin: u128) -> Split {
        let [train, validation, test] = self.0;
        let place = (digest([b"split", &origin.to_le_bytes()[..]]) >> 75) as f64 / (1u64 << 53) as f64;
        if place < test {
            Split::Test
        } else if place < test + validation || train == 0.0 {
            Split::Validation
        } else {
            Split::Train
        }
    }
}

/// The origin of each program that has a mark. Each mark comes with its age: the lower, the older.
pub fn origins<Age: Copy + Ord>(
    marks: &[(ProgramId, Mark, Age)],
    grouping: Grouping,
) -> FxHashMap<ProgramId, u128> {
    let counts = |mark: &Mark| mark.kind != MarkKind::Folder || grouping == Grouping::Folder;
    let marks: Vec<_> = marks.iter().filter(|(_, mark, _)| counts(mark)).collect();
    let mut sets = UnionFind::new(marks.len());
    let (mut by_program, mut by_digest) = (FxHashMap::default(), FxHashMap::default());
    for (place, (program, mark, _)) in marks.iter().enumerate() {
        sets.union(place, *by_program.entry(*program).or_insert(place));
        sets.union(place, *by_digest.entry(mark.digest).or_insert(place));
    }
    let sets = sets.into_labeling();
    let mut oldest: Vec<_> = marks.iter().map(|(_, mark, age)| (*age, *mark)).collect();
    for (place, set) in sets.iter().enumerate() {
        oldest[*set] = oldest[*set].min(oldest[place]);
    }
    by_program.into_iter().map(|(program, place)| (program, oldest[sets[place]].1.digest)).collect()
}

/// For each of `programs`, where an export would put it.
pub async fn splits(
    store: &Store,
    programs: &[Member],
    shares: Shares,
    by: Grouping,
) -> anyhow::Result<Vec<Split>> {
    let ids: Vec<_> = programs.iter().map(|program| program.id).collect();
    let origins = origins(&store.marks(&ids).await?, by);
    // A program with no known origin is kept to itself, which is the safe side.
    Ok(ids.iter().map(|id| origins.get(id).map_or(Split::Test, |origin| shares.split(*origin))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_read_as_people_type_them() {
        for text in ["80,10,10", "8/1/1", " 80%, 10%, 10% ", "0.8,0.1,0.1", "8:1:1"] {
            let Shares(shares) = text.parse().unwrap();
            assert!(shares.iter().zip([0.8, 0.1, 0.1]).all(|(one, other)| (one - other).abs() < 1e-12));
        }
        for text in ["", "80,20", "1,1,1,1", "0,0,0", "-1,1,1", "nan,1,1", "inf,1,1", "a,b,c"] {
            assert!(text.parse::<Shares>().is_err(), "{text}");
        }
    }

    #[test]
    fn each_split_gets_its_share_and_test_only_grows() {
        let [small, large]: [Shares; 2] = ["70,20,10", "50,0,50"].map(|text| text.parse().unwrap());
        let mut counts = [0i32; 3];
        for origin in 0..10_000 {
            counts[small.split(origin) as usize] += 1;
            assert_ne!(large.split(origin), Split::Validation);
            assert!(small.split(origin) != Split::Test || large.split(origin) == Split::Test);
        }
        assert!(
            counts.iter().zip([7000, 2000, 1000]).all(|(count, due)| (count - due).abs() < 150),
            "{counts:?}"
        );
    }

    #[test]
    fn relatives_take_the_origin_of_the_oldest() {
        let mark = |program, kind, digest, age| (ProgramId(program), Mark { kind, digest }, age);
        let marks = [
            mark(1, MarkKind::State, 10, 2),
            mark(1, MarkKind::Source, 11, 2),
            mark(2, MarkKind::State, 10, 1),
            mark(2, MarkKind::Source, 99, 1),
            mark(2, MarkKind::Folder, 5, 1),
            mark(3, MarkKind::Folder, 5, 3),
            mark(3, MarkKind::Source, 12, 3),
            mark(4, MarkKind::Source, 13, 1),
        ];
        let found = |grouping| [1, 2, 3, 4].map(|program| origins(&marks, grouping)[&ProgramId(program)]);
        assert_eq!(found(Grouping::Folder), [99, 99, 99, 13]);
        assert_eq!(found(Grouping::Source), [99, 99, 12, 13]);
    }
}
