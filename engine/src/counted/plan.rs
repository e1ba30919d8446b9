//! How one body's counters turn into a profile and a cycle estimate.
//!
//! But for one charge, both are linear in the counts of the flow graph's edges and nodes, so a plan is a list of terms. It is
//! all that has to be kept of a body once its code is linked.

use phasemill_schema::features::{Flow, PROFILE_LEN, flow_counter, pair_counter, total_counter};

use super::cycles::{self, Charge};
use super::graph::{Graph, Solver, Way};
use crate::llvm::{Class, Counters, Inst, Linkage, Listing, Opcode, Value};
use crate::speculative::Guards;

/// Hundredths of a cycle are summed in the element after the profile's.
pub const CYCLES: usize = PROFILE_LEN;

/// The guards that were reached, and those that failed, follow it.
pub const GUARDS: usize = CYCLES + 1;
pub const FAILED_GUARDS: usize = CYCLES + 2;

pub type Totals = [u64; FAILED_GUARDS + 1];

const CONDITIONAL_BRANCH: u8 = 61;
const INTRINSIC: u8 = 62;
const MEMORY_INTRINSIC: u8 = 63;

/// Adds `weight` times one count to one total.
struct Term {
    count: u32,
    weight: u16,
    total: u16,
}

pub struct Plan {
    pub solver: Solver,
    terms: Vec<Term>,
    /// While it is being made: for each total, the place of its latest term, which the next may join.
    latest: Vec<u32>,
    /// How many calls have a counter for their bytes. Those counters follow the solver's.
    sized_calls: usize,
    /// The second edge of each two-way branch. The first is just before it.
    forks: Vec<u32>,
}

/// The number of bytes, if `inst` calls `memcpy` or one of its kind.
pub fn memory_length(listing: &Listing, inst: &Inst) -> Option<Value> {
    let name = listing.callee(inst)?.name();
    let name = name.strip_prefix(b"llvm.").unwrap_or(name).split(|letter| *letter == b'.').next()?;
    let is_sized = matches!(name, b"memcpy" | b"memmove" | b"memset" | b"memcmp" | b"bcmp");
    let length = listing.operands(inst).get(2).filter(|_| is_sized)?.value();
    length.ty().integer_width().map(|_| length)
}

/// The instruction's place in [`phasemill_schema::features::KINDS`].
fn kind(listing: &Listing, inst: &Inst) -> u8 {
    use Opcode::*;
    let opcode = inst.opcode as u8;
    match inst.opcode {
        Br if inst.operands().len() > 1 => CONDITIONAL_BRANCH,
        Call if listing.callee(inst).is_some_and(Value::is_intrinsic) => {
            memory_length(listing, inst).map_or(INTRINSIC, |_| MEMORY_INTRINSIC)
        }
        CleanupRet | CatchRet | CatchSwitch | CleanupPad | CatchPad | UserOp1 | UserOp2 => 60,
        // The rest keep LLVM's order, less the opcodes above and `ptrtoaddr`, which counts as `ptrtoint`.
        _ if inst.opcode <= Unreachable => opcode - 1,
        _ if inst.opcode <= PtrToInt => opcode - 4,
        _ if inst.opcode <= AddrSpaceCast => opcode - 5,
        _ if inst.opcode <= Select => opcode - 7,
        _ => opcode - 9,
    }
}

fn call_flow(listing: &Listing, inst: &Inst) -> Option<Flow> {
    let callee = listing.operands(inst).last().filter(|_| inst.opcode.is_call())?;
    let elsewhere = |function: Value| {
        function.is_declaration() || function.linkage() == Linkage::LLVMAvailableExternallyLinkage
    };
    match callee.class() {
        Class::Function if callee.value().is_intrinsic() => None,
        Class::Function if elsewhere(callee.value()) => Some(Flow::LibraryCalls),
        Class::Function | Class::Alias => Some(Flow::DirectCalls),
        Class::Assembly => None,
        _ => Some(Flow::IndirectCalls),
    }
}

/// The jumps that close a cycle in a depth-first walk from the entry.
fn back_edges(listing: &Listing, graph: &Graph) -> Vec<bool> {
    let mut back = vec![false; graph.edges.len()];
    let (mut seen, mut open) = (vec![false; listing.blocks().len()], vec![false; listing.blocks().len()]);
    let mut stack = vec![(0, listing.successors(0))];
    (seen[0], open[0]) = (true, true);
    while let Some((from, successors)) = stack.last_mut() {
        match successors.next() {
            Some(to) if open[to] => graph.jump(*from, to).into_iter().for_each(|edge| back[edge] = true),
            Some(to) if !seen[to] => {
                (seen[to], open[to]) = (true, true);
                stack.push((to, listing.successors(to)));
            }
            Some(_) => {}
            None => {
                open[*from] = false;
                stack.pop();
            }
        }
    }
    back
}

impl Plan {
    /// Plans for the listed body, and adds the counters to its copy, whose local values are `locals`.
    /// `allocate` is told how many counters there are and gives the number of the first.
    pub fn instrument<E>(
        listing: &Listing,
        unvisited: &[bool],
        locals: &[Option<Value>],
        counters: &Counters,
        allocate: impl FnOnce(usize) -> Result<usize, E>,
    ) -> Result<Self, E> {
        let graph = Graph::of(listing, unvisited);
        let mut plan = Self {
            solver: graph.solver(),
            terms: Vec::new(),
            latest: vec![0; FAILED_GUARDS + 1],
            sized_calls: 0,
            forks: Vec::new(),
        };
        let sized_calls = plan.add_instructions(listing, &graph);
        plan.add_jumps(listing, &graph);
        plan.latest = Vec::new();
        plan.terms.shrink_to_fit();

        let first = allocate(plan.counters())?;
        graph.instrument(&plan.solver, listing, locals, counters, first);
        for (counter, index) in (first + plan.solver.counters()..).zip(sized_calls) {
            let call = locals[listing.first_inst() + index].expect("a call that may run is copied");
            counters.add_before(call, counters.address(counter), call.operands().nth(2));
        }
        Ok(plan)
    }

    fn add(&mut self, count: usize, total: u16, mut weight: u64) {
        let latest = &mut self.latest[usize::from(total)];
        if let Some(term) = self.terms.get_mut(*latest as usize)
            && (term.count, term.total) == (count as u32, total)
            && let Ok(sum) = u16::try_from(u64::from(term.weight) + weight)
        {
            term.weight = sum;
            return;
        }
        while weight > 0 {
            let part = weight.min(u16::MAX.into());
            *latest = self.terms.len() as u32;
            self.terms.push(Term { count: count as u32, weight: part as u16, total });
            weight -= part;
        }
    }

    /// Returns the calls whose length has to be counted.
    fn add_instructions(&mut self, listing: &Listing, graph: &Graph) -> Vec<usize> {
        let kinds: Vec<_> = listing.insts().iter().map(|inst| kind(listing, inst)).collect();
        let charges = cycles::charges(listing);
        let mut sized_calls = Vec::new();
        let mut block = 0;
        self.add(0, flow_counter(Flow::FunctionEntries), 1);
        for (count, insts) in (graph.edges.len()..).zip(&graph.nodes) {
            while !insts.is_empty() && insts.start >= listing.blocks()[block].end {
                block += 1;
            }
            if graph.unvisited[count - graph.edges.len()] {
                continue;
            }
            for index in insts.clone() {
                let inst = &listing.insts()[index];
                self.add(count, flow_counter(Flow::Blocks), (index == listing.blocks()[block].start).into());
                self.add(count, total_counter(kinds[index]), 1);
                call_flow(listing, inst).into_iter().for_each(|flow| self.add(count, flow_counter(flow), 1));
                for (operand, entry) in inst.operands().enumerate() {
                    let Some(producer) = listing.producer(entry) else { continue };
                    // A phi consumes only the value of the edge that was taken.
                    let from =
                        (inst.opcode == Opcode::Phi).then(|| listing.block(inst.extras().start + operand));
                    let count = from.flatten().and_then(|from| graph.jump(from, block)).unwrap_or(count);
                    let repeated = from.is_some_and(|from| {
                        (0..operand).any(|earlier| listing.block(inst.extras().start + earlier) == from)
                    });
                    self.add(count, pair_counter(kinds[producer], kinds[index]), (!repeated).into());
                }
                let bytes = match memory_length(listing, inst)
                    .map(|length| length.as_integer().filter(|bytes| *bytes < 4096))
                {
                    Some(Some(bytes)) => Some((count, bytes)),
                    Some(None) => {
                        sized_calls.push(index);
                        Some((graph.edges.len() + graph.nodes.len() + sized_calls.len() - 1, 1))
                    }
                    None => None,
                };
                if let Some((count, bytes)) = bytes {
                    self.add(count, flow_counter(Flow::MemoryBytes), bytes);
                    self.add(count, CYCLES as u16, bytes * Charge::Byte.price());
                }
            }
            self.add(
                count,
                CYCLES as u16,
                charges[insts.clone()].iter().map(|(charge, times)| charge.price() * times).sum(),
            );
        }
        self.sized_calls = sized_calls.len();
        sized_calls
    }

    fn add_jumps(&mut self, listing: &Listing, graph: &Graph) {
        let (back, guards) = (back_edges(listing, graph), Guards::of(listing));
        // For each block: how many blocks it follows, how many it leads to, and whether it heads a loop.
        let mut blocks = vec![(0, 0, false); listing.blocks().len()];
        let jumps = graph.edges.iter().enumerate().filter_map(|(index, edge)| match edge.way {
            Way::Jump { from, to } => Some((index, from, to)),
            _ => None,
        });
        for (index, from, to) in jumps.clone() {
            blocks[to].0 += 1;
            blocks[from].1 += 1;
            blocks[to].2 |= back[index];
        }
        for (index, from, to) in jumps.filter(|(index, ..)| graph.may_run(*index)) {
            let (first, last) = (listing.successors(from).next(), || listing.successors(from).last());
            let terminator = listing.terminator(from);
            let flow = match terminator.opcode {
                Opcode::Br if terminator.operands().len() == 1 => Some(Flow::Jumps),
                Opcode::Br if last() == Some(to) => Some(Flow::BranchesTaken),
                Opcode::Br => Some(Flow::BranchesNotTaken),
                Opcode::Switch if first == Some(to) => Some(Flow::SwitchDefaults),
                Opcode::Switch => Some(Flow::SwitchCases),
                Opcode::Invoke if first != Some(to) => Some(Flow::Unwinds),
                _ => None,
            };
            let (merges, heads_loop) = (blocks[to].0 > 1, blocks[to].2);
            let flows = [
                flow,
                merges.then_some(Flow::Merges),
                (merges && blocks[from].1 > 1).then_some(Flow::CriticalEdges),
                heads_loop.then_some(if back[index] { Flow::BackEdges } else { Flow::LoopEntries }),
            ];
            flows.into_iter().flatten().for_each(|flow| self.add(index, flow_counter(flow), 1));
            self.add(index, CYCLES as u16, u64::from(back[index]) * Charge::BackEdge.price());
            if guards.is_guard(from) {
                self.add(index, GUARDS as u16, 1);
                self.add(index, FAILED_GUARDS as u16, guards.exit(to).is_some().into());
            }
            if terminator.opcode == Opcode::Br
                && blocks[from].1 == 2
                && graph.edges[index - 1].from == graph.edges[index].from
            {
                self.forks.push(index as u32);
            }
        }
    }

    /// For each block, whether `counters` show that it was never entered.
    pub fn unvisited(&self, counters: &[u64]) -> Box<[bool]> {
        let counts = self.solver.solve(counters);
        let blocks = self.terms.iter().filter(|term| term.total == flow_counter(Flow::Blocks));
        blocks.map(|term| counts[term.count as usize] == 0).collect()
    }

    pub fn counters(&self) -> usize {
        self.solver.counters() + self.sized_calls
    }

    /// Adds what `counters` show to `totals`. A program can scribble on its counters, so sums wrap.
    pub fn tally(&self, counters: &[u64], totals: &mut Totals) {
        let mut counts = self.solver.solve(counters);
        counts.extend(&counters[self.solver.counters()..]);
        let surprises = self.forks.iter().map(|edge| counts[*edge as usize - 1].min(counts[*edge as usize]));
        totals[CYCLES] = surprises.fold(totals[CYCLES], |sum, count| {
            sum.wrapping_add(count.wrapping_mul(Charge::Surprise.price()))
        });
        for term in &self.terms {
            let total = &mut totals[usize::from(term.total)];
            *total = total.wrapping_add(counts[term.count as usize].wrapping_mul(term.weight.into()));
        }
    }
}
