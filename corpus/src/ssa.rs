//! Every straight-line SSA program within some bounds. docs/corpus.md gives the numbering and the filter.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::ensure;
use phasemill_schema::architecture::Architecture;

use crate::collection::Found;
use crate::{Body, Collection, Source};

/// The most operations, values, and uses in one operation.
pub const MOST: u8 = 16;
/// Listing more would take minutes.
const MOST_PROGRAMS: u128 = 2_000_000_000;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub operations: u8,
    pub definitions: u8,
    pub uses: u8,
}

#[derive(Clone, Copy, Default)]
struct Operation {
    /// The number of its first value, which is how many come before it.
    first: u8,
    definitions: u8,
    count: u8,
    uses: [u8; MOST as usize],
}

#[derive(Clone)]
pub struct Program {
    pub id: u64,
    bounds: Bounds,
    operations: Vec<Operation>,
}

impl Operation {
    fn uses(&self) -> &[u8] {
        &self.uses[..self.count.into()]
    }

    /// Its values, as bits.
    fn defined(&self) -> u32 {
        ((1 << self.definitions) - 1) << self.first
    }

    /// Becomes the next operation in this place, if there is one.
    fn advance(&mut self, bounds: Bounds) -> bool {
        for value in self.uses[..self.count.into()].iter_mut().rev() {
            *value = (*value + 1) % self.first;
            if *value != 0 {
                return true;
            }
        }
        if self.first > 0 && self.count < bounds.uses {
            self.count += 1;
            return true;
        }
        (self.count, self.definitions) = (0, self.definitions + 1);
        self.first + self.definitions <= bounds.definitions
    }

    fn callee(&self) -> String {
        format!("op_{}_to_{}", self.count, self.definitions)
    }

    fn result_type(&self) -> String {
        if self.definitions == 0 { "void".to_owned() } else { format!("{{ {} }}", words(self.definitions)) }
    }

    fn declaration(&self) -> String {
        format!("declare {} @{}({})\n", self.result_type(), self.callee(), words(self.count))
    }
}

fn words(count: u8) -> String {
    vec!["i32"; count.into()].join(", ")
}

impl Bounds {
    /// How many programs there are. It fails if there are too many to list.
    pub fn count(self) -> anyhow::Result<u64> {
        // The programs of the current length, by how many values they define.
        let (mut ending, mut total) = (vec![0_u128; usize::from(self.definitions) + 1], 0);
        ending[0] = 1;
        for _ in 0..self.operations {
            for values in (0..ending.len()).rev() {
                let lists = (0..=self.uses).map(|count| (values as u128).pow(count.into())).sum::<u128>();
                let programs = ending[values];
                ending[values + 1..].iter_mut().for_each(|more| *more += programs * lists);
                ending[values] = programs * (lists - 1);
            }
            total += ending.iter().sum::<u128>();
            ensure!(total <= MOST_PROGRAMS, "those bounds give more than {MOST_PROGRAMS} programs");
        }
        Ok(total as u64)
    }

    /// The programs, in order. Only those that are kept are ever copied.
    pub fn programs(self, only_interesting: bool) -> impl Iterator<Item = Program> {
        let mut program = Program { id: 0, bounds: self, operations: Vec::new() };
        std::iter::from_fn(move || {
            while program.advance() {
                if !only_interesting || program.is_interesting() {
                    return Some(program.clone());
                }
            }
            None
        })
        .fuse()
    }

    pub fn collection(self, only_interesting: bool) -> anyhow::Result<Collection> {
        let all = self.count()?;
        let count = if only_interesting { self.programs(true).count() as u64 } else { all };
        Ok(Collection::generated(Found::many(count, move || {
            self.programs(only_interesting).map(move |program| {
                let name = format!("{}-{}-{}/{}", self.operations, self.definitions, self.uses, program.id);
                let module = String::from_iter(program.declarations()) + &program.definition();
                Source::new(name.clone(), name, Body::Module(module.as_bytes().into()))
            })
        })))
    }

    /// The text of one module with all the programs, which is a FileCheck test of their WebAssembly.
    pub fn test_file(self, only_interesting: bool) -> impl Iterator<Item = String> {
        let header = format!(
            "; RUN: llc < %s -verify-machineinstrs -mattr=+multivalue -target-abi=experimental-mv | FileCheck %s\n\n\
             target triple = \"{}\"\n\n",
            Architecture::Wasm32.triple()
        );
        let shapes = (0..=self.definitions).flat_map(move |definitions| {
            (u8::from(definitions == 0)..=self.uses).map(move |count| Operation {
                definitions,
                count,
                ..Operation::default()
            })
        });
        let signatures = shapes.clone().map(|shape| {
            format!(
                "; CHECK-DAG: .functype {} ({}) -> ({})\n",
                shape.callee(),
                words(shape.count),
                words(shape.definitions)
            )
        });
        let tests = self.programs(only_interesting).map(|program| {
            let calls = program
                .operations
                .iter()
                .map(|operation| format!("; CHECK: call {}{{{{$}}}}\n", operation.callee()));
            let checks = String::from_iter(calls);
            format!(
                "\n; CHECK-LABEL: f{}:\n{checks}; CHECK-NOT: call\n; CHECK: end_function\n{}",
                program.id,
                program.definition()
            )
        });
        [header].into_iter().chain(shapes.map(|shape| shape.declaration())).chain(signatures).chain(tests)
    }
}

impl Program {
    /// Becomes the next program: the next of its length, as an odometer turns, or else the first that is longer.
    fn advance(&mut self) -> bool {
        let Self { bounds, operations, id } = self;
        let (mut length, mut is_new) = (operations.len().max(1), operations.is_empty());
        loop {
            if is_new {
                let first = operations.last().map_or(0, |last| last.first + last.definitions);
                operations.push(Operation { first, ..Operation::default() });
            }
            is_new = operations.last_mut().is_some_and(|last| last.advance(*bounds));
            if is_new && operations.len() == length {
                *id += 1;
                return true;
            } else if !is_new && operations.pop().is_none() {
                (length, is_new) = (length + 1, true);
            }
            if length > bounds.operations.into() {
                return false;
            }
        }
    }

    fn is_interesting(&self) -> bool {
        let [.., before, last] = &self.operations[..] else { return self.operations[0].definitions > 1 };
        let (mut once, mut twice, mut plain, mut several, mut idle) = (0, 0, 0, 0, 0);
        for operation in &self.operations {
            let mut used = 0;
            for value in operation.uses().iter().map(|value| 1 << value) {
                if twice & value != 0 {
                    return false;
                }
                (twice, once, used) = (twice | once & value, once | value, used | value);
            }
            if used != 0 && used & !plain == 0 || operation.definitions <= 1 && used & plain != 0 {
                return false;
            }
            *(if operation.definitions == 1 { &mut plain } else { &mut several }) |= operation.defined();
            idle += usize::from(operation.definitions == 0);
        }
        let is_wasted = |operation: &Operation| operation.definitions > 0 && operation.defined() & once == 0;
        before.uses() != last.uses()
            && idle <= 2
            && !self.operations.iter().any(is_wasted)
            && once & several != 0
    }

    fn declarations(&self) -> BTreeSet<String> {
        self.operations.iter().map(Operation::declaration).collect()
    }

    fn definition(&self) -> String {
        let mut text = format!("define void @f{}() {{\n", self.id);
        for (place, operation) in self.operations.iter().enumerate() {
            let arguments =
                Vec::from_iter(operation.uses().iter().map(|value| format!("i32 %v{value}"))).join(", ");
            let (ty, result) = (operation.result_type(), format!("%r{place} = "));
            let result = if operation.definitions == 0 { "" } else { &result };
            _ = writeln!(text, "  {result}call {ty} @{}({arguments})", operation.callee());
            for index in 0..operation.definitions {
                _ = writeln!(text, "  %v{} = extractvalue {ty} %r{place}, {index}", operation.first + index);
            }
        }
        text + "  ret void\n}\n"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds([operations, definitions, uses]: [u8; 3]) -> Bounds {
        Bounds { operations, definitions, uses }
    }

    #[test]
    fn the_counts_and_ids_are_the_known_ones() {
        for (limits, all, interesting) in
            [([4, 3, 2], 5241, 140), ([4, 4, 2], 35_561, 2229), ([5, 3, 3], 4_243_663, 554)]
        {
            assert_eq!(
                (bounds(limits).count().unwrap(), bounds(limits).programs(true).count()),
                (all, interesting)
            );
        }
        let ids: Vec<_> = bounds([4, 3, 2]).programs(true).map(|program| program.id).collect();
        assert_eq!((&ids[..4], ids.last()), (&[2, 3, 12, 13][..], Some(&429)));
    }

    #[test]
    fn listing_and_counting_agree_at_the_edges_too() {
        for limits in [[1, 1, 0], [3, 2, 0], [3, 0, 2], [1, 5, 5], [4, 1, 1], [4, 3, 2]] {
            let texts: BTreeSet<_> = bounds(limits)
                .programs(false)
                .map(|program| Program { id: 0, ..program }.definition())
                .collect();
            assert_eq!(texts.len() as u64, bounds(limits).count().unwrap(), "{limits:?}");
        }
        assert!(bounds([MOST; 3]).count().is_err());
    }
}
