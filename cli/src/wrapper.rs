//! `phasemill cc` and `phasemill c++`: clang, except that a source which a recipe names gets its passes.
//!
//! Such a source goes through clang's front end, a call of `opt` for each step, and clang's code generator, each
//! with the build's own flags. For `only`, which `opt` lacks, this process runs LLVM's passes itself. Nothing
//! here uses a server.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Context;
use phasemill_schema::action::{Action, Space};
use phasemill_schema::pipeline::{Form, Pass};

use crate::recipe::{self, Entry, Recipe};
use crate::stock::OPT;

/// A file to which the path of each source that a recipe names is added, with a NUL, once it has been compiled.
pub const TRACE_VARIABLE: &str = "PHASEMILL_RECIPE_TRACE";

/// The options whose value is the next word.
const TAKE_VALUE: &str = "-o -x -I -D -U -L -l -B -F -T -u -z -e -MF -MT -MQ -MJ -include -include-pch -imacros \
    -isystem -iquote -idirafter -isysroot -iprefix -iwithprefix -iwithprefixbefore -ivfsoverlay -cxx-isystem \
    -Xclang -Xlinker -Xassembler -Xpreprocessor -Xanalyzer -mllvm -target --sysroot --param --config -rpath \
    --serialize-diagnostics -dependency-file";

/// With one of these, no code is made.
const NO_CODE: [&str; 6] = ["-E", "-M", "-MM", "-fsyntax-only", "-###", "--analyze"];

/// How the flags start that need clang's own pipeline, or words that cannot be seen from here.
const NEED_CLANG: &str = "-emit- -flto -fsanitize -fprofile- -fcs-profile- -fmemory-profile -fcoverage- --coverage \
    -ftest-coverage -finstrument-functions -pg -fpass-plugin -fopenmp -Ofast -save-temps --save-temps -gsplit-dwarf @";

const NO_PASSES: [&str; 2] = ["-Xclang", "-disable-llvm-passes"];

struct Input<'a> {
    path: &'a OsString,
    /// What `-x` has made it.
    language: &'a OsStr,
    /// Its place among the words.
    place: usize,
}

/// A compiler's command line, taken apart.
struct Call<'a> {
    driver: &'static str,
    /// All but the inputs, `-o`, `-x`, `-c` and `-S`.
    flags: Vec<&'a OsStr>,
    inputs: Vec<Input<'a>>,
    output: Option<&'a OsStr>,
    /// `-c` or `-S`, unless it links.
    stop: Option<&'a OsStr>,
}

fn succeeds(command: &mut Command) -> anyhow::Result<bool> {
    let status =
        command.status().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    Ok(status.success())
}

/// The source's path with no link in it, and how to compile it, if a recipe says.
fn entry(source: &OsStr) -> anyhow::Result<Option<(PathBuf, Entry)>> {
    let Ok(source) = Path::new(source).canonicalize() else { return Ok(None) };
    let named = std::env::var_os(recipe::VARIABLE).filter(|path| !path.is_empty());
    let Some(path) = named.map(PathBuf::from).or_else(|| recipe::above(&source)) else { return Ok(None) };
    Ok(Recipe::read(&path)?.files.remove_entry(&source))
}

enum Step {
    Opt(Pass),
    /// A list of `only`, which `opt` lacks.
    Only(Vec<Form>),
}

fn steps(text: &str) -> anyhow::Result<Vec<Step>> {
    let forms = Action::all_forms(&Space::named("llvm")?.pipeline(text)?)?;
    let is_only = |form: &Form| matches!(form, Form::Only { .. });
    let step = |form| match form {
        Form::Pass(pass) if pass.is_stock() => Ok(Step::Opt(pass)),
        Form::Repeat { rounds: 1, body } if body.iter().all(is_only) => Ok(Step::Only(body)),
        Form::Only { .. } => Ok(Step::Only(vec![form])),
        _ => anyhow::bail!("stock LLVM cannot apply them"),
    };
    forms.into_iter().map(step).collect()
}

impl<'a> Call<'a> {
    fn read(driver: &'static str, words: &'a [OsString]) -> Self {
        let mut call = Self { driver, flags: Vec::new(), inputs: Vec::new(), output: None, stop: None };
        let (mut words, mut language) = (words.iter().enumerate(), OsStr::new("none"));
        while let Some((place, word)) = words.next() {
            let takes_value = TAKE_VALUE.split_whitespace().any(|option| word == option);
            let value = takes_value.then(|| words.next()).flatten().map(|(_, value)| &**value);
            match word.as_bytes() {
                [b'-', b'o', joined @ ..] => call.output = value.or(Some(OsStr::from_bytes(joined))),
                [b'-', b'x', joined @ ..] => language = value.unwrap_or(OsStr::from_bytes(joined)),
                b"-S" => call.stop = Some(word),
                b"-c" => call.stop = call.stop.or(Some(word)),
                [b'-', _, ..] | [b'@', ..] => call.flags.extend([&**word].into_iter().chain(value)),
                _ => call.inputs.push(Input { path: word, language, place }),
            }
        }
        call
    }

    fn has(&self, start: &str) -> bool {
        self.flags.iter().any(|flag| flag.as_bytes().starts_with(start.as_bytes()))
    }

    /// Whether a recipe is left aside. A build for debugging is, and so is what clang will refuse.
    fn is_plain(&self) -> bool {
        let level = self.flags.iter().rfind(|flag| flag.as_bytes().starts_with(b"-O"));
        self.flags.iter().any(|flag| NO_CODE.iter().any(|option| flag == option))
            || NEED_CLANG.split_whitespace().any(|start| self.has(start))
            || level.is_some_and(|level| *level == "-O0" || *level == "-Og")
            || self.stop.is_some() && self.output.is_some() && self.inputs.len() > 1
    }

    /// clang with the build's flags. Some are for other stages, which is no cause for a warning.
    fn clang(&self, entry: &Entry) -> Command {
        let mut command = Command::new(self.driver);
        command.args(&self.flags).arg(entry.level.to_string()).arg("-Qunused-arguments");
        command
    }

    /// What clang would call its output for `input`, with -c or -S.
    fn target(&self, input: &Input) -> PathBuf {
        let extension = if self.stop.is_some_and(|stop| stop == "-S") { "s" } else { "o" };
        let usual =
            || Path::new(Path::new(input.path).file_name().unwrap_or_default()).with_extension(extension);
        self.output.map_or_else(usual, PathBuf::from)
    }

    /// clang on the source itself. A dependency file has to name the build's own output, and lie beside it.
    fn front_end(&self, input: &Input, entry: &Entry) -> Command {
        let (mut command, target) = (self.clang(entry), self.target(input));
        if self.has("-MD") || self.has("-MMD") || self.has("-Wp,-M") {
            if !self.has("-MF") && !self.has("-Wp,-M") {
                command.arg("-MF").arg(target.with_extension("d"));
            }
            if !self.has("-MT") && !self.has("-MQ") {
                command.arg("-MQ").arg(target);
            }
        }
        command.arg("-x").args([input.language, input.path]);
        command
    }

    /// Says whether clang succeeded. If not, it has said why.
    fn compile(&self, input: &Input, entry: &Entry, scratch: &Path, output: &Path) -> anyhow::Result<bool> {
        let stop = self.stop.unwrap_or("-c".as_ref());
        let Some(text) = &entry.passes else {
            return succeeds(self.front_end(input, entry).arg(stop).arg("-o").arg(output));
        };
        let place = || format!("cannot use the recipe's passes for {}", input.path.display());
        let (steps, module) = (steps(text).with_context(place)?, scratch.join("module.bc"));
        if !succeeds(
            self.front_end(input, entry).args(NO_PASSES).args(["-emit-llvm", "-c", "-o"]).arg(&module),
        )? {
            return Ok(false);
        }
        let next = scratch.join("next.bc");
        for step in steps {
            let pass = match step {
                Step::Opt(pass) => pass,
                Step::Only(forms) => {
                    let bitcode = phasemill_engine::apply_only(&std::fs::read(&module)?, &forms);
                    std::fs::write(&module, bitcode.with_context(place)?)?;
                    continue;
                }
            };
            let mut opt = Command::new(OPT);
            opt.args(["-discard-value-names", "-preserve-bc-uselistorder=false", &format!("-passes={pass}")]);
            let done = succeeds(opt.arg(&module).arg("-o").arg(&next))?;
            anyhow::ensure!(
                done,
                "{}: `{pass}` failed; tune the file again, or take it out of the recipe",
                place()
            );
            std::fs::rename(&next, &module)?;
        }
        succeeds(self.clang(entry).args(NO_PASSES).arg(stop).arg(&module).arg("-o").arg(output))
    }
}

fn trace(source: &Path) -> anyhow::Result<()> {
    let Some(path) = std::env::var_os(TRACE_VARIABLE) else { return Ok(()) };
    let mut file = std::fs::File::options().append(true).open(path)?;
    Ok(file.write_all(&[source.as_os_str().as_bytes(), b"\0"].concat())?)
}

fn compile(driver: &'static str, words: &[OsString]) -> anyhow::Result<bool> {
    let (call, mut scratch) = (Call::read(driver, words), None);
    let mut rest: Vec<Vec<OsString>> = words.iter().map(|word| vec![word.clone()]).collect();
    let mut tuned = 0;
    let may_be_source =
        |input: &&Input| Path::new(input.path).extension().is_none_or(|end| end != "o" && end != "a");
    for input in call.inputs.iter().filter(|_| !call.is_plain()).filter(may_be_source) {
        let Some((source, entry)) = entry(input.path)? else { continue };
        let scratch = match &scratch {
            Some(scratch) => scratch,
            None => scratch.insert(tempfile::TempDir::with_prefix("phasemill-cc-")?),
        };
        let object = scratch.path().join(format!("{tuned}.o"));
        let output = if call.stop.is_some() { call.target(input) } else { object.clone() };
        if !call.compile(input, &entry, scratch.path(), &output)? {
            return Ok(false);
        }
        trace(&source)?;
        tuned += 1;
        rest[input.place] = match call.stop {
            Some(_) => Vec::new(),
            None => vec!["-xnone".into(), object.into(), "-x".into(), input.language.into()],
        };
    }
    if tuned > 0 && tuned == call.inputs.len() && call.stop.is_some() {
        return Ok(true);
    }
    succeeds(Command::new(driver).args((tuned > 0).then_some("-Qunused-arguments")).args(rest.concat()))
}

/// Does all that this process is for, if that is to be a compiler. Its words are clang's, so clap never sees them.
pub fn run() -> Option<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    let driver = match words.next()?.to_str()? {
        "cc" => "clang-22",
        "c++" => "clang++-22",
        _ => return None,
    };
    let succeeded = compile(driver, &Vec::from_iter(words)).unwrap_or_else(|error| {
        eprintln!("{}", crate::output::printable(&format!("phasemill: {error:#}")));
        false
    });
    Some(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
