//! Copies functions and their instructions.

use std::hash::BuildHasher;

use llvm_sys::core::*;
use llvm_sys::{LLVMAtomicOrdering, LLVMAttributeFunctionIndex, LLVMAttributeReturnIndex, LLVMOpcode};
use phasemill_schema::architecture::Architecture;
use phasemill_source::ir::{self, Binary, Conversion, Op, Order, Relation};
use rustc_hash::FxBuildHasher;

use super::{Copier, text};
use crate::llvm::{Attributes, Class, Content, Inst, Listing, Metadata, Opcode, Type, Value, ffi};

/// The calling conventions that mean no more than a call in C does: C's own, fast, cold, and the two of SPIR.
const CONVENTIONS: [u32; 5] = [0, 8, 9, 75, KERNEL];
const KERNEL: u32 = 76;
const TBAA: u32 = 1;

fn ordering(ordering: LLVMAtomicOrdering) -> Option<ir::Ordering> {
    ["", "RELAXED", "RELAXED", "", "ACQUIRE", "RELEASE", "ACQ_REL", "SEQ_CST"]
        .get(ordering as usize)
        .copied()
        .filter(|name| !name.is_empty())
}

fn operands<'a>(node: Metadata) -> &'a [Option<Metadata>] {
    if let Content::Node { operands, .. } = node.content() { operands } else { &[] }
}

fn number(node: &Option<Metadata>) -> Option<u64> {
    if let Content::Value(value) = (*node)?.content() { value.as_integer() } else { None }
}

fn comparison(inst: &Inst) -> Op {
    use Relation::*;
    if inst.opcode == Opcode::FCmp {
        let predicate = llvm!(LLVMGetFCmpPredicate(inst.value.raw())) as usize;
        let relation =
            [Never, Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual, Any][predicate % 8];
        return Op::Compare(relation, if predicate < 8 { Order::Ordered } else { Order::Unordered });
    }
    let predicate = llvm!(LLVMGetICmpPredicate(inst.value.raw())) as usize - 32;
    let relation = if predicate < 2 {
        [Equal, NotEqual][predicate]
    } else {
        [Less, LessOrEqual, Greater, GreaterOrEqual][predicate % 4]
    };
    let order = if predicate < 6 { Order::Unsigned } else { Order::Signed };
    Op::Compare(
        relation,
        if llvm!(LLVMGetICmpSameSign(inst.value.raw())) != 0 { Order::Either } else { order },
    )
}

fn binary(inst: &Inst) -> Op {
    use Opcode::*;
    let nsw = matches!(inst.opcode, Add | Sub | Mul | Shl) && llvm!(LLVMGetNSW(inst.value.raw())) != 0;
    let binary = match inst.opcode {
        Add | FAdd => Binary::Add,
        Sub | FSub => Binary::Sub,
        Mul | FMul => Binary::Mul,
        SDiv | FDiv => Binary::Div,
        SRem | FRem => Binary::Rem,
        UDiv => Binary::UnsignedDiv,
        URem => Binary::UnsignedRem,
        Shl => Binary::Shl,
        LShr => Binary::LogicalShr,
        AShr => Binary::ArithmeticShr,
        And => Binary::And,
        Or => Binary::Or,
        _ => Binary::Xor,
    };
    Op::Binary(binary, nsw)
}

impl Copier<'_> {
    /// `args` are the types of the arguments, which a variadic call has more of than `ty`.
    fn signature(
        &mut self,
        ty: Type,
        args: Option<Vec<Type>>,
        attributes: Attributes,
    ) -> Result<ir::Signature, String> {
        let parts = ty.parts();
        let param =
            |copier: &mut Self, ty: Type| ir::Param { ty: copier.ty(ty), sign_extended: false, copied: None };
        let result = Some(param(self, parts[0])).filter(|result| result.ty != ir::Type::Void);
        let params = args.as_deref().unwrap_or(&parts[1..]).iter().map(|ty| param(self, *ty)).collect();
        let mut signature =
            ir::Signature { result, params, fixed: (ty.details().1 != 0).then(|| parts.len() - 1) };
        let items = attributes.items();
        for (place, name, carried) in &items {
            let param = match *place {
                _ if *place == LLVMAttributeFunctionIndex => None,
                _ if *place == LLVMAttributeReturnIndex => signature.result.as_mut(),
                _ => signature.params.get_mut(*place as usize - 1),
            };
            match (param, &name[..], carried) {
                (Some(param), b"signext", _) => param.sign_extended = true,
                (Some(param), b"byval", Some(ty)) => {
                    let own = items.iter().filter(|(own, ..)| own == place);
                    let align = own
                        .filter_map(|(_, name, _)| text(name.strip_prefix(b"align ")?).parse().ok())
                        .next();
                    param.copied = Some((self.ty(*ty), align.unwrap_or(1)));
                }
                (_, b"inalloca" | b"preallocated" | b"nest" | b"swiftself" | b"swifterror" | b"naked", _) => {
                    return Err(format!("the attribute `{}`", text(name)));
                }
                _ => {}
            }
        }
        Ok(signature)
    }

    /// A number for a type in `tbaa` metadata that depends only on its content.
    fn tag(&mut self, node: Metadata) -> u64 {
        if let Some(known) = self.tags.get(&node) {
            return *known;
        }
        let tag = match node.content() {
            Content::Text(bytes) => FxBuildHasher.hash_one(bytes),
            Content::Value(value) => value.as_integer().unwrap_or(0),
            Content::Node { operands, .. } => {
                self.tags.insert(node, 0);
                FxBuildHasher.hash_one(Vec::from_iter(operands.iter().flatten().map(|part| self.tag(*part))))
            }
        };
        self.tags.insert(node, tag);
        tag
    }

    fn access(&mut self, listing: &Listing, inst: &Inst) -> ir::Access {
        let tag = listing.attachments(inst).find(|(kind, _)| *kind == TBAA).map(|(_, node)| operands(node));
        let member = match tag {
            Some([Some(whole), Some(part), offset, ..]) if whole != part => {
                number(offset).map(|offset| ir::Member { tag: self.tag(*whole), offset })
            }
            _ => None,
        };
        let raw = inst.value.raw();
        let (volatile, atomic) = llvm!((LLVMGetVolatile(raw) != 0, ordering(LLVMGetOrdering(raw))));
        ir::Access { align: inst.value.alignment(), volatile, atomic, member }
    }

    fn call(&mut self, listing: &Listing, inst: &Inst, args: &mut Vec<ir::Value>) -> Result<Op, String> {
        if let Some(intrinsic) = listing.callee(inst).filter(|callee| callee.is_intrinsic()) {
            args.pop();
            let name = match llvm!(LLVMGetIntrinsicID(intrinsic.raw())) {
                0 => intrinsic.name(),
                id => ffi::bytes(|length| llvm!(ffi::pm_intrinsic_name(id, length))),
            };
            return Ok(Op::Intrinsic(text(&name["llvm.".len()..])));
        }
        let convention = llvm!(LLVMGetInstructionCallConv(inst.value.raw()));
        if !CONVENTIONS.contains(&convention) {
            return Err(format!("calling convention {convention}"));
        } else if inst.value.is_must_tail_call() {
            return Err("a call that has to be a tail call".to_owned());
        } else if !inst.extras().is_empty() {
            return Err("an operand bundle".to_owned());
        } else if listing.operands(inst).last().is_some_and(|callee| callee.class() == Class::Assembly) {
            return Err("inline assembly".to_owned());
        }
        let types = listing.operands(inst)[..args.len() - 1].iter().map(|arg| arg.value().ty()).collect();
        let signature = self.signature(
            inst.inner_type.expect("a call has a function's type"),
            Some(types),
            inst.attributes,
        )?;
        let traits = llvm!(ffi::pm_call_traits(inst.value));
        Ok(Op::Call(Box::new(ir::Call { signature, pure: traits & 1 != 0, convergent: traits & 2 != 0 })))
    }

    fn op(&mut self, listing: &Listing, inst: &Inst, args: &mut Vec<ir::Value>) -> Result<Op, String> {
        use Opcode::*;
        let raw = inst.value.raw();
        let extras = || listing.entries()[inst.extras()].iter();
        let path = || extras().map(|index| index.number() as u32).collect();
        let blocks = || inst.operands().filter_map(|entry| listing.block(entry));
        let atomic = |own| ordering(own).unwrap_or("SEQ_CST");
        Ok(match inst.opcode {
            Ret => Op::Return,
            Br => Op::Branch(blocks().rev().collect()),
            Switch => {
                let labels = extras().map(|label| Self::bits(label.value(), 0).unwrap_or(0));
                Op::Switch(
                    labels.zip(blocks().skip(1)).collect(),
                    blocks().next().expect("a switch has a default"),
                )
            }
            IndirectBr => match blocks().next_back() {
                Some(last) => {
                    let others =
                        std::collections::BTreeSet::from_iter(blocks().filter(|block| *block != last));
                    Op::Switch(others.into_iter().map(|block| (block as u128 + 1, block)).collect(), last)
                }
                None => Op::Unreachable,
            },
            Unreachable => Op::Unreachable,
            Invoke | Resume | CleanupRet | CatchRet | CatchSwitch | CleanupPad | CatchPad | LandingPad => {
                return Err("exceptions".to_owned());
            }
            CallBr | UserOp1 | UserOp2 => return Err("inline assembly".to_owned()),
            FNeg => Op::Negate,
            Alloca => Op::Alloca(self.ty(inst.value.allocated_type()), inst.value.alignment()),
            Load => Op::Load(self.access(listing, inst)),
            Store => Op::Store(self.access(listing, inst)),
            GetElementPtr => self.address(inst.value),
            Fence => Op::Fence(atomic(llvm!(LLVMGetOrdering(raw)))),
            CmpXchg => llvm!(Op::CompareExchange(
                atomic(LLVMGetCmpXchgSuccessOrdering(raw)),
                atomic(LLVMGetCmpXchgFailureOrdering(raw))
            )),
            AtomicRmw => {
                let names = [
                    "exchange_n",
                    "fetch_add",
                    "fetch_sub",
                    "fetch_and",
                    "fetch_nand",
                    "fetch_or",
                    "fetch_xor",
                    "max",
                    "min",
                    "umax",
                    "umin",
                ];
                let name = names.get(llvm!(ffi::pm_atomic_operation(inst.value)) as usize);
                Op::Update(name.unwrap_or(&""), atomic(llvm!(LLVMGetOrdering(raw))))
            }
            ZExt | UiToFp if llvm!(LLVMGetNNeg(raw)) != 0 => Op::Convert(Conversion::Either),
            SExt | FpToSi | SiToFp => Op::Convert(Conversion::Signed),
            BitCast => Op::Convert(Conversion::Bits),
            Trunc | ZExt | FpToUi | UiToFp | FpTrunc | FpExt | PtrToInt | PtrToAddr | IntToPtr
            | AddrSpaceCast => Op::Convert(Conversion::Unsigned),
            ICmp | FCmp => comparison(inst),
            Phi => Op::Phi(inst.extras().filter_map(|entry| listing.block(entry)).collect()),
            Call => self.call(listing, inst, args)?,
            Select => Op::Select,
            VaArg => Op::VaArg,
            ExtractElement => Op::ExtractLane,
            InsertElement => Op::InsertLane,
            ShuffleVector => Op::Shuffle(extras().map(|lane| u32::try_from(lane.number()).ok()).collect()),
            ExtractValue => Op::ExtractField(path()),
            InsertValue => Op::InsertField(path()),
            Freeze => Op::Freeze,
            _ => binary(inst),
        })
    }

    fn address(&mut self, value: Value) -> Op {
        let (source, inbounds) =
            llvm!((LLVMGetGEPSourceElementType(value.raw()), LLVMIsInBounds(value.raw()) != 0));
        Op::Address { source: self.ty(Type::new(source)), inbounds }
    }

    pub(super) fn expression(&mut self, value: Value) -> ir::Inst {
        use LLVMOpcode::*;
        let op = match llvm!(LLVMGetConstOpcode(value.raw())) {
            LLVMGetElementPtr => self.address(value),
            LLVMAdd => Op::Binary(Binary::Add, false),
            LLVMSub => Op::Binary(Binary::Sub, false),
            LLVMXor => Op::Binary(Binary::Xor, false),
            LLVMBitCast => Op::Convert(Conversion::Bits),
            LLVMTrunc | LLVMPtrToInt | LLVMPtrToAddr | LLVMIntToPtr | LLVMAddrSpaceCast => {
                Op::Convert(Conversion::Unsigned)
            }
            _ => Op::Unsupported(format!("the value `{:.60}`", value.printed())),
        };
        ir::Inst {
            op,
            ty: self.ty(value.ty()),
            args: value.operands().map(|arg| self.constant(arg)).collect(),
            name: String::new(),
        }
    }

    fn body(&mut self, function: Value, copy: &mut ir::Function) -> Result<(), String> {
        let (listing, params) = (Listing::of(function), copy.insts.len());
        for inst in listing.insts() {
            let mut args = Vec::new();
            for (entry, operand) in inst.operands().zip(listing.operands(inst)) {
                args.extend(match (listing.target(entry), operand.class()) {
                    (_, Class::Block | Class::Metadata) => None,
                    (Some(param), Class::Argument) => Some(ir::Value::Local(param)),
                    (Some(local), _) => Some(ir::Value::Local(local - listing.first_inst() + params)),
                    (None, _) if operand.class() == Class::Function && operand.value().is_intrinsic() => {
                        Some(ir::Value::Global(0))
                    }
                    (None, _) => Some(self.constant(operand.value())),
                });
            }
            let op = self.op(&listing, inst, &mut args).unwrap_or_else(Op::Unsupported);
            copy.insts.push(ir::Inst { op, ty: self.ty(inst.ty), args, name: text(inst.value.name()) });
        }
        let blocks = listing.blocks().iter().zip(listing.block_values());
        copy.blocks = blocks
            .map(|(own, block)| ir::Block {
                name: text(block.name()),
                insts: own.start + params..own.end + params,
            })
            .collect();
        if function.garbage_collector().is_empty() && !function.has_code_data() {
            Ok(())
        } else {
            Err("garbage collection or data in code".to_owned())
        }
    }

    pub(super) fn function(&mut self, function: Value, is_borrowed: bool) -> Result<ir::Function, String> {
        let convention = llvm!(LLVMGetFunctionCallConv(function.raw()));
        if !CONVENTIONS.contains(&convention) {
            return Err(format!("calling convention {convention}"));
        }
        let is_foreign = is_borrowed || function.is_declaration();
        let has_sret = || function.attributes().items().iter().any(|(_, name, _)| name == b"sret");
        // Elsewhere, the place for a large result is passed just as a first argument is.
        if self.module.architecture() == Architecture::Aarch64 && is_foreign && has_sret() {
            return Err("a call to a library that returns a large struct".to_owned());
        }
        let signature = self.signature(function.value_type(), None, function.attributes())?;
        let params = function.arguments().zip(&signature.params);
        let insts = params
            .map(|(own, param)| ir::Inst {
                op: Op::Param,
                ty: param.ty.clone(),
                args: Vec::new(),
                name: text(own.name()),
            })
            .collect();
        let kept =
            ["returns_twice", "noinline"].into_iter().filter(|name| function.has_function_attribute(name));
        let mut attributes =
            Vec::from_iter(kept.filter(|name| !is_foreign || *name != "noinline").map(str::to_owned));
        for (kind, node) in function.attachments().into_iter().filter(|_| convention == KERNEL) {
            let name = text(self.module.context().metadata_kind_name(kind));
            if matches!(&*name, "reqd_work_group_size" | "work_group_size_hint" | "intel_reqd_sub_group_size")
            {
                attributes.push(format!(
                    "{name}({})",
                    Vec::from_iter(operands(node).iter().filter_map(number).map(|it| it.to_string()))
                        .join(", ")
                ));
            }
        }
        let mut copy = ir::Function {
            signature,
            insts,
            blocks: Vec::new(),
            attributes,
            is_kernel: convention == KERNEL,
        };
        if !is_foreign {
            self.body(function, &mut copy)?;
        }
        Ok(copy)
    }
}
