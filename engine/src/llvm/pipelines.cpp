// Keeps LLVM's pass managers and code generators alive between uses, which its C API cannot.

#include <llvm-c/Core.h>
#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/Analysis/InlineCost.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Local.h>

using namespace llvm;

namespace {

struct Passes {
  PassBuilder builder;
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  std::vector<FunctionPassManager> pipelines;
};

struct Emitter {
  SmallVector<char, 0> bytes;
  raw_svector_ostream stream{bytes};
  legacy::PassManager passes;
};

char *message(Error error) { return error ? LLVMCreateMessage(toString(std::move(error)).c_str()) : nullptr; }

} // namespace

extern "C" {

TargetMachine *pm_machine_new(const char *name, const char *cpu, const char *features, const char *abi, int level,
                              bool pic, bool sections, bool hasty) {
  std::string error;
  Triple triple(name);
  TargetOptions options;
  options.MCOptions.ABIName = abi;
  options.UseInitArray = true;
  options.EnableFastISel = hasty;
  options.FunctionSections = options.DataSections = sections;
  return TargetRegistry::lookupTarget(triple, error)
      ->createTargetMachine(triple, cpu, features, options, pic ? Reloc::PIC_ : Reloc::Static, std::nullopt,
                            CodeGenOptLevel(level));
}

const char *pm_processor_name(TargetMachine *machine, size_t index) {
  auto all = machine->getMCSubtargetInfo()->getAllProcessorDescriptions();
  return index < all.size() ? all[index].Key : nullptr;
}

const char *pm_feature_name(TargetMachine *machine, size_t index) {
  auto all = machine->getMCSubtargetInfo()->getAllProcessorFeatures();
  return index < all.size() ? all[index].Key : nullptr;
}

bool pm_processor_has(TargetMachine *machine, const char *cpu, const char *features, const char *wanted) {
  std::unique_ptr<MCSubtargetInfo> processor(
      machine->getTarget().createMCSubtargetInfo(machine->getTargetTriple(), cpu, features));
  return processor->checkFeatures(wanted);
}

Passes *pm_passes_new(TargetMachine *machine) {
  auto *passes = new Passes{PassBuilder(machine), {}, {}, {}, {}, {}};
  passes->builder.registerLoopAnalyses(passes->loops);
  passes->builder.registerFunctionAnalyses(passes->functions);
  passes->builder.registerCGSCCAnalyses(passes->components);
  passes->builder.registerModuleAnalyses(passes->modules);
  passes->builder.crossRegisterProxies(passes->loops, passes->functions, passes->components, passes->modules);
  return passes;
}

void pm_passes_free(Passes *passes) { delete passes; }

char *pm_passes_check(Passes *passes, const char *text) {
  ModulePassManager pipeline;
  return message(passes->builder.parsePassPipeline(pipeline, text));
}

char *pm_passes_add(Passes *passes, const char *text, size_t *index) {
  *index = passes->pipelines.size();
  return message(passes->builder.parsePassPipeline(passes->pipelines.emplace_back(), text));
}

void pm_passes_run(Passes *passes, size_t index, Function *function) {
  passes->pipelines[index].run(*function, passes->functions);
}

void pm_passes_forget(Passes *passes, Function *function) { passes->functions.clear(*function, ""); }

TargetLibraryInfo *pm_library(Passes *passes, Function *function) {
  return &passes->functions.getResult<TargetLibraryAnalysis>(*function);
}

bool pm_library_knows(TargetLibraryInfo *library, const char *name, size_t length) {
  LibFunc function;
  return library->getLibFunc(StringRef(name, length), function);
}

Constant *pm_fold(TargetLibraryInfo *library, Instruction *inst) {
  return ConstantFoldInstruction(inst, inst->getDataLayout(), library);
}

bool pm_is_dead(TargetLibraryInfo *library, Instruction *inst) { return isInstructionTriviallyDead(inst, library); }

bool pm_may_inline(Passes *passes, CallBase *call, Function *callee) {
  auto library = [&](Function &function) -> const TargetLibraryInfo & { return *pm_library(passes, &function); };
  auto &target = passes->functions.getResult<TargetIRAnalysis>(*callee);
  auto decision = getAttributeBasedInliningDecision(*call, callee, target, library);
  passes->functions.clear();
  return decision.value_or(isInlineViable(*callee)).isSuccess();
}

Emitter *pm_emitter_new(TargetMachine *machine) {
  auto *emitter = new Emitter;
  emitter->passes.add(new TargetLibraryInfoWrapperPass(machine->getTargetTriple()));
  machine->addPassesToEmitFile(emitter->passes, emitter->stream, nullptr, CodeGenFileType::ObjectFile);
  return emitter;
}

void pm_emitter_free(Emitter *emitter) { delete emitter; }

const char *pm_emit(Emitter *emitter, Module *module, size_t *length) {
  emitter->bytes.clear();
  emitter->passes.run(*module);
  *length = emitter->bytes.size();
  return emitter->bytes.data();
}
}
