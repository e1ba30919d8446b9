//! What has to be known of a function's values before any is lowered: above all, which need no variable.

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, Walker};

use crate::ir::{Function, Inst, Op, Type, Value};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Home {
    #[default]
    Variable,
    /// Its expression may stand at its uses, which are in its own block.
    Folded,
    /// A field's address, which is spelt out wherever it is used.
    Floating,
    /// An `alloca` that is only read and written whole, and so is a plain variable.
    Register,
}

#[derive(Clone, Default)]
pub struct Fate {
    pub home: Home,
    pub uses: usize,
    pub feeds_phi: bool,
    /// It reaches a `freeze`, after which even poison has to be some one value.
    pub is_frozen: bool,
    /// Its own block acts on it, so it was not computed on speculation.
    pub is_consumed: bool,
    /// A pointer that may lie outside every object.
    pub is_wild: bool,
}

#[derive(Default)]
pub struct Plan {
    /// The blocks that can be reached, each after those that dominate it.
    pub order: Vec<usize>,
    pub block_of: Vec<usize>,
    pub fates: Vec<Fate>,
}

/// Whether it says nothing about what the program does.
pub fn is_remark(inst: &Inst) -> bool {
    let Op::Intrinsic(name) = &inst.op else { return false };
    let starts = ["lifetime.", "dbg.", "invariant.", "experimental.noalias."];
    let names = [
        "assume",
        "donothing",
        "sideeffect",
        "prefetch",
        "stackrestore",
        "var.annotation",
        "fake.use",
        "pseudoprobe",
    ];
    starts.iter().any(|start| name.starts_with(start)) || names.contains(&&**name)
}

fn passes_poison(inst: &Inst) -> bool {
    matches!(inst.op, Op::Binary(..) | Op::Compare(..) | Op::Convert(_) | Op::Address { .. })
}

impl Plan {
    pub fn new(function: &Function) -> Self {
        let edges = (0..function.blocks.len())
            .flat_map(|from| function.successors(from).into_iter().map(move |to| (from as u32, to as u32)));
        let mut shape = DiGraph::<(), ()>::from_edges(edges);
        shape.add_node(());
        let mut order =
            Vec::from_iter(DfsPostOrder::new(&shape, NodeIndex::new(0)).iter(&shape).map(NodeIndex::index));
        order.reverse();
        let (insts, count) = (&function.insts, function.insts.len());
        let (mut block_of, mut users) = (vec![0; count], vec![Vec::new(); count]);
        let reached =
            || order.iter().flat_map(|block| function.blocks[*block].insts.clone().map(|own| (*block, own)));
        for (block, own) in reached() {
            block_of[own] = block;
            for (place, arg) in insts[own].args.iter().enumerate().filter(|_| !is_remark(&insts[own])) {
                arg.local().into_iter().for_each(|used| users[used].push((own, place)));
            }
        }
        let (mut fates, mut is_pinned) = (vec![Fate::default(); count], vec![false; count]);
        for (block, own) in reached().rev() {
            let (inst, uses) = (&insts[own], &users[own]);
            let is_address =
                |&(user, place): &(usize, usize)| insts[user].access().is_some_and(|(_, own)| own == place);
            let leads_to_access =
                |used: &(usize, usize)| is_address(used) || matches!(insts[used.0].op, Op::Address { .. });
            let feeds_phi = uses.iter().any(|(user, _)| matches!(insts[*user].op, Op::Phi(_)));
            let is_near =
                !feeds_phi && !is_pinned[own] && uses.iter().all(|(user, _)| block_of[*user] == block);
            let is_part_of_address =
                matches!(inst.op, Op::Address { .. } | Op::Convert(_)) && uses.iter().all(leads_to_access);
            let home = match &inst.op {
                Op::Alloca(ty, _) => {
                    let is_whole = |used: &(usize, usize)| {
                        let user = &insts[used.0];
                        let moved =
                            if used.1 == 0 { Some(&user.ty) } else { type_of(function, &user.args[0]) };
                        is_address(used)
                            && moved.is_none_or(|moved| *moved == *ty)
                            && (moved.is_some() || matches!(ty, Type::Pointer(_)))
                            && user
                                .access()
                                .is_some_and(|(access, _)| !access.volatile && access.atomic.is_none())
                    };
                    let is_single = block == 0 && inst.args[0].integer() == Some(1);
                    if is_single && uses.iter().all(is_whole) { Home::Register } else { Home::Variable }
                }
                _ if uses.is_empty() => Home::Variable,
                _ if is_near && (uses.len() == 1 || is_part_of_address) => Home::Folded,
                Op::Address { .. }
                    if is_part_of_address && inst.args[1..].iter().all(|index| index.integer().is_some()) =>
                {
                    inst.args[0].local().into_iter().for_each(|base| is_pinned[base] = true);
                    Home::Floating
                }
                _ => Home::Variable,
            };
            let is_consumed = uses.iter().any(|&(user, _)| {
                let acts = matches!(
                    insts[user].op,
                    Op::Load(_) | Op::Store(_) | Op::Call(_) | Op::Branch(_) | Op::Switch(..) | Op::Return
                );
                block_of[user] == block && (acts || passes_poison(&insts[user]) && fates[user].is_consumed)
            });
            fates[own] = Fate { home, uses: uses.len(), feeds_phi, is_consumed, ..Fate::default() };
        }
        let mut work = Vec::from_iter((0..count).filter(|own| matches!(insts[*own].op, Op::Freeze)));
        while let Some(own) = work.pop() {
            if !std::mem::replace(&mut fates[own].is_frozen, true)
                && !matches!(insts[own].op, Op::Load(_) | Op::Call(_))
            {
                work.extend(insts[own].args.iter().filter_map(Value::local));
            }
        }
        let is_loose = |inst: &Inst| matches!(inst.op, Op::Address { inbounds: false, .. });
        work.extend((0..count).filter(|own| {
            let mut parts = insts[*own]
                .args
                .iter()
                .filter(|arg| arg.local().is_none())
                .filter_map(|arg| function.definition(arg));
            is_loose(&insts[*own]) || matches!(insts[*own].op, Op::Phi(_) | Op::Select) && parts.any(is_loose)
        }));
        while let Some(own) = work.pop() {
            if !std::mem::replace(&mut fates[own].is_wild, true) {
                let users = users[own].iter().map(|(user, _)| *user);
                work.extend(
                    users.filter(|user| matches!(insts[*user].op, Op::Phi(_) | Op::Select | Op::Freeze)),
                );
            }
        }
        Self { order, block_of, fates }
    }
}

/// It has none for a global, which is some pointer.
fn type_of<'a>(function: &'a Function, value: &'a Value) -> Option<&'a Type> {
    match value {
        Value::Local(local) => Some(&function.insts[*local].ty),
        Value::Constant(constant) => Some(&constant.ty),
        Value::Global(_) => None,
    }
}
