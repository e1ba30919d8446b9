//! Copies as little of a body as running it takes: no metadata, no unused value, and a trap for each way into a
//! block that is not expected to run.

use super::{Entry, Listing, Opcode, Value, ffi};

impl Listing {
    /// Copies the listed body into the empty function `into`. `unvisited` has a flag for each block; if it is
    /// empty, every instruction is kept. `replace` may give another value for an operand that is not local.
    ///
    /// Returns the copy's local values by number. A visited block needs none from the others, since all that
    /// dominates it is visited too.
    pub fn abridge_into(
        &self,
        into: Value,
        unvisited: &[bool],
        mut replace: impl FnMut(&Entry) -> Option<Value>,
    ) -> Vec<Option<Value>> {
        let is_visited = |block: &usize| unvisited.get(*block) != Some(&true);
        let visited = || (0..self.blocks().len()).filter(is_visited);
        let (first_block, first_inst) = (self.first_block(), self.first_inst());
        let mut locals: Vec<_> = into.arguments().collect();
        locals.resize(first_inst + self.insts().len(), into);
        visited().for_each(|block| locals[first_block + block] = into.append_block());
        for block in visited().flat_map(|block| self.successors(block)) {
            if locals[first_block + block] == into {
                let first =
                    self.insts()[self.blocks()[block].clone()].iter().find(|inst| inst.opcode != Opcode::Phi);
                let pad = first.filter(|inst| inst.opcode == Opcode::LandingPad).map(|pad| pad.ty);
                locals[first_block + block] = into.append_block();
                llvm!(ffi::pm_append_trap(locals[first_block + block], pad));
            }
        }

        // A phi loses the values that come from the blocks left out.
        let operands = |index: usize| {
            let inst = &self.insts()[index];
            let from = move |operand| self.block(inst.extras().start + operand).filter(is_visited);
            inst.operands().enumerate().filter_map(move |(operand, entry)| match inst.opcode {
                Opcode::Phi => Some((entry, Some(from(operand)?))),
                _ => Some((entry, None)),
            })
        };
        let insts =
            || visited().flat_map(|block| self.blocks()[block].clone().map(move |index| (block, index)));
        let roots = insts()
            .map(|(_, index)| index)
            .filter(|index| unvisited.is_empty() || self.insts()[*index].has_effects());
        let needed = self.feeding(roots, |index| operands(index).map(|(entry, _)| entry));
        for (block, index) in insts().filter(|(_, index)| needed[*index]) {
            let (inst, block) = (&self.insts()[index], locals[first_block + block]);
            locals[first_inst + index] = match inst.opcode {
                Opcode::Phi => block.append_phi(inst.ty, operands(index).count()),
                _ => llvm!(ffi::pm_append_bare_clone(inst.value, block)),
            };
        }
        for (_, index) in insts().filter(|(_, index)| needed[*index]) {
            let copy = locals[first_inst + index];
            for (operand, (entry, from)) in operands(index).enumerate() {
                let other = &self.entries()[entry];
                let value = self.target(entry).map(|local| locals[local]).or_else(|| replace(other));
                value
                    .or(from.map(|_| other.value()))
                    .into_iter()
                    .for_each(|value| copy.set_operand(operand, value));
                from.into_iter()
                    .for_each(|from| copy.set_incoming_block(operand, locals[first_block + from]));
            }
        }
        locals.into_iter().map(|local| Some(local).filter(|local| *local != into)).collect()
    }
}
