//! A state as C or OpenCL C.

use phasemill_schema::activity::Stage;
use phasemill_schema::architecture::Architecture;
use phasemill_schema::engine::Format;
use phasemill_source::Dialect;

use crate::reference::State;
use crate::watch::Watch;

/// Passes forget what structs and their fields were called, so the program's `start` is asked for that.
pub fn write(watch: &Watch, start: &State, state: &State, format: Format) -> anyhow::Result<Vec<u8>> {
    watch.note(Stage::Other, 0);
    let is_kernel =
        format == Format::OpenCl || format == Format::Source && state.architecture == Architecture::Spir64;
    let dialect = if is_kernel { Dialect::OpenCl } else { Dialect::C };
    let mut module = start.module()?.plain(Vec::new());
    if state.bitcode != start.bitcode {
        module.study_structs();
        module = state.module()?.plain(module.structs);
    }
    Ok(phasemill_source::translate(module, dialect)?.into_bytes())
}
