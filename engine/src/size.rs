//! `text-size`: compiles with a section for each function and variable, and adds up the object.

use anyhow::Context;
use object::elf::SHF_EXECINSTR;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use phasemill_schema::architecture::Architecture;
use phasemill_schema::observation::Size;
use phasemill_schema::outcome::{Failure, Status};
use rustc_hash::FxHashSet;

use crate::extract::Extract;
use crate::linker::{has_flag, is_loaded};
use crate::llvm::{Class, Emitter, Level, Linkage, Listing, Module, Value};

/// Sections that only serve unwinding.
const UNWIND_SECTIONS: [&str; 3] = [".eh_frame", ".gcc_except_table", ".data.DW.ref."];

/// Keeps a code generator for position-independent modules and one for the others.
pub struct Sizer {
    level: Level,
    emitters: [Option<Emitter>; 2],
}

impl Sizer {
    pub fn new(level: u8) -> Self {
        Self { level: Level::numbered(level), emitters: [None, None] }
    }

    pub fn object(&mut self, module: Module) -> Result<Vec<u8>, Failure> {
        // Static initialisers share a section, where jumps between them are shorter than a linker leaves them.
        module
            .definitions()
            .filter(|function| function.section().starts_with(b".text"))
            .for_each(|function| function.set_section(c""));
        // A private function would have no symbol, and so no size.
        for function in module.definitions().filter(|function| function.has_local_linkage()) {
            function.set_linkage(Linkage::LLVMInternalLinkage);
        }
        let pic = module.has_flag("PIC Level");
        let architecture = module.architecture();
        let new = || Emitter::new(architecture, self.level, pic, true);
        let object = match architecture {
            Architecture::X86 => self.emitters[usize::from(pic)].get_or_insert_with(new).emit(module),
            Architecture::Spir64 => Err("there is no code generator for spir64".to_owned()),
            _ => new().emit(module),
        };
        object.map_err(|message| Failure::new(Status::BuildFailed, message))
    }

    pub fn module(&mut self, module: Module) -> anyhow::Result<Size> {
        let (architecture, object) = (module.architecture(), self.object(module)?);
        if architecture == Architecture::Wasm32 {
            return crate::wasm::size(&object);
        }
        let object = object::File::parse(&*object).context("reading an object file")?;
        let mut size = Size::default();
        let mut seen = FxHashSet::default();
        for symbol in
            object.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() != 0)
        {
            // An alias shares its function's code.
            size.text +=
                if seen.insert((symbol.section_index(), symbol.address())) { symbol.size() } else { 0 };
        }
        for section in
            object.sections().filter(|section| is_loaded(section) && !has_flag(section, SHF_EXECINSTR))
        {
            if UNWIND_SECTIONS.iter().any(|unwind| section.name().is_ok_and(|name| name.starts_with(unwind)))
            {
                continue;
            }
            match section.kind() {
                SectionKind::UninitializedData | SectionKind::UninitializedTls => size.bss += section.size(),
                _ => size.data += section.size(),
            }
        }
        Ok(size)
    }

    /// What one function adds to its module's size: its code, jump tables and constants. It is compiled
    /// beside declarations that look to the code generator just as the module's globals do.
    pub fn function(&mut self, module: &Module, function: Value, listing: &Listing) -> anyhow::Result<Size> {
        if function.linkage() == Linkage::LLVMAvailableExternallyLinkage {
            return Ok(Size::default());
        }
        let mut extract = Extract::new(module, function, |into: &Module, global: Value| {
            // LLVM takes an external function for the library's if it has the same name.
            let mirror =
                into.declare_like(global, if global.has_local_linkage() { b"local" } else { global.name() });
            mirror.address_like(global);
            if global.class() == Class::Variable {
                let stated = global.alignment() != 0 || global.is_declaration();
                mirror.set_alignment(if stated {
                    global.alignment()
                } else {
                    module.effective_alignment(global)
                });
            }
            mirror
        });
        extract.function.set_linkage(function.linkage());
        extract.function.address_like(function);
        extract.function.set_alignment(function.alignment());
        extract.mirrors.insert(function, extract.function);
        extract.copy_body(listing);
        extract.copy_personality(function);

        // The code generator folds reads of constants.
        let mut done = 0;
        while let Some((&global, &mirror)) = extract.mirrors.get_index(done) {
            let overridable =
                matches!(global.linkage(), Linkage::LLVMWeakAnyLinkage | Linkage::LLVMLinkOnceAnyLinkage);
            if let Some(content) = global.constant_initializer().filter(|_| !overridable) {
                mirror.set_constant_initializer(extract.mirror(content));
                mirror.set_linkage(Linkage::LLVMAvailableExternallyLinkage);
            }
            done += 1;
        }
        self.module(extract.module)
    }
}
