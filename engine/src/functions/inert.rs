//! Which passes the fast path may run on one function, and which need not run because they cannot change it.
//!
//! Each rule is a condition without which LLVM 22's pass, for x86-64, returns before it touches anything.
//! Such a pass still costs the analyses that it asks for first. A pass that is not named here always runs.

use phasemill_schema::action::{Action, CONSTPROP};
use phasemill_schema::pipeline::{Form, Pass};

use crate::llvm::{Class, Entry, Inst, Listing, Opcode, Type, Value};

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
const STORING_DIAMOND: u16 = 1 << 12;
const CHAIN: u16 = 1 << 13;

/// LLVM's fixed number for `!prof`.
const PROFILE_KIND: u32 = 2;

fn when(holds: bool, bit: u16) -> u16 {
    if holds { bit } else { 0 }
}

/// x86 takes any immediate that fits in 32 signed bits, unless it is cast to an address.
fn is_costly(operand: &Entry) -> bool {
    match operand.class() {
        Class::Integer => {
            let fits = |bits: u64| i32::try_from(bits as i64).is_ok();
            !operand.integer().is_some_and(|(width, value)| width <= 32 || value.is_some_and(fits))
        }
        Class::Expression => operand.value().compound_details().1.is_none(),
        _ => false,
    }
}

/// Whether all its operands are constant, and that can give it a constant value.
fn is_foldable(inst: &Inst, operands: &[Entry]) -> bool {
    let is_mutable = |address: &Entry| {
        address.class() == Class::Variable && address.value().constant_initializer().is_none()
    };
    let is_plain_function =
        |callee: &Entry| callee.class() == Class::Function && !callee.value().name().starts_with(b"llvm.");
    let is_integer = |operand: &&Entry| operand.class() == Class::Integer;
    operands.iter().all(|operand| !operand.class().is_local())
        && match inst.opcode {
            Opcode::Alloca => false,
            Opcode::Load => !is_mutable(&operands[0]),
            // Of the C library, only functions of floating-point numbers are worked out.
            Opcode::Call if operands.last().is_some_and(is_plain_function) => {
                let mut types = operands.iter().map(|operand| operand.value().ty()).chain([inst.ty]);
                !inst.ty.is_void() && types.any(|ty| !ty.is_pointer() && ty.integer_width().is_none())
            }
            Opcode::Phi => {
                let mut integers = operands.iter().filter(is_integer).map(Entry::value);
                integers.next().is_none_or(|first| integers.all(|other| other == first))
            }
            _ => !inst.ty.is_void(),
        }
}

/// Whether both ways from the end of `head` store something, and meet after one block each.
fn heads_storing_diamond(listing: &Listing, head: usize) -> bool {
    let foot = |side: usize| {
        let (insts, mut next) = (&listing.insts()[listing.blocks()[side].clone()], listing.successors(side));
        next.next().filter(|_| next.next().is_none() && insts.iter().any(|inst| inst.opcode == Opcode::Store))
    };
    let mut sides = listing.successors(head);
    sides
        .next()
        .zip(sides.next())
        .is_some_and(|(one, other)| foot(one).is_some_and(|end| foot(other) == Some(end)))
}

/// Whether it is a sum of a sum, a product of a product or perhaps an extreme of an extreme, or else an address
/// that x86 cannot work out for free and that has a sum for an index.
fn ends_chain(listing: &Listing, inst: &Inst) -> bool {
    use Opcode::*;
    let producer = |entry| listing.producer(entry).map(|place| &listing.insts()[place]);
    let is_extreme = |inst: &Inst| {
        let names =
            |callee: Value| [b"llvm.sm", b"llvm.um"].iter().any(|start| callee.name().starts_with(*start));
        inst.opcode == Select || listing.callee(inst).is_some_and(names)
    };
    let is_sum = |index: usize| {
        let widened = producer(index).filter(|cast| matches!(cast.opcode, SExt | ZExt));
        let class = listing.entries()[widened.map_or(index, |cast| cast.operands().start)].class();
        matches!(class, Class::Instruction(Add) | Class::Expression)
    };
    let is_scale = |ty: Type| matches!(ty.integer_width(), Some(8 | 16 | 32 | 64));
    match (inst.opcode, listing.operands(inst)) {
        (Add | Mul, operands) => operands
            .iter()
            .map(Entry::class)
            .any(|class| class == Class::Instruction(inst.opcode) || class == Class::Expression),
        (GetElementPtr, [base, _]) if base.class().is_local() && inst.inner_type.is_some_and(is_scale) => {
            matches!(base.class(), Class::Instruction(BitCast | AddrSpaceCast | GetElementPtr | Call | Phi))
                && inst.operands().skip(1).any(is_sum)
        }
        (GetElementPtr, _) => inst.operands().skip(1).any(is_sum),
        _ => is_extreme(inst) && inst.operands().filter_map(producer).any(is_extreme),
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
            own | when(is_foldable(inst, operands), FOLDABLE)
                | when(ends_chain(listing, inst), CHAIN)
                | when(inst.ty.is_vector(), VECTOR)
                | when(operands.iter().any(is_costly), COSTLY_CONSTANT)
        });
        let blocks = listing.blocks().len();
        let shape = when(blocks > 1, BRANCH)
            | when((0..blocks).any(|head| heads_storing_diamond(listing, head)), STORING_DIAMOND);
        Self(each.fold(ANYTHING | shape, |all, traits| all | traits))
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
            "function(mldst-motion)" => STORING_DIAMOND,
            "function(nary-reassociate)" => CHAIN,
            "function(sink)" | "function(gvn-sink)" | "function(flatten-cfg)" => BRANCH,
            _ => ANYTHING,
        })
    }

    pub fn meet(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
