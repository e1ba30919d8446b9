//! Random graphs of any shape are structured, and then the graph and the tree are both run.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Graph, Node, Test};
use crate::tree::{Expr, Op, Stmt, Type, Variable};

const VARIABLES: usize = 4;
/// A run ends after this many calls, since a graph need not end.
const CALLS: usize = 120;

fn variable(number: usize) -> Expr {
    Expr::leaf(Op::Variable(number), Type::INT)
}

/// A call that is logged with its argument, and gives the next number of the run.
fn call(label: usize, argument: Expr) -> Expr {
    Expr::new(Op::Call, Type::INT, [Expr::int(label as i128), argument])
}

fn random_graph(random: &mut StdRng, count: usize) -> Graph {
    let node = |place: usize| {
        let mut any = || variable(random.random_range(0..VARIABLES));
        let (stmts, asked, mut body) = (
            [
                Stmt::Assign(any(), any()),
                Stmt::Assign(any(), call(place, any())),
                Stmt::Assign(any(), any().plus(1)),
            ],
            call(place, any()),
            Vec::new(),
        );
        body.extend(stmts.into_iter().filter(|_| random.random_ratio(1, 4)));
        let ways = [0, 1, 1, 2, 2, 2, 2, 2, 3, 5][random.random_range(0..10)];
        let ways = if place + 1 == count { 0 } else { ways.max(usize::from(place < 2)) };
        // Most edges lead a little way on, as in programs, and the others anywhere.
        let mut target = || match random.random_ratio(3, 4) {
            true => random.random_range(place + 1..count.min(place + 5)),
            false => random.random_range(1..count),
        };
        let mut targets = Vec::from_iter((0..ways).map(|_| target()));
        // Some graphs have long runs of checks that give up to one place.
        if count.is_multiple_of(4) && place + 4 < count && random.random_ratio(9, 10) {
            targets = vec![place + 1, count - 3];
        }
        let ways = targets.len();
        let test = match ways {
            0 | 1 => Test::None,
            2 => Test::Branch(asked.clone().compare("<", Expr::int(3))),
            _ => Test::Switch(asked.clone(), (0..ways as u128 - 1).map(|label| vec![label]).collect()),
        };
        let unique = random.random_ratio(1, 8);
        body.extend(
            unique.then(|| Stmt::Eval(Expr::builtin("barrier", Type::Void, [Expr::int(place as i128)]))),
        );
        match targets[..] {
            [] => body.push(Stmt::Return(Some(asked.args[1].clone()))),
            [next] if next <= place => body.push(Stmt::Eval(asked)),
            _ => {}
        }
        Node { body, test, targets, unique, name: String::new() }
    };
    Graph { nodes: (0..count).map(node).collect() }
}

enum Stop {
    Break,
    Continue,
    End,
}

struct Run {
    random: StdRng,
    /// Reading one that is not set fails the test.
    values: Vec<Option<i128>>,
    log: Vec<(i128, i128)>,
}

impl Run {
    fn new(seed: u64, variables: usize) -> Self {
        let values = (0..variables).map(|number| (number < VARIABLES).then_some(number as i128)).collect();
        Self { random: StdRng::seed_from_u64(seed), values, log: Vec::new() }
    }

    fn value(&mut self, expr: &Expr) -> Result<i128, Stop> {
        let mut arg = |place: usize| self.value(&expr.args[place]);
        Ok(match expr.op {
            Op::Variable(number) => self.values[number].expect("it is set"),
            Op::Literal(bits) => bits as i128,
            Op::Unary(_) => (arg(0)? == 0).into(),
            Op::Select => if arg(0)? != 0 { arg(1) } else { arg(2) }?,
            Op::Binary("&&") => (arg(0)? != 0 && arg(1)? != 0).into(),
            Op::Binary("||") => (arg(0)? != 0 || arg(1)? != 0).into(),
            Op::Binary("+") => arg(0)? + arg(1)?,
            Op::Binary(operator) => {
                let order = ['<', '=', '>'][(arg(0)?.cmp(&arg(1)?) as i8 + 1) as usize];
                if operator == "!=" { order != '=' } else { operator.contains(order) }.into()
            }
            _ => {
                let entry = (arg(0)?, arg(expr.args.len() - 1)?);
                self.log.push(entry);
                if self.log.len() == CALLS {
                    return Err(Stop::End);
                }
                self.random.random_range(0..6)
            }
        })
    }

    fn block(&mut self, stmts: &[Stmt]) -> Result<(), Stop> {
        stmts.iter().try_for_each(|stmt| self.stmt(stmt))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), Stop> {
        match stmt {
            _ if let Some((number, value)) = stmt.assignment() => {
                self.values[number] = Some(self.value(value)?)
            }
            Stmt::Declare(number, _) => self.values[*number] = None,
            Stmt::Eval(expr) => _ = self.value(expr)?,
            Stmt::If(condition, then, otherwise) => {
                let holds = self.value(condition)? != 0;
                self.block(if holds { then } else { otherwise })?
            }
            Stmt::Switch(value, cases) => {
                let value = self.value(value)? as u128;
                let first = cases.iter().position(|case| case.labels.contains(&value));
                let first = first.or(cases.iter().position(|case| case.labels.is_empty()));
                let ended =
                    cases[first.unwrap_or(cases.len())..].iter().try_for_each(|case| self.block(&case.body));
                return if let Err(Stop::Break) = ended { Ok(()) } else { ended };
            }
            Stmt::Loop(it) => {
                self.block(it.start.as_slice())?;
                let mut skips_test = it.tests_last;
                while std::mem::take(&mut skips_test)
                    || it.test.as_ref().map_or(Ok(1), |test| self.value(test))? != 0
                {
                    match self.block(&it.body) {
                        Err(Stop::Break) => break,
                        Err(Stop::End) => return Err(Stop::End),
                        _ => self.block(&it.steps)?,
                    }
                }
            }
            Stmt::Break => return Err(Stop::Break),
            Stmt::Continue => return Err(Stop::Continue),
            _ => {
                let result = self.value(stmt.exprs()[0])?;
                self.log.push((-1, result));
                return Err(Stop::End);
            }
        }
        Ok(())
    }

    fn graph(&mut self, graph: &Graph) -> Result<(), Stop> {
        let mut node = &graph.nodes[0];
        loop {
            self.block(&node.body)?;
            let value = node.test.expr().map(|test| self.value(test)).transpose()?;
            let way = match (&node.test, value) {
                (Test::Switch(_, labels), Some(value)) => (value as usize).min(labels.len()),
                _ => usize::from(value == Some(0)),
            };
            node = &graph.nodes[node.targets[way]];
        }
    }
}

/// Structures a random graph, checks the tree against it, and gives the number of calls in each.
fn check(seed: u64, count: usize) -> [usize; 2] {
    let graph = random_graph(&mut StdRng::seed_from_u64(seed), count);
    let mut variables = Vec::from_iter((0..VARIABLES).map(|_| Variable::new("", Type::INT)));
    let mut copy = Graph { nodes: graph.nodes.clone() };
    let start = (1..VARIABLES).map(|number| Stmt::Assign(variable(number), Expr::int(number as i128)));
    copy.nodes[0].body.splice(..0, start);
    copy.coalesce(&mut variables, 1);
    let tree = copy.structure(&mut variables, 1).unwrap();
    for run in 0..6 {
        let (mut expected, mut found) = (Run::new(run, VARIABLES), Run::new(run, variables.len()));
        assert!(
            matches!((expected.graph(&graph), found.block(&tree)), (Err(Stop::End), Err(Stop::End))),
            "seed {seed}"
        );
        assert_eq!(expected.log, found.log, "seed {seed}");
    }
    let (mut barriers, mut calls) = (Vec::new(), 0);
    let mut note = |expr: &Expr| match expr.op {
        Op::Builtin(_) => barriers.extend(expr.args[0].constant()),
        _ => calls += usize::from(expr.op == Op::Call),
    };
    tree.iter().for_each(|stmt| stmt.walk(&mut note));
    barriers.sort();
    assert!(barriers.windows(2).all(|pair| pair[0] != pair[1]), "seed {seed} copies a barrier");
    [graph.order().len(), calls]
}

#[test]
fn a_tree_does_what_its_graph_does_and_has_each_barrier_once() {
    for seed in 0..4000 {
        check(seed, 3 + seed as usize % 30);
    }
}

#[test]
fn a_long_run_of_checks_does_not_nest() {
    fn depth(stmts: &[Stmt]) -> usize {
        stmts.iter().flat_map(Stmt::blocks).map(|inner| 1 + depth(inner)).max().unwrap_or(0)
    }
    let (count, work) = (5000, |place| Stmt::Eval(call(place, variable(0))));
    let test = Test::Branch(variable(0).compare("<", call(0, variable(0))));
    let check = |place| Node {
        test: test.clone(),
        targets: vec![count + 1, place + 1],
        ..Node::jump(vec![work(place)], 0)
    };
    let end = Node { body: (0..9).map(work).chain([Stmt::Return(None)]).collect(), ..Node::default() };
    let graph =
        Graph { nodes: (0..count).map(check).chain([Node::jump(vec![work(0)], count + 1), end]).collect() };
    assert_eq!(depth(&graph.structure(&mut vec![Variable::new("", Type::INT)], 1).unwrap()), 2);
}

#[test]
fn a_tangled_graph_grows_by_no_more_than_a_constant_factor() {
    for (seed, count) in [(1, 101), (2, 101), (3, 1001), (4, 1001)] {
        let [nodes, calls] = check(seed, count);
        assert!(nodes > count / 4 && calls < 3 * nodes, "{nodes} nodes gave {calls} calls");
    }
}
