//! A state as C or OpenCL C.

use phasemill_schema::activity::Stage;
use phasemill_schema::architecture::Architecture;
use phasemill_schema::engine::Format;
use phasemill_source::{Dialect, Origin};

use crate::reference::State;
use crate::watch::Watch;

/// Passes forget what variables, structs and fields were called, so the program's `start` is asked for that.
pub fn write(watch: &Watch, start: &State, state: &State, format: Format) -> anyhow::Result<Vec<u8>> {
    watch.note(Stage::Other, 0);
    let is_kernel =
        format == Format::OpenCl || format == Format::Source && state.architecture == Architecture::Spir64;
    let dialect = if is_kernel { Dialect::OpenCl } else { Dialect::C };
    let mut module = start.module()?.plain(Vec::new());
    if state.bitcode != start.bitcode {
        let mut origin = Origin::new(module);
        module = state.module()?.plain(std::mem::take(&mut origin.structs));
        origin.rename(&mut module);
    }
    Ok(phasemill_source::translate(module, dialect)?.into_bytes())
}
