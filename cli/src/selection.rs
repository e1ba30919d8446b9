//! The options that pick some of a command's programs.

use std::ops::RangeInclusive;

use anyhow::ensure;
use clap::value_parser;
use phasemill_export::{Grouping, Shares, Split};
use phasemill_schema::id::digest;
use phasemill_services::store::{Member, Store};
use spdx::{Expression, ParseMode};

use crate::args::{named, range};

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    /// Only programs that have all of these tags
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    tag: Vec<String>,
    /// Only programs that may be used under these licences alone
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    license: Vec<String>,
    /// Only programs in one of these languages, such as c, c++ or rust
    #[arg(long, value_delimiter = ',', value_name = "A,B", value_parser = language)]
    language: Vec<String>,
    /// Only programs with so many IR instructions, such as 100..5000 or ..5000
    #[arg(long, value_name = "RANGE", value_parser = range)]
    size: Option<RangeInclusive<u64>>,
    /// Only programs that can run
    #[arg(long)]
    runnable: bool,
    /// Only programs in one of these splits
    #[arg(long, value_delimiter = ',', value_name = "SPLIT", value_parser = named::<Split>())]
    in_split: Vec<Split>,
    /// The shares of train, validation and test
    #[arg(long, default_value = "80,10,10", value_name = "A,B,C")]
    split: Shares,
    /// Whether programs from one subfolder or package are in one split, or only those with a source in common
    #[arg(long, default_value = "folder", value_parser = named::<Grouping>())]
    split_by: Grouping,
    /// At most so many of the programs that are left, the same ones each time
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    sample: Option<u64>,
    /// Another seed draws another sample
    #[arg(long, default_value_t = 0, value_name = "SEED")]
    sample_seed: u64,
}

pub fn language(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_lowercase().replace("cpp", "c++"))
        .filter(|name| !name.is_empty())
        .ok_or("expected a language")
}

/// `license` may be an SPDX expression, such as `MIT OR Apache-2.0`.
fn is_allowed(license: &str, allowed: &[String]) -> bool {
    let is_listed = |name: &str| allowed.iter().any(|allowed| allowed.trim().eq_ignore_ascii_case(name));
    is_listed(license.trim())
        || Expression::parse_mode(license, ParseMode::LAX).is_ok_and(|expression| {
            // An exception only permits more.
            expression
                .evaluate(|needed| is_listed(&needed.to_string()) || is_listed(&needed.license.to_string()))
        })
}

impl Selection {
    fn admits(&self, member: &Member) -> bool {
        self.tag.iter().all(|tag| member.tags.iter().any(|own| own == tag.trim()))
            && (self.license.is_empty()
                || member.license.iter().any(|license| is_allowed(license, &self.license)))
            && (self.language.is_empty() || member.language.iter().any(|own| self.language.contains(own)))
            && self.size.iter().all(|size| size.contains(&member.ir_count))
            && !(self.runnable && member.not_runnable.is_some())
    }

    pub async fn splits(&self, store: &Store, members: &[Member]) -> anyhow::Result<Vec<Split>> {
        phasemill_export::splits(store, members, self.split, self.split_by).await
    }

    /// Whether it has to be known of each program that it can run.
    pub fn needs_trials(&self) -> bool {
        self.runnable
    }

    /// `members` are in the order of their names, and stay so.
    pub async fn apply(&self, store: &Store, members: &mut Vec<Member>) -> anyhow::Result<()> {
        let before = members.len();
        members.retain(|member| self.admits(member));
        if !self.in_split.is_empty() {
            let mut splits = self.splits(store, members).await?.into_iter();
            members.retain(|_| splits.next().is_some_and(|split| self.in_split.contains(&split)));
        }
        // A larger sample holds a smaller one, and a program that joins the corpus displaces one other at most.
        let draw = |member: &Member| digest([&self.sample_seed.to_le_bytes()[..], member.name.as_bytes()]);
        if let Some(count) = self.sample.filter(|count| *count < members.len() as u64) {
            let first_left_out =
                *Vec::from_iter(members.iter().map(draw)).select_nth_unstable(count as usize).1;
            members.retain(|member| draw(member) < first_left_out);
        }
        ensure!(!members.is_empty(), "the selection leaves none of the {before} programs");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_licence_expression_has_to_be_met_by_the_listed_ones() {
        let allowed = ["mit".to_owned(), " Apache-2.0".to_owned(), "our own".to_owned()];
        for (license, is_met) in [
            ("MIT", true),
            ("GPL-3.0-only OR MIT", true),
            ("MIT/Unlicense", true),
            ("Apache-2.0 WITH LLVM-exception", true),
            ("Our own", true),
            ("MIT AND GPL-3.0-only", false),
            ("MIT-0", false),
        ] {
            assert_eq!(is_allowed(license, &allowed), is_met, "{license}");
        }
    }
}
