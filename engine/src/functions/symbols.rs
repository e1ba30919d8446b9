//! The module's globals, and what a pass on one function can see of them and do to them.
//!
//! Between passes every global has its start facet, and declarations that passes have added wait in an
//! attic. A pass therefore shows each change that it makes, even one that another function's pass would
//! have made before it.

use rustc_hash::FxHashMap;

use crate::identity::{Facet, Hasher, References};
use crate::llvm::{Class, Module, Passes, Value};

/// A place in [`Symbols`].
pub type Symbol = u32;

/// The facets that differ from the start, sorted by symbol.
pub type Environment = [(Symbol, Facet)];

/// What a pass on one function did outside its body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    /// `blind` means that the body did not refer to the symbol, so the pass saw it as at the start.
    Facet {
        symbol: Symbol,
        facet: Facet,
        blind: bool,
    },
    Declared(Symbol),
    /// A new string, with its term in the sum of the globals.
    Literal {
        term: u128,
        bytes: u64,
    },
}

pub struct Global {
    pub value: Value,
    /// The hash of all but the facet.
    pub fixed: u128,
    pub start: Facet,
    /// A pass declared it; the start state does not have it.
    pub added: bool,
    /// What folding a read of it can bring into a body.
    leads_to: Vec<Symbol>,
}

pub struct Symbols {
    globals: Vec<Global>,
    by_value: FxHashMap<Value, Symbol>,
    added: FxHashMap<Vec<u8>, Symbol>,
    /// Functions of the C library. A pass may call one, and give it attributes, unprompted.
    library: Vec<Symbol>,
    /// The last function and the last variable that we know of.
    newest: [Option<Value>; 2],
    attached: Vec<Value>,
    pub attic: Module,
}

impl std::ops::Index<Symbol> for Symbols {
    type Output = Global;

    fn index(&self, symbol: Symbol) -> &Global {
        &self.globals[symbol as usize]
    }
}

impl Symbols {
    pub fn new(module: &Module, placed: &[(Value, u128)], hasher: &mut Hasher, passes: &Passes) -> Self {
        let by_value: FxHashMap<_, _> = placed.iter().map(|(value, _)| *value).zip(0..).collect();
        let globals = placed.iter().map(|&(value, fixed)| {
            hasher.begin();
            if value.class() == Class::Alias || value.constant_initializer().is_some() {
                value.operands().for_each(|operand| _ = hasher.value(operand));
            }
            let leads_to = hasher.references().iter().map(|global| by_value[global]).collect();
            Global { value, fixed, start: Facet::of(value), added: false, leads_to }
        });
        let library = module.definitions().next().map(|function| {
            passes.with_library(function, |library| {
                module
                    .functions()
                    .filter(|function| library.knows(function.name()))
                    .map(|function| by_value[&function])
                    .collect()
            })
        });
        Self {
            globals: globals.collect(),
            by_value,
            added: FxHashMap::default(),
            library: library.unwrap_or_default(),
            newest: module.newest_first().map(|mut globals| globals.next()),
            attached: Vec::new(),
            attic: module.empty_copy(),
        }
    }

    pub fn of(&self, global: Value) -> Symbol {
        self.by_value[&global]
    }

    /// The symbols that a pass can bring into any body.
    pub fn ambient(&self) -> impl Iterator<Item = Symbol> {
        let added = (0..self.globals.len() as Symbol).rev().take_while(|symbol| self[*symbol].added);
        self.library.iter().copied().chain(added)
    }

    /// All that a pass can see from a body of `function` with these references, sorted.
    pub fn visible(&self, function: Value, references: &References) -> Box<[Symbol]> {
        let direct =
            references.iter().chain([&function]).filter_map(|global| self.by_value.get(global).copied());
        let mut seen: indexmap::IndexSet<_, rustc_hash::FxBuildHasher> = direct.collect();
        let mut next = 0;
        while let Some(&symbol) = seen.get_index(next) {
            seen.extend(&self[symbol].leads_to);
            next += 1;
        }
        seen.sort_unstable();
        seen.into_iter().collect()
    }

    fn attach(&mut self, module: &Module, function: Value) {
        module.take_function(function);
        self.attached.push(function);
    }

    /// Sets the module up for a pass on a body from which `visible` can be seen.
    pub fn enter(&mut self, module: &Module, visible: &[Symbol], environment: &Environment) {
        // Added symbols have the highest numbers.
        for &symbol in visible.iter().rev() {
            if !self[symbol].added {
                break;
            }
            self.attach(module, self[symbol].value);
        }
        environment.iter().for_each(|(symbol, facet)| facet.apply_to(self[*symbol].value));
    }

    /// Takes over the globals that the pass has made. Returns false if one is of a kind that we do not track.
    pub fn adopt(&mut self, module: &Module, hasher: &mut Hasher, changes: &mut Vec<Change>) -> bool {
        let [functions, variables] = module.newest_first();
        let known = self.attached.last().copied().or(self.newest[0]);
        let functions: Vec<_> = functions.take_while(|function| Some(*function) != known).collect();
        let variables: Vec<_> = variables.take_while(|variable| Some(*variable) != self.newest[1]).collect();
        self.newest[1] = variables.first().copied().or(self.newest[1]);
        let tracked = functions.iter().all(|function| function.is_declaration())
            && variables.iter().all(|variable| variable.is_literal());

        for fresh in functions {
            let facet = Facet::of(fresh);
            let symbol = match self
                .added
                .get(fresh.name())
                .filter(|known| self[**known].value.value_type() == fresh.value_type())
            {
                Some(&symbol) => {
                    fresh.replace_uses_with(self[symbol].value);
                    fresh.erase_global();
                    self.attach(module, self[symbol].value);
                    symbol
                }
                None => {
                    let (symbol, fixed) = (self.globals.len() as Symbol, hasher.unplaced(fresh));
                    self.globals.push(Global {
                        value: fresh,
                        fixed,
                        start: facet,
                        added: true,
                        leads_to: Vec::new(),
                    });
                    self.by_value.insert(fresh, symbol);
                    self.added.insert(fresh.name().to_vec(), symbol);
                    self.attached.push(fresh);
                    symbol
                }
            };
            changes.push(Change::Declared(symbol));
            changes.extend((facet != self[symbol].start).then_some(Change::Facet {
                symbol,
                facet,
                blind: true,
            }));
        }
        for literal in variables {
            let fixed = hasher.unplaced(literal);
            changes.push(Change::Literal {
                term: hasher.term(fixed, Facet::of(literal)),
                bytes: module.size_of(literal.value_type()),
            });
        }
        tracked
    }

    /// Undoes [`Self::enter`] and whatever the pass did to facets, and notes the latter in `changes`.
    pub fn leave(&mut self, visible: &[Symbol], environment: &Environment, changes: &mut Vec<Change>) {
        let unseen = self.library.iter().filter(|symbol| visible.binary_search(symbol).is_err());
        for (&symbol, blind) in
            visible.iter().map(|symbol| (symbol, false)).chain(unseen.map(|symbol| (symbol, true)))
        {
            let Global { value, start, .. } = self[symbol];
            let entered =
                environment.iter().find(|(other, _)| *other == symbol).map_or(start, |(_, facet)| *facet);
            let facet = Facet::of(value);
            changes.extend((facet != entered).then_some(Change::Facet { symbol, facet, blind }));
            if facet != start {
                start.apply_to(value);
            }
        }
        self.attached.drain(..).for_each(|function| self.attic.take_function(function));
    }
}
