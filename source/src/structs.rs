//! Finds the names of structs' fields, and the `tbaa` tags that stand for each struct.
//!
//! clang names the address of a field after the field. Passes turn such addresses into byte offsets and may drop
//! the type, so it pays to study a program's start and to hand its structs on to later states.

use rustc_hash::FxHashMap;

use crate::ir::{Function, Inst, Module, Op, Type, Value};
use crate::names;

/// The struct and the field whose address an instruction takes, if that is all it does.
fn field_of(inst: &Inst) -> Option<(usize, usize)> {
    match (&inst.op, &inst.args[..]) {
        (Op::Address { source: Type::Struct(record), .. }, [_, first, field])
            if first.integer() == Some(0) =>
        {
            Some((*record, field.integer()? as usize))
        }
        _ => None,
    }
}

/// The outermost struct in a run of field addresses that ends at `address`.
fn outermost(function: &Function, address: &Value) -> Option<usize> {
    let step =
        |value: &Value| value.local().map(|local| &function.insts[local]).filter(|it| field_of(it).is_some());
    // Code that cannot be reached may define a value by itself.
    let last = std::iter::successors(step(address), |inst| step(&inst.args[0])).take(16).last()?;
    field_of(last).map(|(record, _)| record)
}

impl Module {
    /// Fills in what is not yet known of the structs.
    pub fn study_structs(&mut self) {
        let (mut found, mut tags) = (FxHashMap::<(usize, usize), String>::default(), FxHashMap::default());
        for (_, function) in self.functions() {
            for inst in &function.insts {
                let name = names::stem(&inst.name);
                if let Some(field) = field_of(inst).filter(|_| !name.is_empty() && name != "coerce") {
                    let known = found.entry(field).or_insert_with(|| name.to_owned());
                    if name.len() < known.len() {
                        *known = name.to_owned();
                    }
                }
                if let Some((access, address)) = inst.access()
                    && let Some(member) = &access.member
                    && let Some(record) = outermost(function, &inst.args[address])
                {
                    tags.insert((record, member.tag), ());
                }
            }
        }
        for (record, tag) in tags.into_keys() {
            let own = &mut self.structs[record].tags;
            own.extend((!own.contains(&tag)).then_some(tag));
        }
        for (place, record) in self.structs.iter_mut().enumerate() {
            let seen = Vec::from_iter((0..record.fields.len()).map(|field| found.remove(&(place, field))));
            let mut stems = FxHashMap::<&str, usize>::default();
            seen.iter().flatten().for_each(|name| *stems.entry(names::unnumbered(name)).or_default() += 1);
            record.field_names.resize(seen.len(), String::new());
            for (own, name) in record.field_names.iter_mut().zip(&seen).filter(|(own, _)| own.is_empty()) {
                // A number at the end is LLVM's, unless it is all that tells two fields apart.
                let name = name.as_deref().unwrap_or("");
                let stem = names::unnumbered(name);
                *own = if stems.get(stem) == Some(&1) && stem.len() > 1 { stem } else { name }.to_owned();
            }
        }
    }
}
