//! `executed` and `profile` on random control-flow graphs, against a simulation of them.
//!
//! The graphs have irreducible loops, unreachable blocks, repeated edges and recursion. Every cycle calls
//! `draw`, which calls `exit` when its fuel is spent, so a run may end at any depth and in mid-block.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::Home;

const FUEL: u32 = 300;

const DRAW: &str = "
declare void @exit(i32)

define i32 @draw() {
  %fuel = load i32, ptr @fuel
  %left = sub i32 %fuel, 1
  store i32 %left, ptr @fuel
  %spent = icmp eq i32 %left, 0
  br i1 %spent, label %stop, label %go
stop:
  call void @exit(i32 0)
  unreachable
go:
  %number = mul i32 %left, 40503
  ret i32 %number
}

define i32 @main() {
  br label %again
again:
  call void @f0()
  call i32 @draw()
  br label %again
}
";

struct Block {
    /// Whether it adds a drawn number to the value that it was handed, rather than a constant.
    draws: bool,
    operator: &'static str,
    callee: Option<usize>,
    /// None for a return, one for a jump, two for a branch, and more for a switch, whose default is last.
    targets: Vec<usize>,
}

struct Program(Vec<Vec<Block>>);

impl Block {
    /// Only a block that draws may close a cycle of jumps or of calls.
    fn random(
        random: &mut impl RngExt,
        place: usize,
        blocks: usize,
        function: usize,
        functions: usize,
    ) -> Self {
        let draws = random.random_bool(0.5);
        let [targets, callees] =
            [(1, place, blocks), (0, function, functions)].map(|(first, own, end)| match draws {
                true => Vec::from_iter(first..end),
                false => Vec::from_iter(own + 1..end),
            });
        let wanted = *[0, 1, 1, 2, 2, 2, 2, 3, 5].choose(random).unwrap();
        let mut targets: Vec<_> = targets.sample(random, wanted).copied().collect();
        if targets.len() > 2 && random.random_bool(0.5) {
            targets.insert(0, targets[1]);
        }
        let callee = callees.choose(random).copied().filter(|_| random.random_bool(0.15));
        Self { draws, operator: ["add", "sub", "xor"].choose(random).unwrap(), callee, targets }
    }

    fn terminator(&self, place: usize) -> String {
        let choice = format!("%c{place} = urem i32 %v{place}, {}", self.targets.len());
        match &self.targets[..] {
            [] => "ret void".to_owned(),
            [to] => format!("br label %b{to}"),
            [yes, no] => {
                format!(
                    "{choice}\n%t{place} = icmp eq i32 %c{place}, 0\n\
                     br i1 %t{place}, label %b{yes}, label %b{no}"
                )
            }
            [cases @ .., default] => {
                let cases = cases.iter().enumerate().map(|(case, to)| format!("i32 {case}, label %b{to}"));
                format!(
                    "{choice}\nswitch i32 %c{place}, label %b{default} [{}]",
                    Vec::from_iter(cases).join(" ")
                )
            }
        }
    }
}

/// One for each edge into `place`.
fn predecessors(blocks: &[Block], place: usize) -> impl Iterator<Item = usize> {
    let edges =
        blocks.iter().enumerate().flat_map(|(from, block)| block.targets.iter().map(move |to| (from, *to)));
    edges.filter(move |(_, to)| *to == place).map(|(from, _)| from)
}

impl Program {
    fn random(seed: u64) -> Self {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let functions = random.random_range(1..5);
        let function = |function| {
            let blocks = random.random_range(2..14);
            (0..blocks).map(|place| Block::random(random, place, blocks, function, functions)).collect()
        };
        Self((0..functions).map(function).collect())
    }

    fn text(&self) -> String {
        let mut lines = vec![format!("@fuel = global i32 {FUEL}"), DRAW.to_owned()];
        for (function, blocks) in self.0.iter().enumerate() {
            lines.push(format!("define void @f{function}() {{"));
            for (place, block) in blocks.iter().enumerate() {
                lines.push(format!("b{place}:"));
                let inputs: Vec<_> =
                    predecessors(blocks, place).map(|from| format!("[%v{from}, %b{from}]")).collect();
                let (mut left, mut right) = ("1".to_owned(), "7".to_owned());
                if !inputs.is_empty() {
                    left = format!("%p{place}");
                    lines.push(format!("{left} = phi i32 {}", inputs.join(", ")));
                }
                if block.draws {
                    right = format!("%r{place}");
                    lines.push(format!("{right} = call i32 @draw()"));
                }
                lines.push(format!("%v{place} = {} i32 {left}, {right}", block.operator));
                lines.extend(block.callee.map(|callee| format!("call void @f{callee}()")));
                lines.push(block.terminator(place));
            }
            lines.push("}".to_owned());
        }
        lines.join("\n")
    }
}

/// Its methods return `None` once the program has exited.
struct Simulation {
    fuel: u32,
    profile: BTreeMap<String, u64>,
}

impl Simulation {
    fn flow(&mut self, names: &[&str]) {
        names.iter().for_each(|name| *self.profile.entry(format!("flow.{name}")).or_default() += 1);
    }

    /// Executes an instruction whose operands come from instructions of the kinds `producers`.
    fn execute(&mut self, kind: &str, producers: &[&str]) {
        let pairs = producers.iter().map(|producer| format!("{producer}->{kind}"));
        pairs.chain([format!("total.{kind}")]).for_each(|name| *self.profile.entry(name).or_default() += 1);
    }

    fn call(&mut self) {
        self.execute("call", &[]);
        self.flow(&["direct_calls", "function_entries", "blocks"]);
    }

    fn draw(&mut self) -> Option<u32> {
        self.call();
        self.fuel -= 1;
        self.execute("load", &[]);
        self.execute("sub", &["load"]);
        self.execute("store", &["sub"]);
        self.execute("icmp", &["sub"]);
        self.execute("condbr", &["icmp"]);
        if self.fuel == 0 {
            self.flow(&["branches_taken", "blocks", "library_calls"]);
            self.execute("call", &[]);
            return None;
        }
        self.flow(&["branches_not_taken", "blocks"]);
        self.execute("mul", &["sub"]);
        self.execute("ret", &["mul"]);
        Some(self.fuel * 40503)
    }

    /// Returns the next block, if there is one.
    fn leave(&mut self, block: &Block, value: u32) -> Option<usize> {
        let ways = block.targets.len();
        let way = value as usize % ways.max(1);
        match ways {
            0 => self.execute("ret", &[]),
            1 => {
                self.execute("br", &[]);
                self.flow(&["jumps"]);
            }
            2 => {
                self.execute("urem", &[block.operator]);
                self.execute("icmp", &["urem"]);
                self.execute("condbr", &["icmp"]);
                self.flow(&[if way == 0 { "branches_taken" } else { "branches_not_taken" }]);
            }
            _ => {
                self.execute("urem", &[block.operator]);
                self.execute("switch", &["urem"]);
                self.flow(&[if way + 1 == ways { "switch_defaults" } else { "switch_cases" }]);
            }
        }
        block.targets.get(way).copied()
    }

    fn function(&mut self, program: &Program, function: usize) -> Option<()> {
        self.call();
        let (blocks, mut place, mut value) = (&program.0[function], 0, 1_u32);
        loop {
            let block = &blocks[place];
            let right = if block.draws { self.draw()? } else { 7 };
            let producers = [(place > 0).then_some("phi"), block.draws.then_some("call")];
            self.execute(block.operator, &Vec::from_iter(producers.into_iter().flatten()));
            value = match block.operator {
                "add" => value.wrapping_add(right),
                "sub" => value.wrapping_sub(right),
                _ => value ^ right,
            };
            if let Some(callee) = block.callee {
                self.function(program, callee)?;
            }
            let Some(next) = self.leave(block, value) else { return Some(()) };
            if BTreeSet::from_iter(predecessors(blocks, next)).len() > 1 {
                self.flow(if block.targets.len() > 1 { &["merges", "critical_edges"] } else { &["merges"] });
            }
            self.flow(&["blocks"]);
            self.execute("phi", &[block.operator]);
            place = next;
        }
    }

    fn profile(program: &Program) -> BTreeMap<String, u64> {
        let mut simulation = Self { fuel: FUEL, profile: BTreeMap::new() };
        simulation.flow(&["function_entries", "blocks"]);
        loop {
            simulation.execute("br", &[]);
            simulation.flow(&["jumps", "merges", "blocks"]);
            if simulation.function(program, 0).and_then(|()| simulation.draw()).is_none() {
                return simulation.profile;
            }
        }
    }
}

#[test]
fn random_graphs_give_the_simulated_counts() {
    let home = Home::new();
    for seed in 0..100 {
        let program = Program::random(seed);
        home.write("graph.ll", program.text());
        let measured = home.eval("graph.ll --observe executed,profile");
        let mut profile: BTreeMap<String, u64> = serde_json::from_value(measured["profile"].clone()).unwrap();
        // In an irreducible graph, which edges lead back is a matter of choice.
        profile.retain(|name, _| name != "flow.back_edges" && name != "flow.loop_entries");

        let simulated = Simulation::profile(&program);
        assert_eq!(profile, simulated, "seed {seed} gave:\n{}", program.text());
        let totals = simulated.iter().filter(|(name, _)| name.starts_with("total."));
        assert_eq!(measured["executed"], totals.map(|(_, count)| count).sum::<u64>(), "seed {seed}");
    }
}
