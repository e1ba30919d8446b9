//! Target machines and code generation.

use std::ffi::CString;
use std::sync::Once;

use llvm_sys::core::LLVMSetTarget;
use llvm_sys::target::*;
use llvm_sys::target_machine::{LLVMCreateTargetDataLayout, LLVMDisposeTargetMachine, LLVMTargetMachineRef};
use phasemill_schema::{TARGET, TARGET_CPU};

use super::module::take_error;
use super::{Module, ffi};

/// The code generator's optimisation level.
#[derive(Clone, Copy)]
pub enum Level {
    O0,
    /// With the quick instruction selector of -O0, which saves a third of the time for 8% slower code.
    HastyO1,
    O2,
}

pub(super) struct Machine(pub LLVMTargetMachineRef);

fn c_string(text: &str) -> CString {
    CString::new(text).expect("our own constants hold no NUL")
}

impl Machine {
    pub fn new(level: Level, pic: bool, sections: bool) -> Self {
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
        let hasty = matches!(level, Level::HastyO1);
        let (triple, cpu) = (c_string(TARGET), c_string(TARGET_CPU));
        Self(llvm!(ffi::pm_machine_new(triple.as_ptr(), cpu.as_ptr(), level as i32, pic, sections, hasty)))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        llvm!(LLVMDisposeTargetMachine(self.0));
    }
}

impl Module {
    /// Gives the module our target and its data layout.
    pub fn set_target(&self) {
        llvm!(LLVMSetTarget(self.raw(), c_string(TARGET).as_ptr()));
        let layout = llvm!(LLVMCreateTargetDataLayout(Machine::new(Level::O0, true, false).0));
        llvm!(LLVMSetModuleDataLayout(self.raw(), layout));
        llvm!(LLVMDisposeTargetData(layout));
    }
}

/// A code generator that is set up once, since that costs more than compiling a small function.
pub struct Emitter {
    raw: ffi::Opaque,
    _machine: Machine,
}

impl Emitter {
    /// With `sections`, each function and variable gets a section of its own.
    pub fn new(level: Level, pic: bool, sections: bool) -> Self {
        let machine = Machine::new(level, pic, sections);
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
