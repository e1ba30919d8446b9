//! Has an engine search for an order for each function, and makes one step of what it finds.

use std::sync::Arc;

use phasemill_schema::action::Action;
use phasemill_schema::activity::Stage;
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::pipeline::{self, Form};
use phasemill_schema::program::Program;
use phasemill_schema::search::{Order, Ordered, Ordering, own_step};

use super::lab::Lab;
use crate::Engine;

/// The most passes in one step. By name, they still fit in one argument of a command.
const MOST_PASSES: usize = 4000;

/// A search from one state.
pub struct Session {
    /// It starts at that state.
    program: Arc<Program>,
    ordering: Ordering,
    is_lone: bool,
    pub is_spent: bool,
}

/// Whether it is LLVM's, and a pipeline can name it.
fn is_plain(action: &Action) -> bool {
    let is_stock = |forms: Vec<Form>| matches!(&forms[..], [Form::Pass(pass)] if pass.is_stock());
    pipeline::parse(&action.name).is_ok_and(|forms| pipeline::print(&forms) == action.name && is_stock(forms))
        && action.forms().is_ok_and(is_stock)
}

impl Session {
    /// Goes on from `earlier`, at the state that `actions` lead to. There is none if they fail.
    pub async fn begin(
        lab: &Lab<'_>,
        engine: &mut Engine,
        actions: &[u16],
        (mut choices, likely): (Vec<u16>, Vec<u16>),
        earlier: Vec<Order>,
        seed: u64,
    ) -> anyhow::Result<Option<Self>> {
        let steps = ReplayStep::along(&lab.space.actions, actions, &[]);
        let Ok(built) = engine.replay(&lab.program, steps, lab.measure([]), None).await? else {
            return Ok(None);
        };
        let program = Arc::new(Program { module: built.module, ..Program::clone(&lab.program) });
        let (actions, reward, level) =
            (lab.config.space.actions.clone(), lab.config.reward, lab.config.measure.setup.level);
        choices.retain(|choice| is_plain(&actions[usize::from(*choice)]));
        let ordering = Ordering { actions, choices, likely, reward, level, seed, earlier };
        Ok(Some(Self { program, ordering, is_lone: false, is_spent: false }))
    }

    /// It counts as one evaluation.
    pub async fn take_turn(&mut self, lab: &mut Lab<'_>, engine: &mut Engine) -> anyhow::Result<()> {
        lab.count += 1;
        let choices = self.ordering.choices.len();
        match engine.order(&self.program, &self.ordering, &lab.measure([]).limits).await? {
            Ok(Some(Ordered { orders, is_lone, is_spent })) => {
                (self.ordering.earlier, self.is_lone, self.is_spent) = (orders, is_lone, is_spent)
            }
            // The next engine goes on without the action that this one died of.
            Err(attempt) if attempt.stage == Stage::Pass => {
                self.ordering.choices.retain(|choice| *choice != attempt.action);
                self.is_spent = self.ordering.choices.len() == choices;
            }
            _ => self.is_spent = true,
        }
        Ok(())
    }

    /// The actions that stand for what has been found, and the orders themselves. Only a module of several
    /// functions needs a new action.
    pub fn end(self, lab: &mut Lab<'_>) -> (Vec<u16>, Vec<Order>) {
        let mut orders = self.ordering.earlier;
        if let ([order], true) = (&orders[..], self.is_lone) {
            return (order.actions.clone(), orders);
        }
        if orders.iter().map(|order| order.actions.len()).sum::<usize>() > MOST_PASSES {
            orders.sort_by_key(|order| std::cmp::Reverse(order.gain / order.actions.len() as u64));
            let mut passes = 0;
            orders.retain(|order| {
                passes += order.actions.len();
                passes <= MOST_PASSES
            });
        }
        let step = (!orders.is_empty()).then(|| own_step(&lab.config.space, &orders));
        (step.and_then(|step| lab.add_own(step)).into_iter().collect(), orders)
    }
}
