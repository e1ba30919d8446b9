//! What a program's start knows of the programmer's names, and later states have lost.
//!
//! clang names the address of a field after the field, and a variable's memory after the variable. Passes turn
//! such addresses into byte offsets, drop the structs' types, and keep only the values that were stored.

use rustc_hash::FxHashMap;

use crate::ir::{Content, Function, Inst, Module, Op, Struct, Type, Value};
use crate::names;

pub struct Origin {
    /// A later state's structs have to start with these.
    pub structs: Vec<Struct>,
    /// By function and by value, the variable that the value was stored in.
    variables: FxHashMap<String, FxHashMap<String, String>>,
}

impl Origin {
    pub fn new(mut start: Module) -> Self {
        start.study_structs();
        let stored = |function: &Function, inst: &Inst| {
            let (Op::Store(_), [value, address]) = (&inst.op, &inst.args[..]) else { return None };
            let [value, address] = [value.local()?, address.local()?].map(|local| &function.insts[local]);
            let is_named = matches!(address.op, Op::Alloca(..))
                && names::of_value(&address.name).1
                && address.name != "retval";
            // The address of a field has the field's name, which is of more use.
            (is_named
                && !value.name.is_empty()
                && !names::of_value(&value.name).1
                && field_of(value).is_none())
            .then(|| (value.name.clone(), address.name.clone()))
        };
        let variables = start.functions().map(|(place, function)| {
            (
                start.globals[place].name.clone(),
                function.insts.iter().filter_map(|inst| stored(function, inst)).collect(),
            )
        });
        Self { variables: variables.collect(), structs: start.structs }
    }

    /// Calls the values of a later state after the variables that they were once stored in.
    pub fn rename(&self, module: &mut Module) {
        for global in &mut module.globals {
            if let (Content::Function(function), Some(variables)) =
                (&mut global.content, self.variables.get(&global.name))
            {
                for inst in &mut function.insts {
                    variables.get(&inst.name).into_iter().for_each(|name| inst.name.clone_from(name));
                }
            }
        }
    }
}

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
    pub(crate) fn study_structs(&mut self) {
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
