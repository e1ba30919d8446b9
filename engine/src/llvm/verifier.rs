//! Runs LLVM's verifier on one body after another of a module that has an archive.

use rustc_hash::FxHashSet;

use super::{Listing, Metadata, Module, Opcode, Value, ffi};

/// LLVM's fixed number for `!tbaa`.
const ALIAS_KIND: u32 = 1;

#[derive(Default)]
pub struct Verifier {
    /// The alias tags that have passed. On a load or a store, their checks look at nothing but the tag, and they
    /// take a fifth of the time. So the verifier is shown each tag only until then.
    sound_tags: FxHashSet<Metadata>,
    hidden: Vec<Value>,
}

impl Verifier {
    /// Whether the body of `function`, which `listing` shows, is valid.
    pub fn accepts(&mut self, module: &Module, function: Value, listing: &Listing) -> bool {
        let mut new_tags = Vec::new();
        for inst in listing.insts().iter().filter(|inst| matches!(inst.opcode, Opcode::Load | Opcode::Store))
        {
            let mut attachments = listing.attachments(inst);
            if let (Some((ALIAS_KIND, tag)), None) = (attachments.next(), attachments.next()) {
                match self.sound_tags.contains(&tag) {
                    true => self.hidden.push(inst.value),
                    false => new_tags.push(tag),
                }
            }
        }
        self.hidden.iter().for_each(|inst| llvm!(ffi::pm_show_metadata(*inst, false)));

        // The verifier visits every use of the function that it checks, and rejects those in the archive. So the
        // body is checked in a twin that has none.
        let twin = module.declare_like(function, b"");
        function.personality().into_iter().for_each(|routine| twin.set_personality(routine));
        function.move_body_to(twin);
        let is_valid = twin.is_valid_function();
        twin.move_body_to(function);
        twin.erase_global();

        self.hidden.drain(..).for_each(|inst| llvm!(ffi::pm_show_metadata(inst, true)));
        self.sound_tags.extend(new_tags.into_iter().filter(|_| is_valid));
        is_valid
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llvm::{Context, Names};

    const MODULE: &str = r#"
        define i32 @sound(ptr %place) {
          %value = load i32, ptr %place, !tbaa !0
          ret i32 %value
        }
        define i32 @bad_tag(ptr %place) {
          %value = load i32, ptr %place, !tbaa !3
          ret i32 %value
        }
        define i32 @bad_range(ptr %place) {
          %value = load i32, ptr %place, !tbaa !0, !range !2
          ret i32 %value
        }
        define i32 @used_early(ptr %place) {
          store i32 %value, ptr %place, !tbaa !0
          %value = load i32, ptr %place, !tbaa !0
          ret i32 %value
        }
        !0 = !{!1, !1, i64 0}
        !1 = !{!"int", !2, i64 0}
        !2 = !{!"root"}
        !3 = !{!1, !1, !"no offset"}"#;

    #[test]
    fn a_tag_that_has_passed_hides_no_fault_and_stays() {
        let module = Context::new(Names::Keep).parse("tags", MODULE.as_bytes()).unwrap();
        let mut verifier = Verifier::default();
        for _ in 0..2 {
            for function in module.definitions() {
                let (text, listing) = (function.printed(), Listing::of(function));
                assert_eq!(
                    verifier.accepts(&module, function, &listing),
                    function.name() == b"sound",
                    "{text}"
                );
                assert_eq!(function.printed(), text);
            }
        }
    }
}
