//! Target machines and code generation.

use std::cell::RefCell;
use std::ffi::{CStr, CString};
use std::rc::Rc;

use llvm_sys::core::{LLVMSetDataLayout, LLVMSetTarget};
use llvm_sys::target::*;
use llvm_sys::target_machine::{LLVMCreateTargetDataLayout, LLVMDisposeTargetMachine, LLVMTargetMachineRef};
use phasemill_schema::architecture::Architecture;
use rustc_hash::FxHashMap;

use super::module::take_error;
use super::{Module, ffi};

const SPIR_LAYOUT: &CStr =
    c"e-i64:64-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512-v1024:1024-G1";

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
    /// Only those for x86-64 are shared. The others keep the features and the ABI of the modules that they meet.
    pub fn get(architecture: Architecture, level: Level, pic: bool, sections: bool) -> Rc<Self> {
        let new = || Rc::new(Self::new(architecture, level, pic, sections));
        SHARED.with_borrow_mut(|shared| match shared.as_mut().filter(|_| architecture == Architecture::X86) {
            Some(shared) => shared.entry((level, pic, sections)).or_insert_with(new).clone(),
            None => new(),
        })
    }

    /// A machine keeps the stack alignment of the first module that it meets, so one that sets its own ends
    /// the sharing.
    pub fn beware_of(module: &Module) {
        // Writing bitcode parses the module's assembly.
        if !module.assembly().is_empty() {
            start(module.architecture());
        }
        if module.has_flag("override-stack-alignment") {
            SHARED.set(None);
        }
    }

    fn new(architecture: Architecture, level: Level, pic: bool, sections: bool) -> Self {
        // Passes take the lack of a machine for one with no particular costs, as in `opt`.
        if architecture == Architecture::Spir64 {
            return Self(std::ptr::null_mut());
        }
        start(architecture);
        let (level, hasty) = if level == Level::HastyO1 { (Level::O1, true) } else { (level, false) };
        // With the feature alone, WebAssembly returns several values through a pointer.
        let abi = if architecture == Architecture::Wasm32 { "experimental-mv" } else { "" };
        let (cpu, features) = architecture.baseline();
        let texts = [architecture.triple(), cpu, features, abi].map(c_string);
        let [triple, cpu, features, abi] = texts.each_ref().map(|text| text.as_ptr());
        Self(llvm!(ffi::pm_machine_new(triple, cpu, features, abi, level as i32, pic, sections, hasty)))
    }
}

/// Registers a back end. LLVM lets that be repeated.
fn start(architecture: Architecture) {
    #[rustfmt::skip]
    let steps: [unsafe extern "C" fn(); 5] = match architecture {
        Architecture::X86 => [
            LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC,
            LLVMInitializeX86AsmPrinter, LLVMInitializeX86AsmParser,
        ],
        Architecture::Aarch64 => [
            LLVMInitializeAArch64TargetInfo, LLVMInitializeAArch64Target, LLVMInitializeAArch64TargetMC,
            LLVMInitializeAArch64AsmPrinter, LLVMInitializeAArch64AsmParser,
        ],
        Architecture::Riscv64 => [
            LLVMInitializeRISCVTargetInfo, LLVMInitializeRISCVTarget, LLVMInitializeRISCVTargetMC,
            LLVMInitializeRISCVAsmPrinter, LLVMInitializeRISCVAsmParser,
        ],
        Architecture::Spir64 => return,
        Architecture::Wasm32 => [
            LLVMInitializeWebAssemblyTargetInfo, LLVMInitializeWebAssemblyTarget, LLVMInitializeWebAssemblyTargetMC,
            LLVMInitializeWebAssemblyAsmPrinter, LLVMInitializeWebAssemblyAsmParser,
        ],
    };
    steps.into_iter().for_each(|step| llvm!(step()));
}

impl Module {
    /// Every module has one, once [`Self::set_target`] has been called on it or on the one that it came from.
    pub fn architecture(&self) -> Architecture {
        str::from_utf8(self.triple()).ok().and_then(Architecture::of).unwrap_or_default()
    }

    /// Gives the module our triple for `architecture`, and its data layout.
    pub fn set_target(&self, architecture: Architecture) {
        llvm!(LLVMSetTarget(self.raw(), c_string(architecture.triple()).as_ptr()));
        if architecture == Architecture::Spir64 {
            return llvm!(LLVMSetDataLayout(self.raw(), SPIR_LAYOUT.as_ptr()));
        }
        let layout = llvm!(LLVMCreateTargetDataLayout(Machine::get(architecture, Level::O0, true, false).0));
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
    pub fn new(architecture: Architecture, level: Level, pic: bool, sections: bool) -> Self {
        let machine = Machine::get(architecture, level, pic, sections);
        Self { raw: llvm!(ffi::pm_emitter_new(machine.0)), _machine: machine }
    }

    /// For code that is to run in the sandbox.
    pub fn native(level: Level) -> Self {
        Self::new(Architecture::X86, level, true, false)
    }

    /// Compiles to an object. Code generation changes the IR, so it takes the module.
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
