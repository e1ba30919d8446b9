//! Stores what a nondeterministic action did to a body, since running it again may do something else.
//!
//! A patch describes the new body in terms of the old, and takes a few dozen bytes. Each new instruction
//! is a copy of an old one, its template, or else a new phi or jump. Its operands are expected to be its
//! template's, and only those that are not get spelled out. So a patch is nearly all zeros, and it is stored
//! as runs of them. This format is stored data: it may be added to, but never changed.

use anyhow::Context;
use rustc_hash::FxHashMap;

use crate::llvm::{Class, Inst, Listing, Opcode, Value};

const COPY: u64 = 0;
/// A copy with other flags, alignment, attributes or metadata, all of which the old body has somewhere.
const ALTERED: u64 = 1;
/// A phi of the template's type.
const PHI: u64 = 2;
const JUMP: u64 = 3;

fn pack(numbers: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for run in numbers.split_inclusive(|number| *number != 0) {
        for number in [run.len() as u64 - 1, run[run.len() - 1]] {
            let _ = leb128::write::unsigned(&mut bytes, number);
        }
    }
    bytes
}

fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = u64> {
    let mut read = move || leb128::read::unsigned(&mut bytes).ok();
    let runs = std::iter::from_fn(move || read().zip(read()));
    runs.flat_map(|(zeros, last)| std::iter::repeat_n(0, zeros as usize).chain([last]))
}

/// The entries that can differ between an instruction and its template: operands, and a phi's blocks.
fn links(inst: &Inst) -> std::ops::Range<usize> {
    inst.operands().start..if inst.opcode == Opcode::Phi { inst.extras().end } else { inst.operands().end }
}

/// For each local value of the old body, the number of what has taken its place in the new one.
/// `made` has each new instruction's block, and its template if it is a copy.
fn heirs(old: &Listing, made: &[(usize, Option<usize>)]) -> Vec<Option<usize>> {
    let first_inst = old.first_block() + made.last().map_or(0, |(block, _)| block + 1);
    let mut heirs: Vec<_> = (0..old.first_inst() + old.insts().len())
        .map(|local| (local < old.first_block()).then_some(local))
        .collect();
    for (index, template) in
        made.iter().enumerate().filter_map(|(index, (_, template))| Some((index, (*template)?)))
    {
        heirs[old.first_inst() + template].get_or_insert(first_inst + index);
    }
    for (block, insts) in old.blocks().iter().enumerate() {
        let survivor = insts.clone().find_map(|inst| heirs[old.first_inst() + inst]);
        heirs[old.first_block() + block] = survivor.map(|inst| old.first_block() + made[inst - first_inst].0);
    }
    heirs
}

/// Whether a copy of `template` can be made into `inst` by setting its links, flags and the like.
fn is_akin(old: &Listing, template: &Inst, new: &Listing, inst: &Inst) -> bool {
    let fields = |inst: &Inst| (inst.opcode, inst.ty, inst.inner_type, inst.scope, inst.operands().len());
    let extras = [(old, template), (new, inst)]
        .map(|(listing, inst)| &listing.entries()[links(inst).end..inst.extras().end]);
    fields(template) == fields(inst) && extras[0] == extras[1]
}

/// How to make `inst`, the template for that, and the details that follow.
fn recipe(
    old: &Listing,
    survivors: &FxHashMap<Value, usize>,
    new: &Listing,
    inst: &Inst,
) -> Option<(u64, usize, Vec<u64>)> {
    let find = |test: &dyn Fn(&Inst) -> bool| old.insts().iter().position(test);
    let is_bare = inst.flags == 0 && new.attachments(inst).next().is_none();
    // A new instruction may lie where a deleted one did, so even a survivor is checked.
    let template = survivors
        .get(&inst.value)
        .copied()
        .filter(|template| is_akin(old, &old.insts()[*template], new, inst));
    let Some(index) = template.or_else(|| find(&|other| !is_bare && is_akin(old, other, new, inst))) else {
        return match (inst.opcode, inst.operands().len()) {
            (Opcode::Phi, count) if is_bare => {
                Some((PHI, find(&|other| other.ty == inst.ty)?, vec![count as u64]))
            }
            (Opcode::Br, 1) if is_bare => Some((JUMP, 0, Vec::new())),
            _ => None,
        };
    };
    let template = &old.insts()[index];
    let same_marks =
        (template.flags, template.bits, template.attributes) == (inst.flags, inst.bits, inst.attributes);
    if same_marks && old.attachments(template).eq(new.attachments(inst)) {
        return Some((COPY, index, Vec::new()));
    }
    let mut details =
        vec![inst.flags.into(), inst.bits.into(), find(&|other| other.attributes == inst.attributes)? as u64];
    details.push(new.attachments(inst).count() as u64);
    for (kind, node) in new.attachments(inst) {
        // Only LLVM's own kinds have the same number in every context.
        details.extend([
            kind.into(),
            find(&|other| kind < FIXED_KINDS && old.attachments(other).any(|known| known == (kind, node)))?
                as u64,
        ]);
    }
    Some((ALTERED, index, details))
}

/// The metadata kinds that LLVM 22 numbers in advance, at the least.
const FIXED_KINDS: u32 = 40;

/// The patch from one numbered listing to another. There is none if the new body has something that cannot
/// be put in terms of the old. The instructions of `old` need no longer exist.
pub fn describe(old: &Listing, new: &Listing) -> Option<Vec<u8>> {
    let survivors: FxHashMap<_, _> = old.insts().iter().map(|inst| inst.value).zip(0..).collect();
    let (mut numbers, mut made, mut expected) = (vec![new.insts().len() as u64], Vec::new(), 0);
    for (block, insts) in new.blocks().iter().enumerate() {
        for inst in &new.insts()[insts.clone()] {
            let (kind, template, details) = recipe(old, &survivors, new, inst)?;
            numbers.extend([kind, if template == expected { 0 } else { template as u64 + 1 }]);
            numbers.extend(details);
            made.push((block, (kind <= ALTERED).then_some(template)));
            expected = if kind <= ALTERED { template + 1 } else { expected };
        }
    }

    let heirs = heirs(old, &made);
    for (inst, (_, template)) in new.insts().iter().zip(&made) {
        for (place, entry) in links(inst).enumerate() {
            let before = template.map(|template| links(&old.insts()[template]).start + place);
            let holds_it = |other: &usize| {
                old.entries()[*other].class() != Class::Number
                    && old.entries()[*other].value() == new.entries()[entry].value()
            };
            numbers.push(match new.target(entry) {
                Some(local) if before.and_then(|before| heirs[old.target(before)?]) == Some(local) => 0,
                Some(local) => 2 * local as u64 + 1,
                None if before
                    .filter(|before| old.target(*before).is_none())
                    .is_some_and(|before| holds_it(&before)) =>
                {
                    0
                }
                None => {
                    2 * (0..old.entries().len())
                        .filter(|other| old.target(*other).is_none())
                        .find(holds_it)? as u64
                        + 2
                }
            });
        }
    }
    Some(pack(&numbers))
}

/// Builds the new body in the empty function `into`.
fn build(old: &Listing, patch: &[u8], into: Value) -> Option<()> {
    let mut numbers = unpack(patch).map(|number| number as usize);
    let (mut blocks, mut insts, mut made) = (Vec::new(), Vec::new(), Vec::new());
    let (mut expected, mut open) = (0, false);
    for _ in 0..numbers.next()? {
        blocks.extend((!open).then(|| into.append_block()));
        let (block, kind) = (*blocks.last()?, numbers.next()? as u64);
        let index = numbers.next()?.checked_sub(1).unwrap_or(expected);
        let template = old.insts().get(index)?;
        let inst = match kind {
            PHI => block.append_phi(template.ty, numbers.next()?),
            JUMP => block.append_jump(),
            _ => block.append_copy(template.value),
        };
        if kind == ALTERED {
            let (flags, bits) = (numbers.next()? as u8, numbers.next()? as u16);
            inst.set_marks(flags, bits, old.insts().get(numbers.next()?)?.attributes);
            for _ in 0..numbers.next()? {
                let (kind, owner) = (numbers.next()? as u32, old.insts().get(numbers.next()?)?);
                inst.attach(kind, old.attachments(owner).find(|(other, _)| *other == kind)?.1);
            }
        }
        open = kind == PHI || kind != JUMP && !template.opcode.is_terminator();
        expected = if kind <= ALTERED { index + 1 } else { expected };
        made.push((blocks.len() - 1, (kind <= ALTERED).then_some(index)));
        insts.push(inst);
    }

    let heirs = heirs(old, &made);
    let locals: Vec<_> = into.arguments().chain(blocks).chain(insts.iter().copied()).collect();
    for (inst, (_, template)) in insts.into_iter().zip(made) {
        let operands = inst.operands().count();
        for place in 0..if inst.class() == Class::Instruction(Opcode::Phi) { 2 * operands } else { operands }
        {
            let value = match numbers.next()? {
                0 => match old.target(links(&old.insts()[template?]).start + place) {
                    Some(local) => locals[heirs[local]?],
                    None => continue,
                },
                odd if odd % 2 == 1 => *locals.get(odd / 2)?,
                even => old.entries().get(even / 2 - 1)?.value(),
            };
            place.checked_sub(operands).map_or_else(
                || inst.set_operand(place, value),
                |place| inst.set_incoming_block(place, value),
            );
        }
    }
    Some(())
}

/// Patches `function`. `spare` is an empty function of the same type, and is left empty.
pub fn apply(function: Value, spare: Value, patch: &[u8]) -> anyhow::Result<()> {
    build(&Listing::of(function), patch, spare).context("a stored patch does not fit its function")?;
    function.erase_blocks();
    spare.move_body_to(function);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_are_stored_as_runs() {
        let numbers = [&[7, 0, 0, 300][..], &[0; 1000]].concat();
        assert_eq!(pack(&numbers), [0, 7, 2, 0xac, 2, 0xe7, 7, 0]);
        assert_eq!(unpack(&pack(&numbers)).collect::<Vec<_>>(), numbers);
    }
}
