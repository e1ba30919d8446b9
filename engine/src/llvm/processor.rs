//! What LLVM knows of x86 processors and their features, this machine's among them.

use std::ffi::{CString, c_char};

use llvm_sys::LLVMAttributeFunctionIndex as FUNCTION;
use llvm_sys::core::{LLVMAddAttributeAtIndex, LLVMCreateStringAttribute, LLVMGetStringAttributeAtIndex};
use llvm_sys::core::{LLVMGetStringAttributeValue, LLVMRemoveStringAttributeAtIndex};
use llvm_sys::target_machine::{LLVMGetHostCPUFeatures, LLVMGetHostCPUName, LLVMTargetMachineRef};
use phasemill_schema::architecture::Architecture;

use super::emit::{Level, Machine};
use super::{Value, ffi};

type Lister = unsafe extern "C" fn(LLVMTargetMachineRef, usize) -> *const c_char;

unsafe extern "C" {
    fn pm_processor_name(machine: LLVMTargetMachineRef, index: usize) -> *const c_char;
    fn pm_feature_name(machine: LLVMTargetMachineRef, index: usize) -> *const c_char;
    fn pm_processor_has(
        machine: LLVMTargetMachineRef,
        cpu: *const c_char,
        features: *const c_char,
        wanted: *const c_char,
    ) -> bool;
}

fn list(lister: Lister) -> Vec<String> {
    let machine = Machine::get(Architecture::X86, Level::O2, true, false);
    let names = (0..).map(|index| llvm!(lister(machine.0, index))).take_while(|name| !name.is_null());
    names.map(|name| String::from_utf8_lossy(ffi::text(name)).into_owned()).collect()
}

pub fn processors() -> Vec<String> {
    list(pm_processor_name)
}

pub fn features() -> Vec<String> {
    list(pm_feature_name)
}

/// Whether `cpu`, with `features` such as `+avx,-fma`, has the feature `wanted`.
pub fn has(cpu: &str, features: &str, wanted: &str) -> bool {
    let machine = Machine::get(Architecture::X86, Level::O2, true, false);
    let [cpu, features, wanted] =
        [cpu, features, &format!("+{wanted}")].map(|text| CString::new(text).unwrap_or_default());
    llvm!(pm_processor_has(machine.0, cpu.as_ptr(), features.as_ptr(), wanted.as_ptr()))
}

pub fn host_name() -> String {
    ffi::message(llvm!(LLVMGetHostCPUName()))
}

/// The features that this machine does not have.
pub fn host_lacks() -> Vec<String> {
    let all = ffi::message(llvm!(LLVMGetHostCPUFeatures()));
    all.split(',').filter_map(|feature| feature.strip_prefix('-')).map(str::to_owned).collect()
}

impl Value {
    /// Of a function. It is empty if the function has no such attribute.
    pub fn text_attribute<'a>(self, key: &str) -> &'a [u8] {
        let attribute =
            llvm!(LLVMGetStringAttributeAtIndex(self.raw(), FUNCTION, key.as_ptr().cast(), key.len() as u32));
        let mut length = 0;
        let start =
            (!attribute.is_null()).then(|| llvm!(LLVMGetStringAttributeValue(attribute, &mut length)));
        start.map_or(&[], |start| llvm!(std::slice::from_raw_parts(start.cast(), length as usize)))
    }

    /// Of a function. An empty `text` removes the attribute.
    pub fn set_text_attribute(self, key: &str, text: &[u8]) {
        let (key, length) = (key.as_ptr().cast(), key.len() as u32);
        llvm!(LLVMRemoveStringAttributeAtIndex(self.raw(), FUNCTION, key, length));
        if !text.is_empty() {
            let context = self.ty().context();
            let attribute = llvm!(LLVMCreateStringAttribute(
                context,
                key,
                length,
                text.as_ptr().cast(),
                text.len() as u32
            ));
            llvm!(LLVMAddAttributeAtIndex(self.raw(), FUNCTION, attribute));
        }
    }
}
