//! Writes a syntax tree as C or OpenCL C. Nothing here decides what the program does.

mod expr;
mod literals;
mod types;

use std::cell::RefCell;
use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::Dialect;
use crate::ir::{Float, Linkage};
use crate::tree::{Attribute, Definition, Expr, Global, Helper, Loop, Op, Stmt, Type, Unit, Variable};

/// A space at which a long line may be broken.
const GAP: char = '\u{1}';
const COLUMNS: usize = 100;
/// Deeper blocks are indented no further, or the text would grow with the square of the depth.
const DEEPEST_INDENT: usize = 40;

/// LLVM's memory has no types, its floats are not fused unasked, and an overflow is harmless until it is used.
const C_PRELUDE: &str = r#"#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#pragma clang diagnostic ignored "-Weverything"
#define ALIASED __attribute__((may_alias))
#else
#pragma GCC optimize("no-strict-aliasing", "wrapv", "fp-contract=off", "no-delete-null-pointer-checks")
#pragma GCC diagnostic ignored "-Waddress-of-packed-member"
#pragma GCC diagnostic ignored "-Wbuiltin-declaration-mismatch"
#pragma GCC diagnostic ignored "-Wdiscarded-array-qualifiers"
#pragma GCC diagnostic ignored "-Wdiscarded-qualifiers"
#define ALIASED
#endif
"#;

struct Printer<'a> {
    unit: &'a Unit,
    dialect: Dialect,
    /// Of the function in hand.
    variables: &'a [Variable],
    /// The types that have been spelt, as a set and in order.
    used: RefCell<(FxHashSet<Type>, Vec<Type>)>,
    macros: RefCell<BTreeSet<&'static str>>,
    out: String,
    depth: usize,
}

impl<'a> Printer<'a> {
    fn global(&self, place: usize) -> &'a Global {
        self.unit.globals[place].as_ref().expect("a global that is used is kept")
    }

    fn macro_(&self, name: &'static str) -> String {
        self.macros.borrow_mut().insert(name);
        name.to_owned()
    }

    fn line(&mut self, text: &str) {
        let indent = 4 * self.depth.min(DEEPEST_INDENT);
        let mut column = 0;
        for (number, piece) in text.split(GAP).enumerate() {
            let spaces = match number {
                0 => indent,
                _ if column + 1 + piece.len() <= COLUMNS.max(indent + 60) => 1,
                _ => {
                    self.out.push('\n');
                    column = 0;
                    indent + 8
                }
            };
            self.out.extend(std::iter::repeat_n(' ', spaces));
            self.out += piece;
            column += spaces + piece.len();
        }
        self.out.push('\n');
    }

    fn indented(&mut self, stmts: &[Stmt]) {
        self.depth += 1;
        stmts.iter().for_each(|stmt| self.stmt(stmt));
        self.depth -= 1;
    }

    /// A statement that has no blocks, without its semicolon.
    fn simple(&self, stmt: &Stmt) -> String {
        match stmt {
            Stmt::Declare(variable, value) => {
                let Variable { name, ty, align, space, .. } = &self.variables[*variable];
                let align = align.map(|align| format!(" __attribute__((aligned({align})))"));
                let value = value.as_ref().map(|value| format!(" = {}", self.initialiser(value)));
                self.declaration(self.space(*space), ty, name)
                    + &align.unwrap_or_default()
                    + &value.unwrap_or_default()
            }
            Stmt::Assign(target, value) => self.assignment(target, value),
            Stmt::Eval(call) if matches!(call.op, Op::Call | Op::Builtin(_) | Op::Helper(_)) => {
                self.expr(call).0
            }
            Stmt::Eval(value) => self.expr(&Expr::new(Op::Cast, Type::Void, [value.clone()])).0,
            Stmt::Break => "break".to_owned(),
            Stmt::Continue => "continue".to_owned(),
            Stmt::Return(None) => "return".to_owned(),
            Stmt::Return(Some(value)) => format!("return {}", self.assigned(value)),
            _ => "__builtin_unreachable()".to_owned(),
        }
    }

    fn branch(&mut self, mut stmt: &Stmt) {
        let mut start = "if";
        while let Stmt::If(condition, then, otherwise) = stmt {
            self.line(&format!("{start} ({}) {{", self.expr(condition).0));
            self.indented(then);
            if let [next @ Stmt::If(..)] = &otherwise[..] {
                (start, stmt) = ("} else if", next);
                continue;
            }
            if !otherwise.is_empty() {
                self.line("} else {");
                self.indented(otherwise);
            }
            break;
        }
        self.line("}");
    }

    fn repeat(&mut self, Loop { start, test, tests_last, steps, body }: &Loop) {
        let test = test.as_ref().map(|test| self.expr(test).0);
        let spaced = |text: String| if text.is_empty() { text } else { format!("{GAP}{text}") };
        let (opening, closing) = match test {
            Some(test) if *tests_last => ("do {".to_owned(), format!("}} while ({test});")),
            _ if start.is_none() && steps.is_empty() => {
                (format!("while ({}) {{", test.as_deref().unwrap_or("true")), "}".to_owned())
            }
            _ => {
                let start = start.as_ref().map_or_default(|start| self.simple(start));
                let steps = Vec::from_iter(steps.iter().map(|step| self.simple(step))).join(", ");
                (
                    format!("for ({start};{};{}) {{", spaced(test.unwrap_or_default()), spaced(steps)),
                    "}".to_owned(),
                )
            }
        };
        self.line(&opening);
        self.indented(body);
        self.line(&closing);
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::If(..) => self.branch(stmt),
            Stmt::Loop(it) => self.repeat(it),
            Stmt::Switch(value, cases) => {
                self.line(&format!("switch ({}) {{", self.count(value).0));
                let is_text = expr::is_byte(value);
                for case in cases {
                    let label = |bits: &u128| {
                        let label = Expr::leaf(Op::Literal(*bits), value.ty.clone());
                        let letter = label.constant().filter(|_| is_text).and_then(literals::character);
                        format!("case {}:", letter.unwrap_or_else(|| self.count(&label).0))
                    };
                    let labels = Vec::from_iter(case.labels.iter().map(label)).join(&GAP.to_string());
                    let is_block = case.body.is_empty()
                        || case.body.iter().any(|stmt| matches!(stmt, Stmt::Declare(..)));
                    self.line(&format!(
                        "{}{}",
                        if labels.is_empty() { "default:" } else { &labels },
                        if is_block { " {" } else { "" }
                    ));
                    self.indented(&case.body);
                    if is_block {
                        self.line("}");
                    }
                }
                self.line("}");
            }
            _ => self.line(&(self.simple(stmt) + ";")),
        }
    }

    /// A global's storage class, attributes, type and name.
    fn heading(&self, global: &Global, params: &[&str], is_definition: bool) -> String {
        let mut attributes = Vec::from_iter(global.attributes.iter().map(|attribute| match attribute {
            Attribute::Plain(text) => text.clone(),
            Attribute::Section(name) => format!("section({})", literals::string(name.as_bytes())),
            Attribute::Alias(target) => {
                let Global { symbol, name, .. } = self.global(*target);
                format!("alias({})", literals::string(symbol.as_ref().unwrap_or(name).as_bytes()))
            }
        }));
        attributes.extend((global.linkage == Linkage::Weak).then(|| "weak".to_owned()));
        let attributes = if attributes.is_empty() {
            String::new()
        } else {
            format!("__attribute__(({})){GAP}", attributes.join(", "))
        };
        let is_function = matches!(global.ty, Type::Function(_));
        let storage = match global.linkage {
            _ if global.is_kernel => "kernel ",
            Linkage::Internal => "static ",
            _ if !is_function && !is_definition => "extern ",
            _ => "",
        };
        let declared = match &global.ty {
            Type::Function(signature) => self.header(signature, &global.name, params),
            ty if global.constant && global.space == 0 => self.declaration("const ", ty, &global.name),
            ty => self.declaration(self.space(global.space), ty, &global.name),
        };
        let declared = if global.definition.is_none() { declared.replacen("[0]", "[]", 1) } else { declared };
        let symbol = global.symbol.as_ref().filter(|_| !(is_function && is_definition));
        let symbol = symbol.map(|symbol| format!(" __asm__({})", literals::string(symbol.as_bytes())));
        format!(
            "{attributes}{storage}{}{declared}{}",
            if global.thread_local { "__thread " } else { "" },
            symbol.unwrap_or_default()
        )
    }

    fn variable(&mut self, global: &Global, value: &Expr) {
        let heading = self.heading(global, &[], true);
        if value.is_zero() && !global.constant {
            return self.line(&(heading + ";"));
        }
        let line = format!("{heading} = {};", self.initialiser(value));
        if line.len() <= COLUMNS || value.op != Op::List || value.ty.is_vector() {
            return self.line(&line);
        }
        self.line(&format!("{heading} = {{"));
        let mut rows = Vec::<String>::new();
        for (part, text) in value.args.iter().map(|part| (part, self.initialiser(part) + ",")) {
            match rows.last_mut().filter(|row| part.op != Op::List && row.len() + text.len() + 5 <= COLUMNS) {
                Some(row) => *row += &format!(" {text}"),
                None => rows.push(text),
            }
        }
        rows.iter().for_each(|row| self.line(&format!("    {row}")));
        self.line("};");
    }

    fn helper(&mut self, name: &str, Helper { signature, body, types }: &Helper) {
        self.line(&format!("static inline {} {{", self.header(signature, name, &["a", "b", "c"])));
        let mut body = body.clone();
        for (place, ty) in types
            .iter()
            .enumerate()
            .filter(|(place, _)| body.contains(&format!("${place}")))
            .collect::<Vec<_>>()
        {
            body = body.replace(&format!("${place}"), &self.ty(ty));
        }
        body.lines().for_each(|line| self.line(&format!("    {line}")));
        self.line("}");
    }

    fn section(&mut self, write: impl FnOnce(&mut Self)) -> String {
        write(self);
        std::mem::take(&mut self.out)
    }

    fn prelude(&self) -> String {
        let mut prelude = C_PRELUDE.to_owned();
        if self.dialect == Dialect::OpenCl {
            prelude = "#pragma OPENCL FP_CONTRACT OFF\n".to_owned();
            for (float, bits) in [(Float::Half, 16), (Float::Double, 64)] {
                if self.used.borrow().1.iter().any(|ty| *ty.inner() == Type::Float(float)) {
                    prelude += &format!(
                        "#ifdef cl_khr_fp{bits}\n#pragma OPENCL EXTENSION cl_khr_fp{bits} : enable\n#endif\n"
                    );
                }
            }
            prelude.extend(self.aliases().then_some("#define ALIASED __attribute__((may_alias))\n"));
        }
        prelude.extend(self.macros.borrow().iter().map(|name| match (*name, self.dialect) {
            ("BITS", _) => "#define BITS(From, To, ...) ((union { From from; To to; }){__VA_ARGS__}.to)\n",
            (_, Dialect::C) => {
                "#define ADVANCE(p, n) ((__typeof__(&*(p)))((size_t)(p) + (size_t)(n) * sizeof *(p)))\n"
            }
            _ => "#define ADVANCE(Pointer, p, n) ((Pointer)((size_t)(p) + (size_t)(n) * sizeof *(p)))\n",
        }));
        prelude
    }
}

pub fn unit(unit: &Unit, dialect: Dialect) -> String {
    let (used, macros, out) = Default::default();
    let mut printer = Printer { unit, dialect, variables: &[], used, macros, out, depth: 0 };
    let globals = Vec::from_iter(
        unit.globals.iter().enumerate().filter_map(|(place, global)| Some((place, global.as_ref()?))),
    );
    let (variables, functions): (Vec<_>, Vec<_>) =
        globals.iter().partition(|(_, global)| !matches!(global.ty, Type::Function(_)));
    let (mut is_defined, mut is_early) = (vec![false; unit.globals.len()], vec![false; unit.globals.len()]);
    for (place, global) in variables.iter().chain(&functions) {
        is_defined[*place] = global.definition.is_some();
        is_early[*place] |=
            global.definition.is_none() || global.symbol.is_some() && matches!(global.ty, Type::Function(_));
        global.definition.iter().for_each(|definition| {
            definition.walk(&mut |expr| {
                if let Op::Global(used) = expr.op {
                    is_early[used] |= !is_defined[used];
                }
            })
        });
    }
    let mut sections = Vec::new();
    for is_ours in [false, true] {
        let mut chosen = Vec::from_iter(
            globals.iter().filter(|(place, it)| is_early[*place] && it.definition.is_some() == is_ours),
        );
        // Passes add and move declarations, which should not show as a change.
        chosen.sort_by_key(|(_, global)| &global.name);
        sections.push(printer.section(|it| {
            chosen.iter().for_each(|(_, global)| it.line(&(it.heading(global, &[], false) + ";")))
        }));
    }
    sections.push(printer.section(|printer| {
        for (_, global) in &variables {
            if let Some(Definition::Value(value)) = &global.definition {
                printer.variable(global, value);
            }
        }
    }));
    sections.extend(
        unit.helpers.iter().map(|(name, helper)| printer.section(|printer| printer.helper(name, helper))),
    );
    for (_, global) in functions {
        let Some(Definition::Body(variables, stmts)) = &global.definition else { continue };
        printer.variables = variables;
        sections.push(printer.section(|printer| {
            let names = Vec::from_iter(variables.iter().map(|variable| &*variable.name));
            printer.line(&(printer.heading(global, &names, true) + " {"));
            printer.indented(stmts);
            printer.line("}");
        }));
    }
    let definitions = printer.definitions();
    let all = [printer.prelude()].into_iter().chain(definitions).chain(sections);
    Vec::from_iter(all.filter(|section| !section.is_empty())).join("\n")
}
