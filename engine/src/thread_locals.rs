//! Has code ask the runner for the address of each thread-local variable; see runner/locals.rs.
//!
//! The variable itself becomes an ordinary one, and is the first thread's copy. So the linker needs no
//! thread-local relocations. Counters are placed before this, and do not see it.

use crate::llvm::{Class, Module, Opcode, Value};

fn lower_variable(module: &Module, variable: Value) {
    let (builder, word) = (module.builder(), module.integer_type(64));
    // A library has its own copies, which are found by name.
    let arguments = if variable.is_near() {
        let (size, alignment) = (module.size_of(variable.value_type()), module.effective_alignment(variable));
        [variable, word.constant(size), word.constant(alignment.into()), variable.ty().zero()]
    } else {
        [variable, word.zero(), word.zero(), module.add_string(variable.name())]
    };
    let locate = module.declare(c"phasemill_thread_local", variable.ty(), &arguments);
    variable.expand_constant_users();
    for user in variable.users().collect::<indexmap::IndexSet<_>>() {
        let Class::Instruction(opcode) = user.class() else { continue };
        if user.operands().last().is_some_and(|callee| callee.name().starts_with(b"llvm.threadlocal.")) {
            user.replace_uses_with(builder.before(user).call(locate, &arguments));
            user.erase_instruction();
            continue;
        }
        // The entry block dominates every edge into a phi.
        let entry = || user.parent_function().blocks().next().expect("it has a body").terminator();
        let own = builder.before(if opcode == Opcode::Phi { entry() } else { user }).call(locate, &arguments);
        for (index, _) in user.operands().enumerate().filter(|(_, operand)| *operand == variable) {
            user.set_operand(index, own);
        }
    }
}

/// The program's own variables have to be marked as near.
pub fn lower(module: &Module) {
    let is_local =
        |global: &Value| matches!(global.class(), Class::Variable | Class::Alias) && global.is_thread_local();
    for global in module.globals().filter(is_local).collect::<Vec<_>>() {
        if global.class() == Class::Variable {
            lower_variable(module, global);
        }
        global.set_thread_local(false);
    }
}
