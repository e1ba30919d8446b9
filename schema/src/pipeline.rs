//! The pipeline language: its syntax tree, parser and printer. docs/pipelines.md describes it.
//!
//! Nothing here knows what a name means. [`crate::action`] replaces the names of actions by their pipelines,
//! and an engine hands whatever is left to LLVM.

use std::fmt::{self, Display};

/// The most rounds of `repeat` or `fixpoint`, and the bound of a `fixpoint` that states none.
pub const MAX_ROUNDS: u16 = 1000;
pub const DEFAULT_BOUND: u16 = 16;
pub const MAX_DEPTH: usize = 32;
pub const MAX_BYTES: usize = 1 << 20;

/// The names of the forms that are not passes.
pub const KEYWORDS: [&str; 3] = ["repeat", "fixpoint", "only"];

/// One item of a sequence.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Pass(Pass),
    Repeat { rounds: u16, body: Vec<Form> },
    Fixpoint { bound: u16, body: Vec<Form> },
    Only { function: String, body: Vec<Form> },
}

/// LLVM's own syntax: `name<parameters>(nested)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Pass {
    pub name: String,
    pub parameters: Option<String>,
    pub nested: Option<Vec<Pass>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{problem}, {place}")]
pub struct SyntaxError {
    problem: String,
    place: String,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.$".contains(c)
}

fn is_quotable(c: char) -> bool {
    c != '"' && !c.is_control()
}

/// Whether `only` can name this function.
pub fn can_name(function: &str) -> bool {
    !function.is_empty() && function.chars().all(is_quotable)
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn fail<T>(&self, problem: impl Display) -> Result<T, SyntaxError> {
        let column = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        let place = match self.rest {
            "" => "at the end of the pipeline".to_owned(),
            rest => format!("at character {column} of the pipeline (`{rest:.20}`)"),
        };
        Err(SyntaxError { problem: problem.to_string(), place })
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        taken
    }

    /// Skips white space and comments.
    fn skip(&mut self) {
        self.take(char::is_whitespace);
        while self.rest.starts_with('#') {
            self.take(|c| c != '\n');
            self.take(char::is_whitespace);
        }
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.skip();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<(), SyntaxError> {
        if self.eat(symbol) { Ok(()) } else { self.fail(format!("expected `{symbol}`")) }
    }

    /// Reads items up to a closing bracket or the end.
    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T, SyntaxError>) -> Result<Vec<T>, SyntaxError> {
        let mut items = Vec::new();
        loop {
            while self.eat(',') {}
            if self.rest.is_empty() || self.rest.starts_with(')') {
                return Ok(items);
            }
            items.push(item(self)?);
        }
    }

    /// Reads what is left inside a bracket, and closes it.
    fn body<T>(&mut self, item: fn(&mut Self) -> Result<T, SyntaxError>) -> Result<Vec<T>, SyntaxError> {
        if self.depth == MAX_DEPTH {
            return self.fail(format!("brackets nest more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let items = self.list(item)?;
        self.depth -= 1;
        if items.is_empty() { self.fail("expected a pass") } else { self.expect(')').map(|()| items) }
    }

    /// Old command lines of `opt` put a dash before each name.
    fn name(&mut self) -> &'a str {
        self.take(|c| c == '-');
        self.take(is_word)
    }

    fn pass(&mut self) -> Result<Pass, SyntaxError> {
        let name = self.name().to_owned();
        if name.is_empty() {
            return self.fail("expected a pass");
        } else if KEYWORDS.contains(&&*name) {
            return self.fail(format!("`{name}` cannot stand inside LLVM's brackets; put it around them"));
        }
        let parameters = self.eat('<').then(|| {
            let text = self.take(|c| c.is_whitespace() || c.is_ascii_graphic() && !"<>(),#".contains(c));
            self.expect('>').map(|()| text.split_whitespace().collect())
        });
        let parameters = parameters.transpose()?;
        let nested = self.eat('(').then(|| self.body(Self::pass)).transpose()?;
        Ok(Pass { name, parameters, nested })
    }

    fn rounds(&mut self) -> Result<u16, SyntaxError> {
        self.skip();
        let before = self.rest;
        match self.take(is_word).parse() {
            Ok(rounds @ 1..=MAX_ROUNDS) => Ok(rounds),
            _ => {
                self.rest = before;
                self.fail(format!("expected a number of rounds, from 1 to {MAX_ROUNDS}"))
            }
        }
    }

    fn function(&mut self) -> Result<String, SyntaxError> {
        self.eat('@');
        let quoted = self.eat('"');
        let name = self.take(if quoted { is_quotable } else { is_word });
        if name.is_empty() {
            return self.fail("expected the name of a function");
        } else if quoted {
            self.expect('"')?;
        }
        Ok(name.to_owned())
    }

    fn form(&mut self) -> Result<Form, SyntaxError> {
        let before = self.rest;
        let keyword = self.name();
        if !KEYWORDS.contains(&keyword) {
            self.rest = before;
            return self.pass().map(Form::Pass);
        }
        self.expect('(')?;
        self.skip();
        Ok(match keyword {
            "repeat" => Form::Repeat { rounds: self.rounds()?, body: self.body(Self::form)? },
            "only" => Form::Only { function: self.function()?, body: self.body(Self::form)? },
            _ => {
                let stated = self.rest.starts_with(|c: char| c.is_ascii_digit());
                let bound = if stated { self.rounds()? } else { DEFAULT_BOUND };
                Form::Fixpoint { bound, body: self.body(Self::form)? }
            }
        })
    }
}

pub fn parse(text: &str) -> Result<Vec<Form>, SyntaxError> {
    let mut parser = Parser { text, rest: text.trim_start_matches('\u{feff}'), depth: 0 };
    if text.len() > MAX_BYTES {
        return parser.fail(format!("more than {MAX_BYTES} bytes of text"));
    }
    let forms = parser.list(Parser::form)?;
    if parser.rest.is_empty() { Ok(forms) } else { parser.fail("this bracket closes nothing") }
}

/// Items with commas between them, as [`parse`] reads them.
pub fn print(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

impl Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)?;
        self.parameters.iter().try_for_each(|parameters| write!(f, "<{parameters}>"))?;
        self.nested.iter().try_for_each(|nested| write!(f, "({})", print(nested)))
    }
}

impl Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pass(pass) => pass.fmt(f),
            Self::Repeat { rounds, body } => write!(f, "repeat({rounds},{})", print(body)),
            Self::Fixpoint { bound, body } => write!(f, "fixpoint({bound},{})", print(body)),
            Self::Only { function, body } if function.chars().all(is_word) => {
                write!(f, "only({function},{})", print(body))
            }
            Self::Only { function, body } => write!(f, "only(\"{function}\",{})", print(body)),
        }
    }
}

impl Pass {
    /// Whether `wanted` holds for its name, or for that of any pass in its brackets.
    pub fn mentions(&self, wanted: &impl Fn(&str) -> bool) -> bool {
        wanted(&self.name) || self.nested.iter().flatten().any(|pass| pass.mentions(wanted))
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        self.mentions(&|name| names.contains(&name))
    }
}

impl Form {
    /// What a form applies. A pass has no such part.
    pub fn body(&self) -> &[Self] {
        match self {
            Self::Pass(_) => &[],
            Self::Repeat { body, .. } | Self::Fixpoint { body, .. } | Self::Only { body, .. } => body,
        }
    }

    /// This form and all those inside it, outermost first.
    pub fn walk(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.body().iter().flat_map(Self::walk)).collect()
    }

    pub fn as_pass(&self) -> Option<&Pass> {
        if let Self::Pass(pass) = self { Some(pass) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_way_of_typing_a_list_reads_the_same() {
        let clean = "sroa,function(gvn<no-pre;memdep>,dce),fixpoint(16,only(main,repeat(2,dse)))";
        for typed in [
            clean,
            " sroa , function ( gvn <no-pre; memdep>, dce ),, fixpoint(only(@main, repeat(2, dse))),",
            "\u{feff}sroa # first\r\nfunction(gvn<no-pre;memdep> dce)\r\nfixpoint(only(\"main\" repeat(2 dse)))",
            "-sroa --function(gvn<no-pre;memdep>,dce) fixpoint(16,only(main,repeat(2,-dse)))",
        ] {
            assert_eq!(print(parse(typed).unwrap()), clean, "{typed}");
        }
        assert_eq!(parse(" , "), Ok(Vec::new()));
    }

    #[test]
    fn an_error_names_its_cause_and_place() {
        for (text, expected) in [
            ("function(dce", "expected `)`, at the end"),
            ("dce),gvn", "closes nothing, at character 4"),
            ("default<O3,dce", "expected `>`, at character 11"),
            ("repeat(dce)", "from 1 to 1000, at character 8"),
            ("repeat(0,dce)", "from 1 to 1000"),
            ("fixpoint(1001,dce)", "from 1 to 1000"),
            ("only(main)", "expected a pass"),
            ("only(,dce)", "the name of a function"),
            ("function(repeat(2,dce))", "put it around them"),
            ("sroa;gvn", "expected a pass, at character 5"),
            (&"a(".repeat(100_000), "more than 32 deep"),
            (&"a,".repeat(MAX_BYTES), "bytes of text"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text:.40}: {error}");
        }
    }

    fn pick(random: &mut StdRng, words: &[&str]) -> String {
        (*words.choose(random).unwrap()).to_owned()
    }

    fn several<T>(random: &mut StdRng, depth: u32, item: fn(&mut StdRng, u32) -> T) -> Vec<T> {
        (0..random.random_range(1..4)).map(|_| item(random, depth - 1)).collect()
    }

    fn pass(random: &mut StdRng, depth: u32) -> Pass {
        Pass {
            name: pick(random, &["gvn", "loop-mssa", "mem2reg", "repeated", "only.", "7"]),
            parameters: random.random_bool(0.3).then(|| pick(random, &["", "O3", "a=1;no-b", "c[1|2]=\"3"])),
            nested: (depth > 0 && random.random_bool(0.3)).then(|| several(random, depth, pass)),
        }
    }

    fn form(random: &mut StdRng, depth: u32) -> Form {
        let rounds = random.random_range(1..=MAX_ROUNDS);
        let function = pick(random, &["main", "_Z1fv.1", "3", "-a", "@b", "operator()(a, b)", " é # "]);
        match random.random_range(0..if depth > 0 { 6 } else { 1 }) {
            1 => Form::Repeat { rounds, body: several(random, depth, form) },
            2 => Form::Fixpoint { bound: rounds, body: several(random, depth, form) },
            3 => Form::Only { function, body: several(random, depth, form) },
            _ => Form::Pass(pass(random, depth)),
        }
    }

    #[test]
    fn a_printed_tree_reads_back_and_a_damaged_one_is_read_or_refused() {
        let mut random = StdRng::seed_from_u64(1);
        let damage: Vec<_> = "(),<>\"@# \n-09a\0é".chars().collect();
        let mut verdicts = [0; 2];
        for _ in 0..5000 {
            let forms = several(&mut random, 4, form);
            assert_eq!(parse(&print(&forms)).as_ref(), Ok(&forms));

            let mut text: Vec<_> = print(&forms).chars().collect();
            let place = random.random_range(0..text.len());
            text.splice(place..place + random.random_range(0..2), damage.choose(&mut random).copied());
            let read = parse(&String::from_iter(text));
            read.iter().for_each(|forms| assert_eq!(parse(&print(forms)).as_ref(), Ok(forms)));
            verdicts[usize::from(read.is_ok())] += 1;
        }
        assert!(verdicts.iter().all(|count| *count > 500), "{verdicts:?}");
    }
}
