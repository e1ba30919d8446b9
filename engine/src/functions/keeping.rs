//! Which bodies keep their IR from one job to the next. Any other has to be made again if it is needed.

use super::bodies::Function;

/// The most packed IR of one program to keep, which is about twenty million instructions.
pub const KEPT_BYTES: usize = 128 << 20;

/// If there is more than `most_bytes`, frees the half that was used longest ago.
pub fn prune(functions: &mut [Function], most_bytes: usize) {
    if functions.iter().map(|function| function.spare_bytes).sum::<usize>() <= most_bytes {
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

#[cfg(test)]
mod tests {
    use phasemill_schema::job::Episode;

    use crate::functions::Functions;
    use crate::watch::Watch;

    #[test]
    fn bodies_that_were_freed_are_made_again_alike() {
        let passes = "sroa,instcombine,simplifycfg,reassociate,gvn,loop-rotate,jump-threading";
        let (watch, memo) =
            (Watch::unwatched(), || Functions::of_source("../corpus/programs/json-parser.c", passes).0);
        let job = |length: u16| {
            let actions = |number: u16| (0..length).map(|step| (number / 7 + step * number) % 7).collect();
            Vec::from_iter((0..49).map(|number| Episode::from_start(number.into(), actions(number))))
        };
        let spare =
            |memo: &Functions| memo.functions.iter().map(|function| function.spare_bytes).sum::<usize>();

        let (mut roomy, mut cramped) = (memo(), memo());
        for length in 2..8 {
            let expected = roomy.evaluate(&watch, &job(length)).unwrap().unwrap();
            assert_eq!(cramped.evaluate(&watch, &job(length)).unwrap().unwrap(), expected);
            assert_eq!(expected.traces.len(), 49);
            // Once nothing is left to make a body from but the start, and otherwise some of its ancestors.
            for _ in 0..if length == 4 { 32 } else { 1 } {
                super::prune(&mut cramped.functions, 0);
            }
            assert!(spare(&cramped) < spare(&roomy));
        }
    }
}
