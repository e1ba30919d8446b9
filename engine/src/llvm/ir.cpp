// Binds what LLVM's C API cannot read or change in IR. ffi.rs declares these; decisions are made in Rust.

#include <llvm/IR/Constants.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Operator.h>
#include <llvm/IR/ReplaceConstant.h>

using namespace llvm;

// `Class` and `Opcode` in Rust copy these numberings.
static_assert(Value::ConstantTokenNoneVal == 9 && Value::FunctionVal == 13 && Value::ArgumentVal == 22 &&
              Value::InlineAsmVal == 25 && Value::InstructionVal == 29);
static_assert(Instruction::FNeg == 12 && Instruction::Alloca == 31 && Instruction::PtrToAddr == 48 &&
              Instruction::PHI == 56 && Instruction::Freeze == 68);

namespace {

// These mirror the structs of the same names in Rust. They have no padding, since they are compared as bytes.
struct Inst {
  Value *value;
  Type *type;
  Type *inner_type;
  void *attributes;
  uint32_t first, operands, extras, attachments;
  uint16_t bits;
  uint8_t opcode, flags;
  uint32_t scope;
};

struct Entry {
  const void *item;
  uint64_t link;
  uint32_t value_class, width;
};

struct Lists {
  SmallVector<Value *, 0> locals;
  SmallVector<Inst, 0> insts;
  SmallVector<Entry, 0> entries;
};

template <typename Item> Item &add(SmallVector<Item, 0> &items) {
  items.resize_for_overwrite(items.size() + 1);
  return items.back();
}

struct Span {
  const void *start;
  size_t length;
};

struct View {
  Span locals, insts, entries;
};

struct Peek : Value {
  using Value::getSubclassDataFromValue;
  using Value::setValueSubclassData;
  static void set_flags(Value *value, uint8_t flags) { static_cast<Peek *>(value)->SubclassOptionalData = flags; }
  static bool swap_has_metadata(Value *value, bool has) {
    bool had = static_cast<Peek *>(value)->HasMetadata;
    static_cast<Peek *>(value)->HasMetadata = has;
    return had;
  }
};

constexpr uint32_t NUMBER = 255;

// The inverse of `getRawPointer`.
AttributeList attribute_list(void *raw) {
  AttributeList list;
  static_assert(sizeof list == sizeof raw);
  memcpy(static_cast<void *>(&list), &raw, sizeof raw);
  return list;
}

} // namespace

extern "C" {

Lists *pm_lists_new() { return new Lists; }
void pm_lists_free(Lists *lists) { delete lists; }

// Copies out every field of a function's instructions in one call: a call for each field would cost more
// than most passes do.
void pm_list(Lists *lists, Function *function, View *view) {
  auto &[locals, insts, entries] = *lists;
  locals.clear(), insts.clear(), entries.clear();
  // Items are filled in where they lie. Copying one whose fields have just been written stalls the processor.
  auto value = [&](Value *value, const void *link = nullptr) {
    Entry &entry = add(lists->entries) = {value, uint64_t(link), value->getValueID(), 0};
    if (auto *integer = dyn_cast<ConstantInt>(value); integer && integer->getType()->isIntegerTy())
      entry.link = *integer->getValue().getRawData(), entry.width = integer->getBitWidth();
  };
  auto number = [&](uint64_t number) { add(lists->entries) = {nullptr, number, NUMBER, 0}; };
  SmallVector<std::pair<unsigned, MDNode *>, 8> attachments;

  for (Argument &argument : function->args())
    locals.push_back(&argument);
  for (BasicBlock &block : *function) {
    locals.push_back(&block);
    for (Instruction &source : block) {
      Inst &inst = add(insts) = {&source, source.getType(), nullptr, nullptr, uint32_t(entries.size()),
                                 source.getNumOperands(), 0, 0, (source.*&Peek::getSubclassDataFromValue)(),
                                 uint8_t(source.getOpcode()), uint8_t(source.getRawSubclassOptionalData()), 0};
      for (Use &use : source.operands())
        value(use.get(), use.getNext());

      if (auto *load = dyn_cast<LoadInst>(&source)) {
        inst.scope = load->getSyncScopeID();
      } else if (auto *store = dyn_cast<StoreInst>(&source)) {
        inst.scope = store->getSyncScopeID();
      } else if (auto *gep = dyn_cast<GetElementPtrInst>(&source)) {
        inst.inner_type = gep->getSourceElementType();
      } else if (auto *alloca = dyn_cast<AllocaInst>(&source)) {
        inst.inner_type = alloca->getAllocatedType();
      } else if (auto *call = dyn_cast<CallBase>(&source)) {
        inst.inner_type = call->getFunctionType();
        inst.attributes = call->getAttributes().getRawPointer();
        for (auto &bundle : call->bundle_op_infos()) {
          number(bundle.Begin), number(bundle.End);
          for (char letter : bundle.Tag->getKey())
            number(letter);
        }
      } else if (auto *phi = dyn_cast<PHINode>(&source)) {
        for (BasicBlock *incoming : phi->blocks())
          value(incoming);
      } else if (auto *choice = dyn_cast<SwitchInst>(&source)) {
        for (auto &arm : choice->cases())
          value(arm.getCaseValue());
      } else if (auto *shuffle = dyn_cast<ShuffleVectorInst>(&source)) {
        for_each(shuffle->getShuffleMask(), number);
      } else if (auto *extract = dyn_cast<ExtractValueInst>(&source)) {
        for_each(extract->indices(), number);
      } else if (auto *insert = dyn_cast<InsertValueInst>(&source)) {
        for_each(insert->indices(), number);
      } else if (isa<FenceInst, AtomicCmpXchgInst, AtomicRMWInst>(source)) {
        inst.scope = *getAtomicSyncScopeID(&source);
      }
      inst.extras = entries.size() - inst.first - inst.operands;

      if (source.hasMetadataOtherThanDebugLoc()) {
        attachments.clear();
        source.getAllMetadataOtherThanDebugLoc(attachments);
        for (auto [kind, node] : attachments)
          add(entries) = {node, kind, NUMBER, 0};
        inst.attachments = attachments.size();
      }
    }
  }
  *view = {{locals.data(), locals.size()}, {insts.data(), insts.size()}, {entries.data(), entries.size()}};
}

// The head bit spares the search for debug records.
void pm_append(Instruction *inst, BasicBlock *block) {
  auto end = block->end();
  end.setHeadBit(true);
  inst->insertInto(block, end);
}

// Operands lie just before their instruction.
void pm_prefetch(char *inst) {
  for (int offset : {-64, 0, 64})
    __builtin_prefetch(inst + offset, 1);
}

void pm_detach(Instruction *inst) {
  inst->dropAllReferences();
  inst->removeFromParent();
}

Instruction *pm_append_clone(Instruction *source, BasicBlock *block) {
  Instruction *clone = source->clone();
  pm_append(clone, block);
  return clone;
}

// A clone that was given metadata and then lost it would cost two updates of the context's table.
Instruction *pm_append_bare_clone(Instruction *source, BasicBlock *block) {
  bool had = Peek::swap_has_metadata(source, false);
  Instruction *clone = pm_append_clone(source, block);
  Peek::swap_has_metadata(source, had);
  return clone;
}

void pm_show_metadata(Instruction *inst, bool shown) { Peek::swap_has_metadata(inst, shown); }

void pm_set_operand(User *user, unsigned index, Value *value) { user->getOperandUse(index).set(value); }
void pm_set_incoming_block(PHINode *phi, unsigned index, BasicBlock *block) { phi->setIncomingBlock(index, block); }

void pm_move_body(Function *from, Function *to) {
  to->stealArgumentListFrom(*from);
  to->splice(to->end(), from);
  from->renumberBlocks();
}

void pm_erase_blocks(Function *function) {
  for (BasicBlock &block : *function)
    block.dropAllReferences();
  function->erase(function->begin(), function->end());
  function->renumberBlocks();
}

// Sets what `pm_list` reports as flags, bits and attributes, and drops all metadata.
void pm_set_marks(Instruction *inst, uint8_t flags, uint16_t bits, void *attributes) {
  Peek::set_flags(inst, flags);
  (inst->*&Peek::setValueSubclassData)(bits);
  if (auto *call = dyn_cast<CallBase>(inst))
    call->setAttributes(attribute_list(attributes));
  inst->eraseMetadataIf([](unsigned, MDNode *) { return true; });
}

void pm_attach(Instruction *inst, unsigned kind, MDNode *node) { inst->setMetadata(kind, node); }

Instruction *pm_append_jump(BasicBlock *block) { return BranchInst::Create(block, block); }

Instruction *pm_append_phi(BasicBlock *block, Type *type, size_t count) {
  PHINode *phi = PHINode::Create(type, count, "", block);
  while (phi->getNumIncomingValues() < count)
    phi->addIncoming(PoisonValue::get(type), block);
  return phi;
}

unsigned pm_block_number(BasicBlock *block) { return block->getNumber(); }

void pm_append_trap(BasicBlock *block, Type *pad) {
  IRBuilder<> builder(block);
  if (pad)
    builder.CreateLandingPad(pad, 0)->setCleanup(true);
  builder.CreateIntrinsic(Intrinsic::trap, {});
  builder.CreateUnreachable();
}

void pm_delete_body(Function *function) { function->deleteBody(); }

void pm_move_function(Function *function, Module *to) {
  function->removeFromParent();
  to->getFunctionList().push_back(function);
}

void pm_erase_global(GlobalValue *global) { global->eraseFromParent(); }

Module *pm_empty_module_like(Module *model) {
  auto *module = new Module("", model->getContext());
  module->setTargetTriple(model->getTargetTriple());
  module->setDataLayout(model->getDataLayout());
  if (NamedMDNode *flags = model->getModuleFlagsMetadata())
    for (MDNode *flag : flags->operands())
      module->getOrInsertModuleFlagsMetadata()->addOperand(flag);
  return module;
}

void pm_erase_named_metadata(Module *module, const char *name) {
  if (NamedMDNode *node = module->getNamedMetadata(name))
    node->eraseFromParent();
}

uint8_t pm_class(Value *value) { return value->getValueID(); }
uint8_t pm_flags(Value *value) { return value->getRawSubclassOptionalData(); }
bool pm_is_dso_local(GlobalValue *global) { return global->isDSOLocal(); }
void pm_set_dso_local(GlobalValue *global, bool local) { global->setDSOLocal(local); }
bool pm_is_address_taken(BasicBlock *block) { return block->hasAddressTaken(); }

void pm_comdat_name(Comdat *comdat, Span *name) { *name = {comdat->getName().data(), comdat->getName().size()}; }

bool pm_in_range(Value *gep, int64_t *bounds) {
  auto range = cast<GEPOperator>(gep)->getInRange();
  if (range)
    bounds[0] = range->getLower().getSExtValue(), bounds[1] = range->getUpper().getSExtValue();
  return range.has_value();
}

Constant *pm_with_operands(Constant *constant, Constant **start, size_t length) {
  ArrayRef<Constant *> operands(start, length);
  if (auto *array = dyn_cast<ConstantArray>(constant))
    return ConstantArray::get(array->getType(), operands);
  if (auto *record = dyn_cast<ConstantStruct>(constant))
    return ConstantStruct::get(record->getType(), operands);
  if (isa<ConstantVector>(constant))
    return ConstantVector::get(operands);
  if (isa<DSOLocalEquivalent>(constant))
    return DSOLocalEquivalent::get(cast<GlobalValue>(operands[0]));
  if (isa<NoCFIValue>(constant))
    return NoCFIValue::get(cast<GlobalValue>(operands[0]));
  return cast<ConstantExpr>(constant)->getWithOperands(operands);
}

void pm_expand_constant_users(Constant *constant) { convertUsersOfConstantsToInstructions({constant}); }

void *pm_attributes(GlobalObject *global) {
  if (auto *variable = dyn_cast<GlobalVariable>(global))
    return variable->getAttributesAsList(AttributeList::FunctionIndex).getRawPointer();
  return cast<Function>(global)->getAttributes().getRawPointer();
}

void pm_set_attributes(Function *function, void *list) { function->setAttributes(attribute_list(list)); }

void pm_each_attribute(void *raw, void *context, void (*visit)(void *, unsigned, const char *, size_t, Type *)) {
  AttributeList list = attribute_list(raw);
  for (unsigned index : list.indexes())
    for (Attribute attribute : list.getAttributes(index)) {
      bool typed = attribute.isTypeAttribute();
      std::string text =
          typed ? Attribute::getNameFromAttrKind(attribute.getKindAsEnum()).str() : attribute.getAsString();
      visit(context, index, text.data(), text.size(), typed ? attribute.getValueAsType() : nullptr);
    }
}

bool pm_bits(Constant *number, unsigned limb, uint64_t words[2]) {
  if (!isa<ConstantInt, ConstantFP>(number))
    return false;
  auto *real = dyn_cast<ConstantFP>(number);
  APInt bits = real ? real->getValue().bitcastToAPInt() : cast<ConstantInt>(number)->getValue();
  memcpy(words, bits.lshr(128 * limb).zextOrTrunc(128).getRawData(), 16);
  return true;
}

// Bit 0: it touches no memory, and returns. Bit 1: it is convergent.
uint8_t pm_call_traits(CallBase *call) {
  return (call->doesNotAccessMemory() && !call->mayHaveSideEffects()) | call->isConvergent() << 1;
}

unsigned pm_atomic_operation(AtomicRMWInst *update) { return update->getOperation(); }

const char *pm_intrinsic_name(unsigned id, size_t *length) {
  StringRef name = Intrinsic::getBaseName(id);
  *length = name.size();
  return name.data();
}

struct MetadataView {
  Span text, operands;
  Value *value;
  bool is_node, is_distinct;
};

void pm_metadata(Metadata *metadata, MetadataView *view) {
  static_assert(sizeof(MDOperand) == sizeof(Metadata *));
  *view = {};
  if (auto *text = dyn_cast<MDString>(metadata))
    view->text = {text->getString().data(), text->getLength()};
  else if (auto *value = dyn_cast<ValueAsMetadata>(metadata))
    view->value = value->getValue();
  else if (auto *node = dyn_cast<MDNode>(metadata))
    *view = {{}, {node->op_begin(), node->getNumOperands()}, nullptr, true, node->isDistinct()};
}

void pm_metadata_kind_name(LLVMContext *context, unsigned kind, Span *name) {
  SmallVector<StringRef, 64> names;
  context->getMDKindNames(names);
  *name = {names[kind].data(), names[kind].size()};
}
}
