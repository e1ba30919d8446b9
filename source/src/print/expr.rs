//! Spells expressions, without the parentheses and the casts that C would supply.

use super::literals::{character, digits, string};
use super::{GAP, Printer};
use crate::Dialect;
use crate::tree::{Expr, Op, Type};

/// Text, and how tightly its outermost operator binds.
pub struct Spelt(pub String, u8);

const POSTFIX: u8 = 15;
const PREFIX: u8 = 14;
const SUM: u8 = 12;
const SHIFT: u8 = 11;
const CHOICE: u8 = 3;

fn precedence(operator: &str) -> u8 {
    match operator {
        "*" | "/" | "%" => 13,
        "+" | "-" => SUM,
        "<<" | ">>" => SHIFT,
        "<" | "<=" | ">" | ">=" => 10,
        "==" | "!=" => 9,
        "&" => 8,
        "^" => 7,
        "|" => 6,
        "&&" => 5,
        _ => 4,
    }
}

impl Spelt {
    fn at_least(self, least: u8) -> String {
        if self.1 < least { format!("({})", self.0) } else { self.0 }
    }

    fn number(text: String) -> Self {
        let binds = if text.starts_with('-') { PREFIX } else { POSTFIX };
        Self(text, binds)
    }

    fn prefixed(self, operator: &str) -> Self {
        let least = if self.0.starts_with(operator) && operator == "-" { POSTFIX } else { PREFIX };
        Self(format!("{operator}{}", self.at_least(least)), PREFIX)
    }
}

/// It also has the parentheses that few readers can do without.
fn infix(a: Spelt, operator: &str, b: Spelt) -> Spelt {
    let own = precedence(operator);
    let least = match operator {
        "<<" | ">>" | "&" | "^" | "|" => PREFIX,
        "==" | "!=" | "<" | "<=" | ">" | ">=" => SHIFT,
        "||" => own + 2,
        _ => own + 1,
    };
    let chains = !matches!(own, 9..=SHIFT);
    let (left, right) =
        (if a.1 == own && chains { own } else { least }, if b.1 == own && own <= 5 { own } else { least });
    let gap = if own <= 8 || own == SUM { GAP } else { ' ' };
    Spelt(format!("{} {operator}{gap}{}", a.at_least(left), b.at_least(right)), own)
}

fn promoted(ty: &Type) -> Type {
    if ty.integer().is_some_and(|(bits, _)| bits < 32) { Type::INT } else { ty.clone() }
}

/// The type that C's usual arithmetic conversions give two integers.
fn common(a: &Type, b: &Type) -> Type {
    [promoted(a), promoted(b)]
        .into_iter()
        .max_by_key(|ty| ty.integer().map(|(bits, signed)| (bits, !signed)))
        .expect("there are two")
}

/// What a cast between integers converts.
fn uncast(expr: &Expr) -> Option<&Expr> {
    expr.args.first().filter(|inner| {
        expr.op == Op::Cast && inner.ty.integer().is_some() && matches!(expr.ty, Type::Int { .. })
    })
}

/// Without the casts that change no value.
fn widened(expr: &Expr) -> &Expr {
    uncast(expr).filter(|inner| inner.ty.fits(&expr.ty)).map_or(expr, widened)
}

/// The value of a literal that can be written as a plain `int`.
fn small(expr: &Expr) -> Option<i128> {
    let fits =
        |value: &i128| value.unsigned_abs() <= i32::MAX as u128 && (*value >= 0 || expr.ty.is_signed());
    expr.constant().filter(|value| fits(value) && expr.ty != Type::Bool)
}

pub fn is_byte(expr: &Expr) -> bool {
    // A field of one byte is more often a tag than a letter.
    let bare =
        uncast(widened(expr)).filter(|inner| inner.ty.is_like(&widened(expr).ty)).unwrap_or(widened(expr));
    matches!(bare.ty, Type::Int { bits: 8, .. }) && !matches!(bare.op, Op::Member(_) | Op::Literal(_))
}

/// One way to write an operand.
#[derive(Clone, Copy)]
enum Form<'a> {
    Small(i128),
    Whole(&'a Expr),
}

impl Form<'_> {
    fn ty(&self) -> &Type {
        const INT: &Type = &Type::INT;
        if let Self::Whole(expr) = self { &expr.ty } else { INT }
    }

    fn fits(&self, ty: &Type) -> bool {
        matches!(self, Self::Small(0..)) || self.ty().fits(ty)
    }
}

/// The ways to write an operand, barest first. With `wraps`, a cast may be left out that changes the value.
fn forms(expr: &Expr, wraps: bool) -> impl Iterator<Item = Form<'_>> {
    let bare = uncast(expr).filter(|_| wraps && promoted(&expr.ty) == expr.ty).map_or(widened(expr), widened);
    small(expr).map(Form::Small).into_iter().chain([Form::Whole(bare), Form::Whole(expr)])
}

impl Printer<'_> {
    fn form(&self, form: Form, is_pattern: bool) -> Spelt {
        match form {
            Form::Small(value) => Spelt::number(digits(value, is_pattern)),
            Form::Whole(Expr { op: Op::Literal(bits), ty, .. }) if ty.integer().is_some() => {
                Spelt::number(self.integer(*bits, ty, is_pattern))
            }
            Form::Whole(expr) => self.expr(expr),
        }
    }

    /// A null pointer, for a place where C will give it its type.
    fn null(&self, expr: &Expr) -> Option<Spelt> {
        let is_null = expr.op == Op::Literal(0) && expr.ty.space().is_some() && self.dialect == Dialect::C;
        is_null.then(|| Spelt("NULL".to_owned(), POSTFIX))
    }

    /// Two operands of one type, which C will convert to a common one.
    fn pair(&self, operator: &str, a: &Expr, b: &Expr) -> [Spelt; 2] {
        if a.ty.integer().is_none() {
            let is_free = a.op != b.op;
            return [a, b].map(|it| self.null(it).filter(|_| is_free).unwrap_or_else(|| self.expr(it)));
        }
        let (wraps, is_pattern) =
            (matches!(operator, "+" | "-" | "*" | "&" | "|" | "^"), matches!(operator, "&" | "|" | "^"));
        let is_comparison = matches!(precedence(operator), 9 | 10);
        let mut pairs = forms(b, wraps).flat_map(|b| forms(a, wraps).map(move |a| [a, b]));
        let found = pairs.find(|forms| {
            let ty = common(forms[0].ty(), forms[1].ty());
            ty == promoted(&a.ty) || is_comparison && forms.iter().all(|form| form.fits(&ty))
        });
        let [left, right] = found.expect("both may be written whole").map(|form| self.form(form, is_pattern));
        let letter = b.constant().filter(|_| precedence(operator) == 9 && is_byte(a)).and_then(character);
        [left, letter.filter(|_| widened(a).ty == a.ty || small(b).is_some()).map_or(right, Spelt::number)]
    }

    /// An operand that C will promote, and nothing more.
    fn alone(&self, expr: &Expr) -> Spelt {
        let found = forms(expr, false).find(|form| promoted(form.ty()) == promoted(&expr.ty));
        self.form(found.expect("it may be written whole"), false)
    }

    /// An integer of which only the value matters.
    pub fn count(&self, expr: &Expr) -> Spelt {
        self.form(forms(expr, false).next().expect("it may be written whole"), false)
    }

    fn index(&self, expr: &Expr) -> Spelt {
        let is_as_wide = |inner: &&Expr| inner.ty.is_like(&expr.ty) && self.unit.pointer_bits == 64;
        self.count(uncast(expr).filter(is_as_wide).unwrap_or(expr))
    }

    /// A value that C will convert to its type, as by assignment.
    pub fn assigned(&self, expr: &Expr) -> String {
        let is_plain =
            |ty: &Type| ty.space().is_some() && !matches!(ty.inner(), Type::Volatile(_) | Type::Unaligned(_));
        match (&expr.op, expr.args.first()) {
            (Op::Cast, Some(inner)) if is_plain(&inner.ty) && inner.ty.space() == expr.ty.space() => {
                let is_text =
                    *inner.ty.inner() == Type::Char && matches!(expr.ty.inner(), Type::Int { bits: 8, .. });
                let is_free = *expr.ty.inner() == Type::Void || *inner.ty.inner() == Type::Void || is_text;
                self.expr(if is_free { inner } else { expr }).0
            }
            _ if let Some(null) = self.null(expr) => null.0,
            _ if expr.ty.integer().is_some() => self.count(uncast(expr).unwrap_or(expr)).0,
            _ => self.expr(expr).0,
        }
    }

    /// An argument whose type picks an overload, or is not known to the callee.
    fn exact(&self, expr: &Expr) -> String {
        let is_promoted =
            matches!(expr.op, Op::Literal(_) | Op::Select) && matches!(expr.ty, Type::Int { bits: ..32, .. });
        let is_overloaded = self.dialect == Dialect::OpenCl;
        if is_promoted && is_overloaded {
            self.cast(&expr.ty, self.expr(expr)).0
        } else {
            self.alone_unless(is_overloaded, expr).0
        }
    }

    fn alone_unless(&self, is_exact: bool, expr: &Expr) -> Spelt {
        if is_exact || expr.ty.integer().is_none() { self.expr(expr) } else { self.alone(expr) }
    }

    fn cast(&self, ty: &Type, operand: Spelt) -> Spelt {
        operand.prefixed(&format!("({})", self.ty(ty)))
    }

    fn call(&self, name: String, args: impl Iterator<Item = String>) -> Spelt {
        Spelt(format!("{name}({})", Vec::from_iter(args).join(&format!(",{GAP}"))), POSTFIX)
    }

    /// The right side of `=` in a declaration.
    pub fn initialiser(&self, expr: &Expr) -> String {
        if expr.op != Op::List || expr.ty.is_vector() && self.dialect == Dialect::OpenCl {
            return self.assigned(expr);
        }
        format!(
            "{{{}}}",
            Vec::from_iter(expr.args.iter().map(|part| self.initialiser(part))).join(&format!(",{GAP}"))
        )
    }

    fn list(&self, expr: &Expr) -> Spelt {
        let (Type::Vector(count, lane), Dialect::OpenCl) = (&expr.ty, self.dialect) else {
            return Spelt(format!("({}){}", self.ty(&expr.ty), self.initialiser(expr)), PREFIX);
        };
        let mut lanes = expr.args.clone();
        lanes.resize(*count as usize, Expr::zero(Type::clone(lane)));
        let written = if lanes.iter().all(|lane| *lane == lanes[0]) { 1 } else { lanes.len() };
        Spelt(
            self.call(
                format!("({})", self.ty(&expr.ty)),
                lanes[..written].iter().map(|lane| self.assigned(lane)),
            )
            .0,
            PREFIX,
        )
    }

    /// `a[i]`, if that says no more about a pointer than is known.
    fn subscript(&self, pointer: &Expr) -> Option<Spelt> {
        let index = match (&pointer.op, &pointer.args[..]) {
            (Op::Decay, _) => "0".to_owned(),
            (Op::Offset, [base, _]) if base.op == Op::Decay => return None,
            (Op::Element | Op::Offset, [_, index]) => self.index(index).0,
            _ => return None,
        };
        Some(Spelt(format!("{}[{index}]", self.expr(&pointer.args[0]).at_least(POSTFIX)), POSTFIX))
    }

    fn swizzle(&self, vector: &Expr, lanes: &[u32]) -> Spelt {
        let is_short = matches!(vector.ty, Type::Vector(..=4, _)) && lanes.len() <= 4;
        let letters = if is_short { "xyzw" } else { "0123456789abcdef" };
        let picked = String::from_iter(lanes.iter().map(|lane| &letters[*lane as usize..][..1]));
        Spelt(
            format!("{}.{}{picked}", self.expr(vector).at_least(POSTFIX), if is_short { "" } else { "s" }),
            POSTFIX,
        )
    }

    fn binary(&self, operator: &str, a: &Expr, b: &Expr) -> Spelt {
        let [a, b] = match operator {
            "<<" | ">>" if !a.ty.is_vector() => [self.alone(a), self.count(b)],
            _ => self.pair(operator, a, b),
        };
        infix(a, operator, b)
    }

    pub fn expr(&self, expr: &Expr) -> Spelt {
        let is_c = self.dialect == Dialect::C;
        let word = |text: &str| Spelt(text.to_owned(), POSTFIX);
        match (&expr.op, &expr.args[..]) {
            (Op::Variable(variable), _) => word(&self.variables[*variable].name),
            (Op::Global(global), _) => word(&self.global(*global).name),
            (Op::Literal(bits), _) => Spelt::number(match &expr.ty {
                Type::Float(float) => self.float(*bits, *float),
                Type::Pointer(_, to) if is_c && **to == Type::Void => "NULL".to_owned(),
                Type::Pointer(..) => format!("(({})0)", self.ty(&expr.ty)),
                Type::Named(_) => bits.to_string(),
                ty => self.integer(*bits, ty, false),
            }),
            (Op::Text(bytes), _) => word(&string(bytes)),
            (Op::Word(name), _) => word(name),
            (Op::TypeName, _) => word(&self.ty(&expr.ty)),
            (Op::List, _) => self.list(expr),
            (Op::Unary(operator), [operand]) => self.alone_unless(false, operand).prefixed(operator),
            (Op::Binary(operator), [a, b]) => self.binary(operator, a, b),
            (Op::Select, [condition, then, otherwise]) => {
                let [then, otherwise] = self.pair("?", then, otherwise);
                let (condition, then) =
                    (self.expr(condition).at_least(CHOICE + 1), then.at_least(CHOICE + 1));
                Spelt(format!("{condition} ?{GAP}{then} :{GAP}{}", otherwise.at_least(CHOICE)), CHOICE)
            }
            (Op::Cast, [operand]) if operand.ty.integer().is_some() && expr.ty.space().is_none() => {
                self.cast(&expr.ty, self.count(operand))
            }
            (Op::Cast, [operand]) => self.cast(&expr.ty, self.expr(operand)),
            (Op::Reinterpret, [operand]) if !is_c => {
                self.call(format!("as_{}", self.native(&expr.ty)), [self.exact(operand)].into_iter())
            }
            (Op::Reinterpret, [operand]) if operand.ty.is_vector() && expr.ty.is_vector() => {
                self.cast(&expr.ty, self.expr(operand))
            }
            (Op::Reinterpret, [operand]) => self.call(
                self.macro_("BITS"),
                [self.ty(&operand.ty), self.ty(&expr.ty), self.assigned(operand)].into_iter(),
            ),
            (Op::Convert, [vector]) if is_c => self.call(
                "__builtin_convertvector".to_owned(),
                [self.expr(vector).0, self.ty(&expr.ty)].into_iter(),
            ),
            (Op::Convert, [vector]) => {
                self.call(format!("convert_{}", self.native(&expr.ty)), [self.expr(vector).0].into_iter())
            }
            (Op::Call, [callee, args @ ..]) => {
                let fixed = if let Type::Function(signature) = callee.ty.inner() {
                    signature.params.len()
                } else {
                    0
                };
                let args = args
                    .iter()
                    .enumerate()
                    .map(|(place, arg)| if place < fixed { self.assigned(arg) } else { self.exact(arg) });
                self.call(self.expr(callee).at_least(POSTFIX), args)
            }
            (Op::Builtin(name), args) if !name.starts_with("__builtin_mem") && !name.starts_with("get_") => {
                self.call(name.to_string(), args.iter().map(|arg| self.exact(arg)))
            }
            (Op::Helper(name) | Op::Builtin(name), args) => {
                self.call(name.to_string(), args.iter().map(|arg| self.assigned(arg)))
            }
            (Op::AddressOf, [place]) if !matches!(place.ty, Type::Function(_)) => {
                self.expr(place).prefixed("&")
            }
            (Op::AddressOf | Op::Decay, [place]) => self.expr(place),
            (Op::Deref, [pointer]) => {
                self.subscript(pointer).unwrap_or_else(|| self.expr(pointer).prefixed("*"))
            }
            (Op::Element, _) => self.subscript(expr).expect("it has an index").prefixed("&"),
            (Op::Offset, [base, index]) => match small(index) {
                Some(count @ ..0) => infix(self.expr(base), "-", Spelt::number(digits(-count, false))),
                _ => infix(self.expr(base), "+", self.index(index)),
            },
            (Op::Advance, [base, index]) if is_c => {
                self.call(self.macro_("ADVANCE"), [self.expr(base).0, self.index(index).0].into_iter())
            }
            (Op::Advance, [base, index]) => {
                let args = [self.ty(&expr.ty), self.expr(base).0, self.index(index).0];
                self.call(self.macro_("ADVANCE"), args.into_iter())
            }
            (Op::Member(field), [whole]) => {
                let Type::Record(record) = whole.ty else { unreachable!("only a record has members") };
                let start = match (&whole.op, whole.args.first()) {
                    (Op::Deref, Some(pointer)) => self
                        .subscript(pointer)
                        .map_or_else(|| self.expr(pointer).at_least(POSTFIX) + "->", |it| it.0 + "."),
                    _ => self.expr(whole).at_least(POSTFIX) + ".",
                };
                Spelt(start + &self.unit.records[record].fields[*field].name, POSTFIX)
            }
            (Op::Lane, [vector, index]) => match index.constant().filter(|_| !is_c) {
                Some(lane) => self.swizzle(vector, &[lane as u32]),
                None => Spelt(
                    format!("{}[{}]", self.expr(vector).at_least(POSTFIX), self.count(index).0),
                    POSTFIX,
                ),
            },
            (Op::Swizzle(lanes), [vector]) if is_c => {
                let args = [self.expr(vector).0, self.expr(vector).0]
                    .into_iter()
                    .chain(lanes.iter().map(u32::to_string));
                self.call("__builtin_shufflevector".to_owned(), args)
            }
            (Op::Swizzle(lanes), [vector]) => self.swizzle(vector, lanes),
            _ => unreachable!("{:?} has the wrong number of operands", expr.op),
        }
    }

    /// `x = x + y` as `x += y`, where C would compute that in the same type.
    fn compound(&self, target: &Expr, value: &Expr) -> Option<String> {
        let value = uncast(value).unwrap_or(value);
        let [a, b] = &value.args[..] else { return None };
        let is_target = |expr: &Expr| expr == target || uncast(expr).is_some_and(|inner| inner == target);
        let (operator, right) = match value.op {
            _ if target.ty == Type::Bool || value.ty == Type::Bool || target.has_effects() => return None,
            Op::Offset if a == target => match small(b) {
                Some(count @ ..0) => ("-", digits(-count, false)),
                _ => ("+", self.index(b).0),
            },
            Op::Binary(operator) if target.ty.integer().is_none() => (
                operator,
                self.expr(
                    (a == target && precedence(operator) / 2 != 5 && precedence(operator) != 9)
                        .then_some(b)?,
                )
                .0,
            ),
            Op::Binary(operator @ ("<<" | ">>")) if is_target(a) && promoted(&target.ty) == a.ty => {
                (operator, self.count(b).0)
            }
            Op::Binary(operator) if precedence(operator) != SHIFT => {
                let commutes = matches!(operator, "+" | "*" | "&" | "|" | "^");
                let other = if is_target(a) { b } else { (commutes && is_target(b)).then_some(a)? };
                let form = forms(other, commutes || operator == "-")
                    .find(|form| common(&target.ty, form.ty()) == a.ty)?;
                (operator, self.form(form, precedence(operator) < 9).0)
            }
            _ => return None,
        };
        let target = self.expr(target);
        Some(match (operator, &*right) {
            ("+" | "-", "1") => format!("{}{operator}{operator}", target.at_least(POSTFIX)),
            _ => format!("{} {operator}= {right}", target.0),
        })
    }

    pub fn assignment(&self, target: &Expr, value: &Expr) -> String {
        self.compound(target, value)
            .unwrap_or_else(|| format!("{} = {}", self.expr(target).0, self.assigned(value)))
    }
}
