//! LLVM's own `opt`, one call a step: the oracle for what an action does.

use std::collections::HashMap;

use super::Home;

/// Modules are bitcode files in the working folder.
pub struct Opt<'a> {
    home: &'a Home,
    pipelines: HashMap<String, String>,
    steps: usize,
}

impl<'a> Opt<'a> {
    /// The actions that `opt` lacks, or does not repeat exactly.
    pub const WITHOUT: &'static str = "--without gvn-sink,constprop";

    pub fn new(home: &'a Home) -> Self {
        let actions = home.table("actions").into_iter();
        Self {
            home,
            pipelines: actions.map(|[_, name, pipeline, _, _]| (name, pipeline)).collect(),
            steps: 0,
        }
    }

    pub fn step(&mut self, module: &str, action: &str) -> String {
        self.steps += 1;
        let (pipeline, next) = (&self.pipelines[action], format!("step{}.bc", self.steps));
        self.home
            .tool(&format!("opt-22 -preserve-bc-uselistorder=false -passes={pipeline} {module} -o {next}"));
        next
    }

    /// The module as text, without its file's name and the local names, which are no part of a state.
    pub fn print(&self, module: &str) -> String {
        let text = self.home.tool(&format!("opt-22 -discard-value-names -S {module}"));
        text.split_once('\n').unwrap().1.to_owned()
    }
}
