//! Other people's programs, taken from their Debian packages.

use super::Home;

pub const ZLIB_EXAMPLES: &str = "/usr/share/doc/zlib1g-dev/examples";
pub const CSMITH_FLAGS: &str = "--cflags=-I/usr/include/csmith";

impl Home {
    /// Each of the seeds 1 to 12 gives a program that ends within milliseconds.
    pub fn add_csmith(&self, folder: &str, seeds: &[u32]) {
        for seed in seeds {
            self.write(&format!("{folder}/csmith{seed}.c"), self.tool(&format!("csmith --seed {seed}")));
        }
    }

    /// With its default arguments each state would run for a second.
    pub fn add_enough(&self, folder: &str) {
        let manifest = format!("sources = '{ZLIB_EXAMPLES}/enough.c'\narguments = [30, 5, 9]");
        self.write(&format!("{folder}/enough/program.toml"), manifest);
    }

    pub fn add_stb_image(&self, folder: &str) {
        let source = "#define STB_IMAGE_IMPLEMENTATION\n#include <stb/stb_image.h>\n";
        self.write(&format!("{folder}/stb_image.c"), source);
    }

    pub fn add_zlib_examples(&self, folder: &str, names: &[&str]) {
        for name in names {
            self.copy(&format!("{ZLIB_EXAMPLES}/{name}.c"), &format!("{folder}/{name}.c"));
        }
    }
}
