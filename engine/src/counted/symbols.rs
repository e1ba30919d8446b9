//! How separately compiled bodies and the object with the variables refer to one another.
//!
//! Every global becomes a plain external symbol. A local one is named by its place, so equal modules get
//! equal symbols in any context.

use phasemill_schema::outcome::{Failure, Status};
use rustc_hash::FxHashMap;

use crate::launcher::Launcher;
use crate::llvm::{Class, Linkage, Module, Value};

pub struct Symbol {
    pub name: Vec<u8>,
    /// The program supplies it, and not a library.
    pub own: bool,
}

pub struct Symbols(FxHashMap<Value, Symbol>);

fn aliased(mut global: Value) -> Value {
    while global.class() == Class::Alias
        && let Some(target) = global.operands().find(|target| target.class().is_global())
    {
        global = target;
    }
    global
}

impl Symbols {
    pub fn new(module: &Module, launcher: &mut Launcher) -> anyhow::Result<Self> {
        let symbols = module.globals().enumerate().filter(|(_, global)| !global.is_intrinsic()).map(
            |(place, global)| {
                let name = match global.name() {
                    name if global.has_local_linkage() || name.is_empty() => {
                        format!("local.{place}").into_bytes()
                    }
                    name => name.strip_prefix(b"\x01").unwrap_or(name).to_vec(),
                };
                Ok((global, Symbol { name, own: launcher.supplies(global)? }))
            },
        );
        symbols.collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn of(&self, global: Value) -> &Symbol {
        &self.0[&global]
    }

    /// Declares `global` in the module of one body.
    pub fn mirror(&self, into: &Module, global: Value) -> Value {
        let global = aliased(global);
        let symbol = self.0.get(&global);
        let name = symbol.map_or(global.name(), |symbol| &symbol.name);
        let mirror = into.global(name).unwrap_or_else(|| into.declare_like(global, name));
        if global.class() == Class::Variable && global.is_thread_local() {
            mirror.set_thread_local(true);
            mirror.set_alignment(global.alignment());
        }
        match (symbol, global.constant_initializer()) {
            // A pass has added this literal since the program was loaded.
            (None, Some(content)) => {
                mirror.set_constant_initializer(content);
                mirror.set_linkage(Linkage::LLVMPrivateLinkage);
                mirror.set_alignment(16);
            }
            _ if global.linkage() == Linkage::LLVMExternalWeakLinkage => mirror.set_linkage(global.linkage()),
            _ => mirror.make_plain(symbol.is_some_and(|symbol| symbol.own)),
        }
        mirror
    }

    /// Drops the `emptied` bodies from the module that these symbols are of, and gives each global its symbol.
    pub fn keep_variables(&self, module: &Module, emptied: &[Value]) -> Result<(), Failure> {
        for global in module.globals().collect::<Vec<_>>() {
            match global.class() {
                Class::Alias if aliased(global).class() != Class::Alias => {
                    global.replace_uses_with(aliased(global));
                    global.erase_global();
                }
                Class::Alias | Class::IFunc => {
                    return Err(Failure::new(
                        Status::BuildFailed,
                        "it has an ifunc, or an alias with an offset",
                    ));
                }
                _ => {}
            }
        }
        emptied.iter().for_each(|function| function.delete_body());
        for (global, &Symbol { ref name, own }) in
            module.globals().filter_map(|global| Some((global, self.0.get(&global)?)))
        {
            global.set_name(name);
            if own || global.is_declaration() {
                global.make_plain(own);
            }
            if own && global.class() == Class::Variable && !global.section().starts_with(b".init_array") {
                global.set_section(c"");
                // Passes raise alignments, and no address should move when they do.
                global.set_alignment(module.effective_alignment(global).max(16));
            }
        }
        Ok(())
    }
}
