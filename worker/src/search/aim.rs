//! What `tune` knows beforehand of each cost.

use phasemill_schema::action::Space;
use phasemill_schema::observation::Observation;

/// The actions that most often gain on -Oz, and those that do on -O3. They are tried first, and more often.
const FOR_SIZE: &str = "simplifycfg-late iroutliner gvn-hoist instcombine-full jump-threading gvn mergefunc \
    load-store-vectorizer speculative-execution scc-oz-module-inliner early-cse-memssa simplifycfg-eager \
    simplifycfg-sink sroa default<Oz> default<Os> default<O1> lto<Oz> function-simplification<Oz> instcombine reg2mem \
    licm sink mergereturn nary-reassociate break-crit-edges loop-rotate lower-switch flatten-cfg \
    drop-unnecessary-assumes gvn-split-backedge correlated-propagation";
const FOR_SPEED: &str = "prune-cold specialize-value hoist-guards inline-max default<O3> lto<O3> loop-unroll-runtime \
    gvn licm loop-unswitch irce dfa-jump-threading jump-threading simplifycfg-eager gvn-hoist slp-vectorizer \
    instcombine sroa inline function-simplification<O3> loop-versioning-licm loop-reduce sink early-cse-memssa \
    module-inline";

/// What may take the place of -Oz's pipeline, the likeliest first. Much of what that does cannot be undone, and a
/// climb is slow to find another by chance.
const OPENINGS: [&str; 11] = [
    "inline default<O1>",
    "inferattrs inline sroa iroutliner function-simplification<Oz> globaldce",
    "default<Oz>",
    "function-simplification<Oz> default<O2>",
    "lto<Oz>",
    "sroa iroutliner default<O1>",
    "default<O1>",
    "sroa early-cse simplifycfg-late gvn-hoist default<O2>",
    "iroutliner lto<Oz>",
    "inline scc-oz-module-inliner globaldce",
    "sroa iroutliner default<Oz>",
];
/// What functions get orders of their own after, the likeliest first. On unoptimised code, `inline` takes little but
/// the functions that have one caller. Little is left to gain after a stock pipeline.
const GROUNDS: [&str; 4] = [
    "inferattrs inline sroa iroutliner ipsccp globalopt deadargelim globaldce function-attrs rpo-function-attrs",
    "inferattrs inline sroa ipsccp globalopt deadargelim globaldce function-attrs early-cse simplifycfg iroutliner",
    "inferattrs inline sroa ipsccp globalopt deadargelim globaldce function-attrs rpo-function-attrs",
    "inferattrs sroa early-cse simplifycfg ipsccp globalopt function-attrs inline deadargelim globaldce iroutliner",
];
/// The actions that most often gain on a function there.
const FOR_ORDERS: &str = "instcombine-full instcombine simplifycfg-late jump-threading load-store-vectorizer \
    correlated-propagation gvn gvn-no-pre gvn-split-backedge early-cse early-cse-memssa simplifycfg-sink \
    simplifycfg-eager licm break-crit-edges tailcallelim speculative-execution loop-rotate gvn-hoist sroa dse \
    separate-const-offset-from-gep reassociate loop-deletion";
/// What orders are first judged with, beside nothing.
const AFTER_ORDERS: &str = "iroutliner mergefunc deadargelim globaldce simplifycfg-late";
/// What an opening is first judged with.
const SEQUEL: &str =
    "iroutliner gvn-hoist simplifycfg-late instcombine-full jump-threading default<O1> simplifycfg-late";

/// It has only actions that the search may pick.
pub struct Aim {
    pub likely: Vec<u16>,
    pub openings: Vec<Vec<u16>>,
    pub sequel: Vec<u16>,
    pub grounds: Vec<Vec<u16>>,
    pub for_orders: Vec<u16>,
    pub after_orders: Vec<u16>,
    /// A measurement's work, in steps.
    pub measuring: f64,
    /// The share of the cost that each further step has to gain. Without it, sequences grow long and slow to
    /// evaluate for next to nothing.
    pub toll: f64,
}

impl Aim {
    pub fn of(reward: Observation, space: &Space, choices: &[u16]) -> Self {
        let find = |name| space.number(name).filter(|action| choices.contains(action));
        let some = |names: &'static str| names.split(' ').filter_map(find).collect();
        let (likely, openings, measuring, toll) = match reward {
            Observation::IrCount => (FOR_SIZE, &OPENINGS[..], 0.0, 2e-5),
            Observation::TextSize => (FOR_SIZE, &OPENINGS[..], 10.0, 2e-5),
            _ => (FOR_SPEED, &[][..], 10.0, 5e-4),
        };
        let openings = openings.iter().filter_map(|names| names.split(' ').map(find).collect()).collect();
        let (grounds, for_orders, after_orders) =
            (GROUNDS.map(some).into(), some(FOR_ORDERS), some(AFTER_ORDERS));
        Self {
            likely: some(likely),
            openings,
            sequel: some(SEQUEL),
            grounds,
            for_orders,
            after_orders,
            measuring,
            toll,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_an_action() {
        let space = Space::named("speculative").unwrap();
        for name in [FOR_SIZE, FOR_SPEED, SEQUEL, FOR_ORDERS, AFTER_ORDERS]
            .iter()
            .chain(&OPENINGS)
            .chain(&GROUNDS)
            .flat_map(|names| names.split(' '))
        {
            assert!(space.index(name).is_ok(), "{name}");
        }
    }
}
