//! Random choices that are hashes, so that no generator's algorithm is part of the results.

use crate::id::digest;

pub struct Dice {
    seed: [u8; 16],
    throws: u64,
}

impl Dice {
    pub fn new(seed: u64, program: &str, episode: u32) -> Self {
        let seed = digest([&seed.to_le_bytes()[..], program.as_bytes(), &episode.to_le_bytes()]);
        Self { seed: seed.to_le_bytes(), throws: 0 }
    }

    fn throw(&mut self) -> u128 {
        self.throws += 1;
        digest([&self.seed[..], &self.throws.to_le_bytes()])
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.throw() % end as u128) as usize
    }

    /// From 0, and less than 1.
    pub fn fraction(&mut self) -> f64 {
        (self.throw() >> 75) as f64 / (1u64 << 53) as f64
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    /// A place in `weights`, each as likely as its weight says.
    pub fn weighted(&mut self, mut weights: impl Iterator<Item = f64> + Clone) -> usize {
        let mut left = self.fraction() * weights.clone().sum::<f64>();
        let passes = |weight| {
            left -= weight;
            left < 0.0
        };
        weights.position(passes).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_decide_how_often_a_place_comes_up() {
        let (mut dice, mut counts) = (Dice::new(0, "a", 0), [0i32; 3]);
        (0..4000).for_each(|_| counts[dice.weighted([1.0, 0.0, 3.0].into_iter())] += 1);
        assert!((counts[0] - 1000).abs() < 100 && counts[1] == 0, "{counts:?}");
    }
}
