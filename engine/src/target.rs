//! The processor that a program is compiled for.
//!
//! It is set in each function's attributes, as `clang -march` sets it. So passes and the code generator follow
//! it on either path, and it is part of the state.

use anyhow::{bail, ensure};
use phasemill_schema::TARGET_CPU;
use phasemill_schema::action::nearest;

use crate::llvm::{Value, processor};

/// How the names of the features start that the code generator uses unasked. Virtual machines hide many others.
const USED_UNASKED: &str = "sse ssse3 avx fma xop f16c bmi tbm lzcnt popcnt movbe adx gfni cx16 sahf egpr ndd ppx push2pop2 ccmp nf cf zu";

pub struct Target<'a> {
    pub cpu: &'a str,
    /// Each with its sign.
    pub features: Vec<&'a str>,
}

fn require_known(kind: &str, name: &str, known: &[String]) -> anyhow::Result<()> {
    let nearest = nearest(name, known.iter().map(String::as_str));
    ensure!(nearest == name, "LLVM knows no {kind} `{name}`; the nearest is `{nearest}`");
    Ok(())
}

impl Target<'_> {
    fn has(&self, feature: &str) -> bool {
        processor::has(self.cpu, &self.features.join(","), feature)
    }

    pub fn check(&self) -> anyhow::Result<()> {
        if self.cpu == "native" {
            bail!(
                "results may not depend on the machine, so name its processor: `{}`",
                processor::host_name()
            );
        }
        require_known("processor", self.cpu, &processor::processors())?;
        let known = processor::features();
        for feature in &self.features {
            require_known("feature", feature.strip_prefix(['+', '-']).unwrap_or("?"), &known)?;
        }
        ensure!(self.has("64bit"), "`{}` is not a 64-bit processor", self.cpu);
        Ok(())
    }

    /// The features that the function already has stay, since its code may need them.
    pub fn apply(&self, function: Value) {
        if self.cpu != TARGET_CPU {
            function.set_text_attribute("target-cpu", self.cpu.as_bytes());
            // The levels, such as x86-64-v3, are no processors to tune for.
            let tune: &[u8] = if self.cpu.starts_with(TARGET_CPU) { b"generic" } else { b"" };
            function.set_text_attribute("tune-cpu", tune);
        }
        let own = Some(function.text_attribute("target-features")).filter(|own| !own.is_empty());
        let all: Vec<_> =
            own.into_iter().chain(self.features.iter().map(|feature| feature.as_bytes())).collect();
        function.set_text_attribute("target-features", &all.join(&b','));
    }

    /// An illegal instruction would be the machine's fault, so it must never be stored as a crash.
    pub fn require_host(&self) -> anyhow::Result<()> {
        if self.cpu == TARGET_CPU && self.features.is_empty() {
            return Ok(());
        }
        let (known, mut lacking) = (processor::features(), processor::host_lacks());
        let is_used = |feature: &str| USED_UNASKED.split(' ').any(|start| feature.starts_with(start));
        lacking.retain(|feature| is_used(feature) && known.contains(feature) && self.has(feature));
        lacking.sort();
        ensure!(
            lacking.is_empty(),
            "this machine cannot run code for the target: it lacks {}",
            lacking.join(", ")
        );
        Ok(())
    }
}
