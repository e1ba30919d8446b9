//! Which bodies keep their IR from one job to the next. Any other has to be made again if it is needed.

use super::bodies::Function;

/// The most packed IR of one program to keep, which is about ten million instructions.
const KEPT_BYTES: usize = 128 << 20;

/// If there is too much, frees the half that was used longest ago.
pub fn prune(functions: &mut [Function]) {
    if functions.iter().map(|function| function.spare_bytes).sum::<usize>() <= KEPT_BYTES {
        return;
    }
    let mut spare = Vec::new();
    for function in &*functions {
        let kept = (0..).zip(&function.bodies).filter(|(_, body)| body.packed.is_some() && !body.pinned);
        spare.extend(kept.map(|(id, body)| (body.used_at, function.place, id)));
    }
    spare.sort_unstable();
    spare[..spare.len().div_ceil(2)].iter().for_each(|&(_, place, id)| functions[place].keep(id, None));
}
