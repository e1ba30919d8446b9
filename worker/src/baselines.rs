//! Measures a program's baselines once for all the lanes that begin on it together. Each can take seconds.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use phasemill_schema::config::RunConfig;
use phasemill_schema::observation::Measurements;
use phasemill_schema::program::Program;
use tokio::sync::OnceCell;

use crate::Core;

/// After -O3 and after -Oz.
#[derive(Default)]
pub struct Baselines([OnceCell<Option<Measurements>>; 2]);

/// The baselines that some job holds and has yet to store, each by its run and position.
#[derive(Default)]
pub struct Unstored(Mutex<HashMap<(i32, i32), Weak<Baselines>>>);

impl Unstored {
    pub fn at(&self, place: (i32, i32)) -> Arc<Baselines> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, baselines| baselines.strong_count() > 0);
        all.get(&place).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::default();
            all.insert(place, Arc::downgrade(&new));
            new
        })
    }
}

impl Baselines {
    /// Neighbouring lanes begin with different ones.
    pub async fn measure(
        &self,
        core: &mut Core<'_>,
        program: &Arc<Program>,
        config: &RunConfig,
    ) -> anyhow::Result<[Option<Measurements>; 2]> {
        let mut measured = [None, None];
        for which in [core.lane % 2, 1 - core.lane % 2].map(usize::from) {
            let action = [&config.baselines.o3, &config.baselines.oz][which];
            let once = self.0[which].get_or_try_init(|| core.engine.baseline(program, config, action));
            measured[which] = once.await?.clone();
        }
        Ok(measured)
    }
}
