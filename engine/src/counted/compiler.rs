//! Turns instrumented modules into objects, as quickly as is worth it.
//!
//! Counts do not depend on the machine code, so most functions get the cheapest there is. A hot one would
//! lose more time running than that saves: its stack slots become registers, and it is compiled at -O1.

use phasemill_schema::outcome::{Failure, Status};

use crate::llvm::{Emitter, Level, Module, Passes, Pipeline};

#[derive(Default)]
pub struct Compiler {
    cold: Option<Emitter>,
    hot: Option<(Emitter, Passes, Pipeline)>,
}

/// Whether a function of `size` instructions that executes `executed` of them is hot. The figures are the
/// measured break-even, for a body that runs in a few states.
pub fn is_hot(size: usize, executed: u64) -> bool {
    executed > 10_000 * (size as u64 + 50)
}

impl Compiler {
    fn hot(&mut self, module: Module) -> Result<Vec<u8>, String> {
        let (emitter, passes, promote) = self.hot.get_or_insert_with(|| {
            let passes = Passes::default();
            let promote = passes.function_pipeline("sroa<preserve-cfg>").expect("LLVM has this pass");
            (Emitter::native(Level::HastyO1), passes, promote)
        });
        module.definitions().try_for_each(|function| passes.run_on_function(*promote, function))?;
        emitter.emit(module)
    }

    pub fn compile(&mut self, module: Module, hot: bool) -> Result<Vec<u8>, Failure> {
        crate::thread_locals::lower(&module);
        let object = match hot {
            true => self.hot(module),
            false => self.cold.get_or_insert_with(|| Emitter::native(Level::O0)).emit(module),
        };
        object.map_err(|message| Failure::new(Status::BuildFailed, message))
    }
}
