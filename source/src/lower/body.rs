//! Lowers a function: each block to a node of statements, and each phi to copies on the edges.

use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Lowering;
use super::held::{Held, Touch, Waiting};
use super::plan::{Plan, is_remark};
use crate::Result;
use crate::flow::{Graph, Node, Test};
use crate::ir::{self, Function, Inst, Value};
use crate::names::{self, Names};
use crate::tree::{Definition, Expr, Op, Stmt, Type, Variable, declare};

pub struct Body<'a, 'm> {
    pub unit: &'a mut Lowering<'m>,
    /// The function's place among the globals.
    pub place: usize,
    pub function: &'a Function,
    pub plan: Plan,
    pub variables: Vec<Variable>,
    /// By instruction. A register holds its variable, and not an address.
    pub held: Vec<Option<Held>>,
    pub waiting: Vec<Waiting>,
    /// Of the instruction in hand, with the operands that it has taken.
    pub touch: Touch,
    /// The statements of the block in hand, and whether it has a barrier.
    pub out: Vec<Stmt>,
    pub has_barrier: bool,
    /// What has to run before the first block.
    pub prologue: Vec<Stmt>,
    /// The variables whose pointers may lie outside every object.
    pub wild: FxHashSet<usize>,
    /// The addresses of the globals that are in local memory.
    pub shared: FxHashMap<usize, Expr>,
    pub calls_setjmp: bool,
}

impl<'a, 'm> Body<'a, 'm> {
    pub fn new(unit: &'a mut Lowering<'m>, place: usize, function: &'a Function) -> Self {
        let plan = if function.blocks.is_empty() { Plan::default() } else { Plan::new(function) };
        let (variables, waiting, touch, out, prologue, wild, shared) = Default::default();
        let (held, has_barrier, calls_setjmp) = (vec![None; function.insts.len()], false, false);
        Self {
            unit,
            place,
            function,
            plan,
            variables,
            held,
            waiting,
            touch,
            out,
            has_barrier,
            prologue,
            wild,
            shared,
            calls_setjmp,
        }
    }

    pub fn type_of(&self, value: &Value) -> ir::Type {
        self.unit.module.type_of(self.function, value)
    }

    /// The same value as another C type for the same LLVM type.
    pub fn coerce(&self, expr: Expr, ty: &Type) -> Expr {
        match ty {
            Type::Pointer(..) => self.fitted(expr.into(), ty),
            Type::Vector(..) if !expr.ty.is_like(ty) => super::vectors::convert(expr, ty),
            _ => expr.cast(ty),
        }
    }

    fn params(&mut self, types: &[Type]) -> Result<()> {
        let own = &self.function.signature.params;
        for (inst, ty) in self.function.insts.iter().zip(&types[..own.len()]) {
            let name = names::stem(&inst.name);
            self.variables.push(Variable { is_named: !name.is_empty(), ..Variable::new(name, ty.clone()) });
        }
        self.share()?;
        for (place, param) in own.iter().enumerate() {
            let mut value = Expr::leaf(Op::Variable(place), types[place].clone());
            if let Some((_, align)) = param.copied {
                if u64::from(align) > self.unit.types.align(&value.ty).max(8) {
                    let name = self.variables[place].name.clone();
                    value = self.copy(&name, value);
                    self.variables.last_mut().expect("it has just been declared").align = Some(align);
                }
                self.variables[value.variable().expect("it is a variable")].in_memory = true;
                value = value.address(0);
            }
            self.held[place] = Some(value.into());
        }
        self.prologue.append(&mut self.out);
        Ok(())
    }

    /// The value of an instruction that is neither a phi nor a terminator. A constant expression has no `place`.
    pub fn inst(&mut self, inst: &Inst, place: Option<usize>) -> Result<Option<Held>> {
        use ir::Op::*;
        if let Some(value) = self.wide(inst)? {
            return Ok(Some(value.into()));
        }
        let expr = match &inst.op {
            Unsupported(construct) => return Err(construct.clone()),
            Address { source, inbounds } if inst.ty.lanes().is_none() => {
                return self.address(inst, source, *inbounds).map(Some);
            }
            Binary(..) | Negate | Compare(..) | Convert(_) | Select | Address { .. } => {
                self.operation(inst, place)?
            }
            Freeze => self.value(&inst.args[0])?,
            Alloca(ty, align) => return self.alloca(inst, place.expect("it is no constant"), ty, *align),
            Load(access) => self.load(inst, access)?,
            Store(access) => return self.store(inst, access).map(|()| None),
            Call(call) => self.call(inst, call)?,
            Intrinsic(name) => self.intrinsic(inst, name)?,
            ExtractLane | InsertLane | Shuffle(_) => self.rearrange(inst)?,
            ExtractField(path) => self.extract(inst, path)?,
            InsertField(path) => self.insert(inst, path)?,
            VaArg => self.va_arg(inst)?,
            Fence(_) | CompareExchange(..) | Update(..) => self.atomic(inst)?,
            Param | Phi(_) | Branch(_) | Switch(..) | Return | Unreachable => return Ok(None),
        };
        Ok(Some(expr.into()))
    }

    fn terminator(&mut self, inst: &Inst, result: &Type) -> Result<Test> {
        let value = inst.args.first().map(|arg| self.value(arg)).transpose()?;
        Ok(match (&inst.op, value) {
            (ir::Op::Branch(_), Some(condition)) => Test::Branch(condition),
            (ir::Op::Switch(cases, _), Some(value)) => {
                let ty = match value.ty {
                    Type::Bool => Type::INT,
                    Type::Pointer(..) => self.unit.types.address(),
                    _ => value.ty.clone(),
                };
                Test::Switch(value.cast(&ty), cases.iter().map(|(label, _)| vec![*label]).collect())
            }
            (ir::Op::Return, value) => {
                self.out.push(Stmt::Return(value.map(|value| self.coerce(value, result))));
                Test::None
            }
            (ir::Op::Unreachable, _) => {
                self.out.push(Stmt::Unreachable);
                Test::None
            }
            _ => Test::None,
        })
    }

    /// Orders copies that happen all at once, so that none overwrites what another has yet to read.
    fn sequence(&mut self, mut copies: Vec<(Expr, Expr)>) -> Vec<Stmt> {
        copies.retain(|(target, value)| target != value);
        let mut readers = FxHashMap::<usize, usize>::default();
        let reads = |value: &Expr| {
            let mut found = Vec::new();
            value.walk(&mut |part| found.extend(part.variable()));
            found
        };
        copies
            .iter()
            .flat_map(|(_, value)| reads(value))
            .for_each(|read| *readers.entry(read).or_default() += 1);
        let mut last = Vec::new();
        while !copies.is_empty() {
            let count = copies.len();
            for (target, value) in take(&mut copies) {
                if target.variable().and_then(|own| readers.get(&own)).is_some_and(|count| *count > 0) {
                    copies.push((target, value));
                    continue;
                }
                reads(&value).into_iter().for_each(|read| *readers.entry(read).or_default() -= 1);
                self.out.push(Stmt::Assign(target, value));
            }
            if copies.len() == count {
                let (target, value) = copies.remove(0);
                reads(&value).into_iter().for_each(|read| *readers.entry(read).or_default() -= 1);
                last.push(Stmt::Assign(target, self.copy("next", value)));
            }
        }
        self.out.append(&mut last);
        take(&mut self.out)
    }

    fn graph(&mut self, result: &Type) -> Result<Graph> {
        let function = self.function;
        let mut graph = Graph { nodes: vec![Node::default(); function.blocks.len()] };
        let mut copies = FxHashMap::<(usize, usize), Vec<(usize, &Value)>>::default();
        for block in self.plan.order.clone() {
            let mut test = Test::None;
            for place in
                function.blocks[block].insts.clone().filter(|place| !is_remark(&function.insts[*place]))
            {
                let inst = &function.insts[place];
                self.touch = Touch::Nothing;
                if let ir::Op::Phi(sources) = &inst.op {
                    self.held[place] = Some(self.variable(place, None)?.into());
                    for (from, value) in sources.iter().zip(&inst.args) {
                        let edge = copies.entry((*from, block)).or_default();
                        edge.extend(
                            edge.last().is_none_or(|(last, _)| *last != place).then_some((place, value)),
                        );
                    }
                } else if let Some(held) = self.inst(inst, Some(place))? {
                    self.define(place, held)?;
                } else if place + 1 == function.blocks[block].insts.end {
                    test = self.terminator(inst, result)?;
                }
            }
            assert!(self.waiting.is_empty(), "an operand was never taken, in block {block}");
            let (body, unique, name) =
                (take(&mut self.out), take(&mut self.has_barrier), function.blocks[block].name.clone());
            graph.nodes[block] = Node { body, test, targets: function.successors(block), unique, name };
        }
        for from in self.plan.order.clone() {
            for to in function.successors(from) {
                let Some(edge) = copies.remove(&(from, to)) else { continue };
                let mut pairs = Vec::new();
                for (phi, value) in edge {
                    let (target, value) = (self.value(&Value::Local(phi))?, self.take(value)?);
                    let value = self.fitted(value, &target.ty);
                    pairs.push((target, value));
                }
                let edge = graph.add(Node::jump(self.sequence(pairs), to));
                graph.redirect(from, to, edge);
            }
        }
        graph.nodes[0].body.splice(..0, take(&mut self.prologue));
        Ok(graph)
    }

    /// Makes the names distinct. The programmer's own get the first pick.
    fn name_variables(&mut self, stmts: &[Stmt], params: usize) {
        let (mut names, mut used) = (Names::new(self.unit.dialect), Vec::from_iter(0..params));
        let mut note = |expr: &Expr| match &expr.op {
            Op::Variable(variable) => used.push(*variable),
            Op::Global(global) => {
                self.unit.globals[*global].iter().for_each(|global| names.avoid(&global.name))
            }
            Op::Builtin(name) | Op::Helper(name) | Op::Word(name) => names.avoid(name),
            _ => {}
        };
        stmts.iter().for_each(|stmt| stmt.walk(&mut note));
        used.extend(declared(stmts));
        let mut is_seen = vec![false; self.variables.len()];
        used.retain(|variable| !std::mem::replace(&mut is_seen[*variable], true));
        used.sort_by_key(|variable| *variable >= params && !self.variables[*variable].is_named);
        for variable in used {
            let fallback = if variable < params { "a" } else { "t" };
            self.variables[variable].name = names.fresh(&self.variables[variable].name, fallback);
        }
    }

    pub fn lower(mut self, ty: &Type) -> Result<Definition> {
        let Type::Function(signature) = ty else { unreachable!("a function has a function's type") };
        let params = signature.params.len();
        if signature.variadic && params == 0 {
            return Err("a variadic function with no named parameter".to_owned());
        }
        self.params(&signature.params)?;
        let mut graph = self.graph(&signature.result)?;
        // After a `longjmp`, only a variable that has not been set since the `setjmp` still has its value.
        if !self.calls_setjmp {
            graph.coalesce(&mut self.variables, params);
        }
        let stmts = graph.structure(&mut self.variables, params)?;
        self.name_variables(&stmts, params);
        Ok(Definition::Body(self.variables, stmts))
    }
}

/// A declaration names its variable outside any expression.
fn declared(stmts: &[Stmt]) -> Vec<usize> {
    let own = |stmt: &Stmt| match stmt {
        Stmt::Declare(variable, _) => vec![*variable],
        _ => stmt.blocks().into_iter().flat_map(|inner| declared(inner)).collect(),
    };
    stmts.iter().flat_map(own).collect()
}

/// Declares a variable whose address is taken.
pub fn in_memory(variables: &mut Vec<Variable>, name: &str, ty: Type) -> Expr {
    declare(variables, Variable { in_memory: true, ..Variable::new(name, ty) })
}
