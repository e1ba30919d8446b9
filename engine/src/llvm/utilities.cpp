// Binds LLVM's helpers for changing control flow. edit.rs declares these; decisions are made in Rust.

#include <llvm/IR/Dominators.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/ProfDataUtils.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

using namespace llvm;

extern "C" {

AllocaInst *pm_demote_value(Instruction *inst) { return DemoteRegToStack(*inst); }
AllocaInst *pm_demote_phi(PHINode *phi) { return DemotePHIToStack(phi); }

void pm_promote(Function *function, AllocaInst **slots, size_t count) {
  DominatorTree dominators(*function);
  PromoteMemToReg({slots, count}, dominators);
}

void pm_copy_blocks(BasicBlock **blocks, size_t count, BasicBlock **copies, const char *suffix) {
  ValueToValueMapTy map;
  for (size_t index = 0; index < count; index++)
    map[blocks[index]] = copies[index] = CloneBasicBlock(blocks[index], map, suffix, blocks[index]->getParent());
  remapInstructionsInBlocks({copies, count}, map);
}

BasicBlock *pm_split_before(Instruction *inst) { return inst->getParent()->splitBasicBlock(inst); }
void pm_move_before(Instruction *inst, Instruction *anchor) { inst->moveBefore(anchor->getIterator()); }
void pm_fold_terminator(BasicBlock *block) { ConstantFoldTerminator(block, true); }
void pm_erase_unreachable(Function *function) { EliminateUnreachableBlocks(*function); }
void pm_erase_if_dead(Value *value) { RecursivelyDeleteTriviallyDeadInstructions(value); }
void pm_set_weights(Instruction *inst, uint32_t *weights, size_t count) { setBranchWeights(*inst, {weights, count}, false); }
bool pm_is_static_alloca(AllocaInst *alloca) { return alloca->isStaticAlloca() && !alloca->isSwiftError(); }
bool pm_only_borrows(CallBase *call, unsigned index) { return index < call->arg_size() && call->doesNotCapture(index); }
bool pm_call_has(CallBase *call, unsigned kind) { return call->hasFnAttr(Attribute::AttrKind(kind)); }

void pm_inline(CallBase *call, void *context, void (*visit)(void *, CallBase *)) {
  InlineFunctionInfo result;
  InlineFunction(*call, result, true);
  for (CallBase *site : result.InlinedCallSites)
    visit(context, site);
}
}
