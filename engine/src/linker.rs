//! Links x86-64 ELF objects into a sandbox's memory.
//!
//! Each function of the program is called through a stub at a fixed address, so that a state is chosen by
//! writing the stubs' slots. Code is position-independent, and reaches the libraries through stubs too.

use std::ops::Range;

use anyhow::{Context, bail};
use object::elf::*;
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget};
use object::{SectionFlags, SectionKind, SymbolSection};
use phasemill_schema::outcome::{Failure, Status};
use rustc_hash::FxHashMap;

use crate::sandbox::Sandbox;
use crate::sandbox::layout::{BSS, CODE, DATA, Words};

/// `jmp [rip + 2]` and padding. The eight bytes after it are the slot.
const JUMP: [u8; 8] = [0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc];
const STUB_BYTES: usize = 4 << 20;

/// A range of the runner's memory that is handed out from its start.
struct Region {
    range: Range<usize>,
    next: usize,
}

impl Region {
    fn new(range: Range<usize>) -> Self {
        Self { next: range.start, range }
    }

    fn take(&mut self, bytes: usize, align: usize) -> Result<usize, Failure> {
        let start = self.next.next_multiple_of(align.max(1));
        if bytes > self.range.end.saturating_sub(start) {
            return Err(cannot_link(format!(
                "its code or data passes {} MiB",
                self.range.len().div_ceil(1 << 20)
            )));
        }
        self.next = start + bytes;
        Ok(start)
    }
}

pub fn has_flag<'a>(section: &impl ObjectSection<'a>, flag: object::elf::SectionFlags) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags & flag == flag)
}

pub fn is_loaded<'a>(section: &impl ObjectSection<'a>) -> bool {
    has_flag(section, SHF_ALLOC)
}

fn cannot_link(reason: String) -> Failure {
    Failure::new(Status::BuildFailed, format!("it cannot be linked: {reason}"))
}

pub struct Linker {
    pub sandbox: Sandbox,
    stubs: Region,
    code: Region,
    data: Region,
    bss: Region,
    /// The program's own symbols. A function's address is that of its stub.
    defined: FxHashMap<Vec<u8>, usize>,
    /// What the libraries have been asked for.
    found: FxHashMap<Vec<u8>, usize>,
    /// Stubs that never change, by target.
    fixed_stubs: FxHashMap<usize, usize>,
}

#[derive(Default)]
pub struct Linked {
    /// The code of each function in the object.
    pub functions: FxHashMap<Vec<u8>, usize>,
    pub unwind_table: Option<usize>,
    /// In the order in which they run.
    pub constructors: Vec<usize>,
    /// In the order in which they are registered to run at exit.
    pub destructors: Vec<usize>,
}

impl Linker {
    pub fn new(sandbox: Sandbox) -> Self {
        let (defined, found, fixed_stubs) = Default::default();
        let [stubs, code, data, bss] =
            [CODE.start..CODE.start + STUB_BYTES, CODE.start + STUB_BYTES..CODE.end, DATA, BSS]
                .map(Region::new);
        Self { sandbox, stubs, code, data, bss, defined, found, fixed_stubs }
    }

    /// Empties the memory for another module.
    pub fn clear(&mut self) {
        for region in [&mut self.stubs, &mut self.code, &mut self.data] {
            self.sandbox.memory(region.range.start, region.next - region.range.start).fill(0);
            region.next = region.range.start;
        }
        self.bss.next = self.bss.range.start;
        self.defined.clear();
        self.fixed_stubs.clear();
    }

    /// The share of the room for code that is in use.
    pub fn fullness(&self) -> f64 {
        (self.code.next - self.code.range.start) as f64 / self.code.range.len() as f64
    }

    /// Copies `bytes` to where the program may write.
    pub fn add_data(&mut self, bytes: &[u8]) -> Result<usize, Failure> {
        let address = self.data.take(bytes.len(), 16)?;
        self.sandbox.memory(address, bytes.len()).copy_from_slice(bytes);
        Ok(address)
    }

    /// Copies `words` to where the program may only read.
    pub fn add_words(&mut self, words: &[usize]) -> Result<Words, Failure> {
        let address = self.code.take(size_of_val(words), 8)?;
        Ok(self.write_words(address, words))
    }

    pub fn write_words(&mut self, address: usize, words: &[usize]) -> Words {
        self.sandbox.memory(address, size_of_val(words)).copy_from_slice(bytemuck::cast_slice(words));
        Words { address, count: words.len() }
    }

    pub fn define(&mut self, name: &[u8], address: usize) {
        self.defined.insert(name.to_vec(), address);
    }

    pub fn defined(&self, name: &[u8]) -> Option<usize> {
        self.defined.get(name).copied()
    }

    pub fn add_stub(&mut self) -> Result<usize, Failure> {
        let stub = self.stubs.take(16, 16)?;
        self.sandbox.memory(stub, JUMP.len()).copy_from_slice(&JUMP);
        Ok(stub)
    }

    pub fn point(&mut self, stub: usize, target: usize) {
        self.write_words(stub + JUMP.len(), &[target]);
    }

    fn stub_to(&mut self, target: usize) -> Result<usize, Failure> {
        if let Some(stub) = self.fixed_stubs.get(&target) {
            return Ok(*stub);
        }
        let stub = self.add_stub()?;
        self.point(stub, target);
        Ok(*self.fixed_stubs.entry(target).or_insert(stub))
    }

    /// The address of a symbol in the libraries, or zero.
    pub fn find(&mut self, name: &[u8]) -> anyhow::Result<usize> {
        if let Some(address) = self.found.get(name) {
            return Ok(*address);
        }
        let address = self.sandbox.find_symbol(name)?;
        Ok(*self.found.entry(name.to_vec()).or_insert(address))
    }

    fn resolve(&mut self, symbol: &ElfSymbol64<LittleEndian>, sections: &[usize]) -> anyhow::Result<usize> {
        let name = symbol.name_bytes()?;
        match (self.defined.get(name).filter(|_| symbol.is_global()), symbol.section()) {
            (Some(address), _) => Ok(*address),
            (None, SymbolSection::Section(section)) => Ok(sections[section.0] + symbol.address() as usize),
            (None, _) => match self.find(name)? {
                0 if !symbol.is_weak() => {
                    bail!(cannot_link(format!("undefined symbol `{}`", String::from_utf8_lossy(name))))
                }
                address => Ok(address),
            },
        }
    }

    fn relocate(
        &mut self,
        kind: RelocationType,
        place: usize,
        target: usize,
        addend: i64,
    ) -> Result<(), Failure> {
        let (target, relative) = match kind {
            R_X86_64_64 | R_X86_64_32 | R_X86_64_32S => (target, false),
            R_X86_64_PLT32 if !CODE.contains(&target) => (self.stub_to(target)?, true),
            R_X86_64_PC32 | R_X86_64_PLT32 | R_X86_64_PC64 => (target, true),
            R_X86_64_GOTPCREL | R_X86_64_GOTPCRELX | R_X86_64_REX_GOTPCRELX => {
                (self.stub_to(target)? + JUMP.len(), true)
            }
            _ => return Err(cannot_link(format!("relocations of type {kind:?} are not supported"))),
        };
        let value = target as i64 + addend - if relative { place as i64 } else { 0 };
        let width = if matches!(kind, R_X86_64_64 | R_X86_64_PC64) { 8 } else { 4 };
        if width == 4 && i32::try_from(value).is_err() {
            return Err(cannot_link("a reference to a library is not position-independent".to_owned()));
        }
        self.sandbox.memory(place, width).copy_from_slice(&value.to_le_bytes()[..width]);
        Ok(())
    }

    /// Links an object. Only the one that has the program's `variables` may define symbols or take
    /// writable memory, so that no address of data depends on which bodies have been linked.
    pub fn link(&mut self, object: &[u8], variables: bool) -> anyhow::Result<Linked> {
        let object = ElfFile64::<LittleEndian>::parse(object).context("reading an object file")?;
        let mut linked = Linked::default();
        let mut addresses = vec![0; object.elf_section_table().len()];
        for section in object.sections().filter(is_loaded) {
            let (size, align) = (section.size() as usize, section.align() as usize);
            let address = match section.kind() {
                SectionKind::UninitializedData => self.bss.take(size, align)?,
                _ if variables && has_flag(&section, SHF_WRITE) => self.data.take(size, align)?,
                // An unwind table has to end in a zero.
                _ => self.code.take(size + 4, align)?,
            };
            if section.kind() != SectionKind::UninitializedData {
                self.sandbox.memory(address, size).copy_from_slice(section.data()?);
            }
            linked.unwind_table =
                linked.unwind_table.or((section.name_bytes()? == b".eh_frame").then_some(address));
            addresses[section.index().0] = address;
        }

        for symbol in object.symbols().filter(ObjectSymbol::is_global) {
            let SymbolSection::Section(section) = symbol.section() else { continue };
            let (name, address) =
                (symbol.name_bytes()?.to_vec(), addresses[section.0] + symbol.address() as usize);
            if variables {
                self.defined.entry(name.clone()).or_insert(address);
            }
            linked.functions.insert(name, address);
        }

        let mut lists = Vec::new();
        for section in object.sections().filter(|section| addresses[section.index().0] != 0) {
            let start = addresses[section.index().0];
            for (offset, relocation) in section.relocations() {
                let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                    (relocation.target(), relocation.flags())
                else {
                    continue;
                };
                let target = self.resolve(&object.symbol_by_index(symbol)?, &addresses)?;
                self.relocate(r_type, start + offset as usize, target, relocation.addend())?;
            }
            for (prefix, is_constructor) in [(".init_array", true), (".fini_array", false)] {
                if let Some(suffix) = section.name().unwrap_or_default().strip_prefix(prefix) {
                    let priority = suffix.trim_start_matches('.').parse().unwrap_or(u32::MAX);
                    lists.push((priority, start, section.size() as usize, is_constructor));
                }
            }
        }
        lists.sort_unstable();
        for (_, start, size, is_constructor) in lists {
            let list = if is_constructor { &mut linked.constructors } else { &mut linked.destructors };
            list.extend(
                self.sandbox.memory(start, size).as_chunks().0.iter().map(|word| usize::from_le_bytes(*word)),
            );
        }
        Ok(linked)
    }
}
