//! Turns LLVM's names into identifiers that are distinct and mean nothing else.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Dialect;

const WORDS: &str = "ADVANCE ALIASED BITS NULL alignas alignof asm auto bool break case char const constexpr continue \
    default do double else enum extern f16 f32 f64 f80 f128 false float for goto i8 i16 i32 i64 i128 if inline \
    int linux long max_align_t nullptr nullptr_t offsetof ptr ptrdiff_t register restrict return short signed \
    size_t sizeof static static_assert struct switch thread_local true typedef typeof typeof_unqual u8 u16 u32 \
    u64 u128 union unix unreachable unsigned va_arg va_copy va_end va_list va_start void volatile wchar_t while";

const OPENCL_WORDS: &str = "constant generic global half kernel local pipe private read_only read_write uchar \
    uint ulong ushort vec_step write_only";

/// How clang and the passes name values that the programmer did not.
const TEMPORARIES: &str = "add agg and astype arraydecay arrayidx arrayinit bf bin broadcast call cmp coerce compoundliteral cond conv dec \
    div exitcond extractVec frombool idx idxprom inc incdec index indvar indvars invariant land lcssa lnot loadedv lor lsr mul \
    neg niter not or pre rem scevgep shl shr spec splat storedv storemerge sext sub switch tmp tobool vec vecinit vext wide xor";

/// The names in one scope.
pub struct Names {
    dialect: Dialect,
    taken: FxHashSet<String>,
    /// The last number that each stem was given.
    numbers: FxHashMap<String, usize>,
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_letter)
}

fn is_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// All of a name, such as `main_table` for `main.table`.
pub fn whole(name: &str) -> String {
    let words = name.split(|letter| !is_letter(letter)).filter(|word| !word.is_empty());
    Vec::from_iter(words.skip_while(|word| !is_identifier(word))).join("_")
}

/// What is left of a value's name without the endings that passes add: `sum` for `sum.07.lcssa`.
pub fn stem(name: &str) -> &str {
    name.split(|letter| !is_letter(letter)).find(|word| is_identifier(word)).unwrap_or("")
}

/// A name without the number that LLVM adds to make it unique.
pub fn unnumbered(name: &str) -> &str {
    name.trim_end_matches(|letter: char| letter.is_ascii_digit())
}

/// The name for a value's variable, and whether the programmer chose it.
pub fn of_value(name: &str) -> (&str, bool) {
    let stem = stem(name);
    let is_temporary = stem.is_empty() || TEMPORARIES.split(' ').any(|word| word == unnumbered(stem));
    match unnumbered(stem) {
        "retval" => ("result", true),
        "indvars" | "indvar" => ("i", false),
        "arrayidx" | "arraydecay" | "scevgep" | "incdec" => ("p", false),
        "idxprom" => ("index", false),
        "lcssa" | "pre" | "spec" | "storemerge" | "bf" => ("", false),
        _ => (stem, !is_temporary),
    }
}

impl Names {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, taken: FxHashSet::default(), numbers: FxHashMap::default() }
    }

    fn is_reserved(&self, name: &str) -> bool {
        let among =
            |words: &str, name: &str| words.contains(name) && words.split(' ').any(|word| word == name);
        let is_vector =
            |lane: &str| lane != name && among("i8x i16x i32x i64x u8x u16x u32x u64x f16x f32x f64x", lane);
        let is_opencl = || {
            let lane = ["2", "3", "4", "8", "16"].iter().find_map(|count| name.strip_suffix(count));
            let lanes = "bool char uchar short ushort int uint long ulong half float double";
            among(OPENCL_WORDS, name) || lane.is_some_and(|lane| among(lanes, lane))
        };
        among(WORDS, name)
            || name.ends_with("_unaligned")
            || is_vector(unnumbered(name))
            || self.dialect == Dialect::OpenCl && is_opencl()
    }

    /// Keeps a name from outside the scope from being hidden.
    pub fn avoid(&mut self, name: &str) {
        if !self.taken.contains(name) {
            self.taken.insert(name.to_owned());
        }
    }

    /// Takes exactly this name, if it is free.
    pub fn claim(&mut self, name: &str) -> bool {
        is_identifier(name) && !self.is_reserved(name) && self.taken.insert(name.to_owned())
    }

    /// `wanted`, with a number if it needs one. With no name to go by, it is `fallback` and a number.
    pub fn fresh(&mut self, wanted: &str, fallback: &str) -> String {
        if self.claim(wanted) {
            return wanted.to_owned();
        }
        let (stem, first) = if wanted.is_empty() { (fallback, 0) } else { (wanted, 1) };
        let joint = if unnumbered(stem) == stem { "" } else { "_" };
        loop {
            let number = self.numbers.entry(stem.to_owned()).or_insert(first);
            *number += 1;
            let name = format!("{stem}{joint}{number}");
            // Every number after `i32x` gives the name of a vector.
            let name = if stem.ends_with('x') && self.is_reserved(&name) { name + "_" } else { name };
            if self.claim(&name) {
                return name;
            }
        }
    }
}
