//! Which passes the fast path may run on one function, and which need not run because they cannot change it.
//!
//! Each rule is a condition without which LLVM 22's pass, for x86-64, returns before it touches anything.
//! Such a pass still costs the analyses that it asks for first. A pass that is not named here always runs.

use phasemill_schema::action::{Action, CONSTPROP};
use phasemill_schema::pipeline::{Form, Pass};

use crate::llvm::{Class, Entry, Inst, Listing, Opcode, Type};

/// The passes that see no more from a function than the fast path keeps track of, and the brackets around them.
///
/// Some function passes are left out on purpose. The unrollers ask whether a callee has other callers,
/// `jump-table-to-switch` and `coro-elide` read other functions' bodies, and the passes for guards go through
/// every use of an intrinsic.
const LOCAL: &str = "function loop loop-mssa \
    adce add-discriminators aggressive-instcombine alignment-from-assumptions bdce break-crit-edges \
    callsite-splitting canon-freeze consthoist constraint-elimination correlated-propagation dce \
    dfa-jump-threading div-rem-pairs drop-unnecessary-assumes dse early-cse expand-memcmp expand-reductions \
    flatten-cfg float2int gvn gvn-hoist gvn-sink indvars infer-address-spaces infer-alignment \
    inject-tli-mappings instcombine instnamer instsimplify irce jump-threading lcssa libcalls-shrinkwrap licm \
    lnicm load-store-vectorizer loop-bound-split loop-data-prefetch loop-deletion loop-distribute loop-flatten \
    loop-fusion loop-idiom loop-instsimplify loop-interchange loop-load-elim loop-reduce loop-rotate \
    loop-simplify loop-simplifycfg loop-sink loop-vectorize loop-versioning loop-versioning-licm lower-atomic \
    lower-constant-intrinsics lower-expect lower-invoke lower-matrix-intrinsics lower-switch mem2reg memcpyopt \
    mergeicmps mergereturn mldst-motion move-auto-init nary-reassociate newgvn partially-inline-libcalls \
    pgo-memop-opt place-safepoints reassociate redundant-dbg-inst-elim reg2mem scalarize-masked-mem-intrin \
    scalarizer sccp separate-const-offset-from-gep simple-loop-unswitch simplifycfg sink slp-vectorizer slsr \
    speculative-execution sroa tailcallelim unreachableblockelim vector-combine";

/// Whether a pass gives the same result on a module as on each of its functions alone.
pub fn is_local(pass: &Pass) -> bool {
    // With this option, rotation too asks whether a callee has other callers.
    !pass.to_string().contains("prepare-for-lto")
        && !pass.mentions(&|name| !LOCAL.split(' ').any(|local| local == name))
}

/// Whether patches to single functions can describe what the action does. They are made for one pass.
pub fn is_patchable(action: &Action) -> bool {
    action.pipeline == "function(gvn-sink)"
}

/// Whether the action is one call of LLVM that the fast path can make.
pub fn is_fast(action: &Action) -> bool {
    let forms = action.forms().unwrap_or_default();
    matches!(&forms[..], [Form::Pass(pass)] if is_local(pass))
        && (action.deterministic || is_patchable(action))
}

/// What a body has that some pass needs.
#[derive(Clone, Copy)]
pub struct Traits(u16);

const ANYTHING: u16 = 1;
const ALLOCA: u16 = 1 << 1;
const SWITCH: u16 = 1 << 2;
const CALL: u16 = 1 << 3;
const VECTOR: u16 = 1 << 4;
const PROFILED_CALL: u16 = 1 << 5;
const ASSUME: u16 = 1 << 6;
const EXPECT: u16 = 1 << 7;
const SQUARE_ROOT: u16 = 1 << 8;
const COSTLY_CONSTANT: u16 = 1 << 9;
const BRANCH: u16 = 1 << 10;
const FOLDABLE: u16 = 1 << 11;

/// LLVM's fixed number for `!prof`.
const PROFILE_KIND: u32 = 2;

fn when(holds: bool, bit: u16) -> u16 {
    if holds { bit } else { 0 }
}

/// x86 takes any immediate that fits in 32 signed bits, unless it is cast to an address.
fn is_costly(operand: &Entry) -> bool {
    match operand.class() {
        Class::Integer => {
            let constant = operand.value();
            let fits = |bits: u64| i32::try_from(bits as i64).is_ok();
            !constant
                .ty()
                .integer_width()
                .is_some_and(|width| width <= 32 || constant.as_integer().is_some_and(fits))
        }
        Class::Expression => operand.value().compound_details().1.is_none(),
        _ => false,
    }
}

fn of_call(listing: &Listing, inst: &Inst) -> u16 {
    let name = listing.callee(inst).map_or(&[][..], |callee| callee.name());
    CALL | when(listing.attachments(inst).any(|(kind, _)| kind == PROFILE_KIND), PROFILED_CALL)
        | when(name == b"llvm.assume", ASSUME)
        | when(name.starts_with(b"llvm.expect"), EXPECT)
        | when(name.starts_with(b"sqrt"), SQUARE_ROOT)
        | when(inst.ty.parts().into_iter().any(Type::is_vector), VECTOR)
}

impl Traits {
    pub fn of(listing: &Listing) -> Self {
        let each = listing.insts().iter().map(|inst| {
            let operands = listing.operands(inst);
            let own = match inst.opcode {
                Opcode::Alloca => ALLOCA,
                Opcode::Switch => SWITCH,
                Opcode::ExtractElement => VECTOR,
                Opcode::IntToPtr => when(!operands[0].class().is_local(), COSTLY_CONSTANT),
                opcode if opcode.is_call() => of_call(listing, inst),
                _ => 0,
            };
            let is_constant = || operands.iter().all(|operand| !operand.class().is_local());
            let has_value =
                !matches!(inst.opcode, Opcode::Alloca | Opcode::Store | Opcode::Ret | Opcode::Unreachable);
            own | when(has_value && is_constant(), FOLDABLE)
                | when(inst.ty.is_vector(), VECTOR)
                | when(operands.iter().any(is_costly), COSTLY_CONSTANT)
        });
        Self(each.fold(ANYTHING | when(listing.blocks().len() > 1, BRANCH), |all, traits| all | traits))
    }

    /// The traits of which a body needs one for `pipeline` to have any effect on it.
    pub fn needed_by(pipeline: &str) -> Self {
        Self(match pipeline {
            // The target asks for no prefetching, and functions with a collector never take the fast path.
            "function(loop-data-prefetch)" | "function(place-safepoints)" => 0,
            "function(mem2reg)" | "function(sroa<modify-cfg>)" | "function(sroa<preserve-cfg>)" => ALLOCA,
            "function(lower-switch)" => SWITCH,
            "function(tailcallelim)" => CALL,
            "function(scalarizer)" => VECTOR,
            "function(pgo-memop-opt)" => PROFILED_CALL,
            "function(alignment-from-assumptions)" => ASSUME,
            "function(lower-expect)" => EXPECT,
            "function(partially-inline-libcalls)" => SQUARE_ROOT,
            CONSTPROP => FOLDABLE,
            "function(consthoist)" => COSTLY_CONSTANT,
            "function(sink)" | "function(gvn-sink)" | "function(mldst-motion)" | "function(flatten-cfg)" => {
                BRANCH
            }
            _ => ANYTHING,
        })
    }

    pub fn meet(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
