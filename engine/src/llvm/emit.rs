//! Target machines and code generation.

use std::cell::RefCell;
use std::ffi::CString;
use std::rc::Rc;
use std::sync::Once;

use llvm_sys::core::LLVMSetTarget;
use llvm_sys::target::*;
use llvm_sys::target_machine::{LLVMCreateTargetDataLayout, LLVMDisposeTargetMachine, LLVMTargetMachineRef};
use phasemill_schema::{TARGET, TARGET_CPU};
use rustc_hash::FxHashMap;

use super::module::take_error;
use super::{Module, ffi};

/// The code generator's optimisation level.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Level {
    O0,
    O1,
    O2,
    O3,
    /// With the quick instruction selector of -O0, which saves a third of the time for 8% slower code.
    HastyO1,
}

impl Level {
    pub fn numbered(number: u8) -> Self {
        [Self::O0, Self::O1, Self::O2].get(usize::from(number)).copied().unwrap_or(Self::O3)
    }
}

pub(super) struct Machine(pub LLVMTargetMachineRef);

type Machines = FxHashMap<(Level, bool, bool), Rc<Machine>>;

thread_local! {
    /// Machines outlive programs, because describing the processor to a new one takes a millisecond.
    static SHARED: RefCell<Option<Machines>> = RefCell::new(Some(Machines::default()));
}

impl Drop for Machine {
    fn drop(&mut self) {
        llvm!(LLVMDisposeTargetMachine(self.0));
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("our own constants hold no NUL")
}

impl Machine {
    pub fn get(level: Level, pic: bool, sections: bool) -> Rc<Self> {
        let new = || Rc::new(Self::new(level, pic, sections));
        SHARED.with_borrow_mut(|shared| match shared {
            Some(shared) => shared.entry((level, pic, sections)).or_insert_with(new).clone(),
            None => new(),
        })
    }

    /// A machine keeps the stack alignment of the first module that it meets, so one that sets its own ends
    /// the sharing.
    pub fn beware_of(module: &Module) {
        if module.has_flag("override-stack-alignment") {
            SHARED.set(None);
        }
    }

    fn new(level: Level, pic: bool, sections: bool) -> Self {
        static START: Once = Once::new();
        START.call_once(|| {
            llvm!({
                LLVMInitializeX86TargetInfo();
                LLVMInitializeX86Target();
                LLVMInitializeX86TargetMC();
                LLVMInitializeX86AsmPrinter();
                LLVMInitializeX86AsmParser();
            })
        });
        let (level, hasty) = if level == Level::HastyO1 { (Level::O1, true) } else { (level, false) };
        let (triple, cpu) = (c_string(TARGET), c_string(TARGET_CPU));
        Self(llvm!(ffi::pm_machine_new(triple.as_ptr(), cpu.as_ptr(), level as i32, pic, sections, hasty)))
    }
}

impl Module {
    /// Gives the module our target and its data layout.
    pub fn set_target(&self) {
        llvm!(LLVMSetTarget(self.raw(), c_string(TARGET).as_ptr()));
        let layout = llvm!(LLVMCreateTargetDataLayout(Machine::get(Level::O0, true, false).0));
        llvm!(LLVMSetModuleDataLayout(self.raw(), layout));
        llvm!(LLVMDisposeTargetData(layout));
    }
}

/// A code generator that is set up once, since that costs more than compiling a small function.
pub struct Emitter {
    raw: ffi::Opaque,
    _machine: Rc<Machine>,
}

impl Emitter {
    /// With `sections`, each function and variable gets a section of its own.
    pub fn new(level: Level, pic: bool, sections: bool) -> Self {
        let machine = Machine::get(level, pic, sections);
        Self { raw: llvm!(ffi::pm_emitter_new(machine.0)), _machine: machine }
    }

    /// Compiles to an ELF object. Code generation changes the IR, so it takes the module.
    pub fn emit(&mut self, module: Module) -> Result<Vec<u8>, String> {
        let object = ffi::bytes(|length| llvm!(ffi::pm_emit(self.raw, module.raw(), length))).to_vec();
        take_error().map(|()| object)
    }
}

impl Drop for Emitter {
    fn drop(&mut self) {
        llvm!(ffi::pm_emitter_free(self.raw));
    }
}
