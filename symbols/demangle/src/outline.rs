//! Shortens a demangled name.
//!
//! Frameworks run most operations through a few generic templates, and the functor or lambda deep in the
//! arguments is what tells them apart. So a long name keeps the path to that argument and elides the others.

/// A name this long is shown whole, and a pruned one may be a little longer.
const WIDTH: usize = 80;
const PRUNED_WIDTH: usize = 100;
const MAX_DEPTH: usize = 8;
/// Where not all plain arguments fit, those among the first so many are kept.
const FIRST_FEW: usize = 4;
/// The function objects of `std` that kernels are given.
const STANDARD_FUNCTORS: [&str; 6] = ["plus", "minus", "multiplies", "divides", "negate", "modulus"];

pub(super) fn shorten(name: &str) -> String {
    let outline = Outline::parse(name, MAX_DEPTH);
    let whole = outline.whole();
    if whole.len() <= WIDTH {
        return whole;
    }
    let ways = (1..=MAX_DEPTH).rev().flat_map(|depth| [(depth, usize::MAX), (depth, FIRST_FEW)]);
    let mut pruned = ways.map(|(depth, plain)| outline.pruned(depth, plain, true));
    pruned.find(|text| text.len() <= PRUNED_WIDTH).unwrap_or_else(|| outline.pruned(0, 0, true))
}

/// A name without its scopes, and its template arguments.
struct Outline<'a> {
    name: &'a str,
    arguments: Vec<Outline<'a>>,
    /// What follows the arguments, such as `*`.
    suffix: &'a str,
    /// Whether it is a function's address, or a lambda, which goes by the name of the function that holds it.
    is_code: bool,
    /// The type of a lambda's first parameter. A function often holds the same lambda once for each type of number.
    takes: Option<&'a str>,
    /// Whether it is neither built in, a number, nor from `std`.
    own: bool,
}

impl<'a> Outline<'a> {
    fn parse(text: &'a str, depth: usize) -> Self {
        let address_of = text.trim().strip_prefix('&');
        let text = address_of.map_or(text.trim(), without_parentheses);
        let scopes = split_outside_brackets(text, "::");
        let is_lambda = |scope: &str| scope.starts_with('{') || scope.starts_with("operator()");
        let holder = scopes.iter().rposition(|scope| !is_lambda(scope)).unwrap_or(scopes.len() - 1);
        let (scope, is_code) = (scopes[holder], holder + 1 < scopes.len() || address_of.is_some());
        let own = !text.starts_with("std::") && (is_code || scopes.len() > 1 || text.contains('<'));
        let takes = scopes
            .last()
            .filter(|last| last.starts_with('{') || !is_code)
            .and_then(|last| first_parameter(last));
        let mut outline = Outline { name: scope, arguments: Vec::new(), suffix: "", is_code, takes, own };
        match scope.find(['<', '(']).filter(|_| !scope.starts_with("operator")) {
            Some(open) if scope[open..].starts_with('<') => {
                let (inside, after) = split_at_closing(&scope[open + 1..]);
                outline.name = &scope[..open];
                outline.suffix = if is_code { "" } else { after };
                outline.arguments = match depth {
                    0 => vec![Outline::parse("...", 0)],
                    _ => (split_outside_brackets(inside, ",").into_iter())
                        .map(|argument| Outline::parse(argument, depth - 1).unwrapped())
                        .collect(),
                };
            }
            Some(open) if is_code && open > 0 => outline.name = &scope[..open],
            _ => {}
        }
        outline
    }

    /// Compilers wrap some lambdas in templates of their own, whose reserved names say nothing.
    fn unwrapped(mut self) -> Self {
        let wrapped = self.most_telling().filter(|&index| self.arguments[index].is_code);
        match wrapped.filter(|_| self.name.starts_with("__")) {
            Some(index) => {
                // The lambda's signature follows it.
                let takes = self.arguments.get(index + 1).and_then(|signature| signature.takes);
                let wrapped = self.arguments.swap_remove(index);
                Outline { takes: takes.or(wrapped.takes), ..wrapped }
            }
            None => self,
        }
    }

    fn most_telling(&self) -> Option<usize> {
        let own = self.arguments.iter().enumerate().filter(|(_, argument)| argument.own);
        own.rev().max_by_key(|(_, argument)| argument.interest()).map(|(index, _)| index)
    }

    /// The code that the most telling arguments lead to.
    fn code(&self) -> Option<&Self> {
        let inner = self.most_telling().and_then(|index| self.arguments[index].code());
        inner.or(self.is_code.then_some(self))
    }

    fn whole(&self) -> String {
        self.with(self.arguments.iter().map(Outline::whole).collect())
    }

    /// Keeps the most telling argument down to `depth`, the other functors of the outermost list, and the first
    /// `plain` arguments of the outermost and innermost lists where they are no templates.
    fn pruned(&self, depth: usize, plain: usize, outermost: bool) -> String {
        let best = self.most_telling();
        let innermost =
            self.arguments.iter().all(|argument| !argument.is_code && argument.arguments.is_empty());
        // A functor that applies an operation is followed by that operation.
        let is_called = |index: usize| {
            let follows_functor =
                index.checked_sub(1).is_some_and(|before| self.arguments[before].is_functor());
            self.arguments[index].is_functor() || follows_functor && self.arguments[index].own
        };
        let kept = self.arguments.iter().enumerate().map(|(index, argument)| match depth {
            1 if best == Some(index) => argument.code().unwrap_or(argument).pruned(0, plain, false),
            1.. if best == Some(index) || outermost && is_called(index) => {
                argument.pruned(depth - 1, plain, false)
            }
            1.. if (outermost || innermost) && index < plain && argument.arguments.is_empty() => {
                argument.whole()
            }
            _ => "...".to_owned(),
        });
        let mut kept: Vec<String> = kept.collect();
        kept.dedup_by(|a, b| a == "..." && b == "...");
        self.with(kept)
    }

    /// Whether its name says that it is a function object.
    fn is_functor(&self) -> bool {
        self.name.contains("Functor")
            || self.name.contains("functor")
            || STANDARD_FUNCTORS.contains(&self.name)
    }

    /// Whether it leads to code, whether to a functor, and how deeply it nests.
    fn interest(&self) -> (bool, bool, usize) {
        let inner = self.arguments.iter().map(Outline::interest);
        inner.fold((self.is_code, self.is_functor(), 0), |all, one| {
            (all.0 || one.0, all.1 || one.1, all.2.max(one.2 + 1))
        })
    }

    fn with(&self, arguments: Vec<String>) -> String {
        match (arguments.is_empty(), self.takes.filter(|_| self.is_code)) {
            (true, Some(takes)) => format!("{}({takes})", self.name),
            (true, None) => self.name.to_owned(),
            (false, _) => format!("{}<{}>{}", self.name, arguments.join(", "), self.suffix),
        }
    }
}

/// Of `{lambda(A, B)#1}` or `R (A, B)`: `A` without its scopes.
fn first_parameter(text: &str) -> Option<&str> {
    let (parameters, _) = split_at_closing(&text[text.find('(')? + 1..]);
    let first = split_outside_brackets(parameters, ",")[0];
    split_outside_brackets(first, "::").pop().filter(|name| !name.is_empty())
}

/// Each position in `text` with the number of brackets open after it.
fn depths(text: &str) -> impl Iterator<Item = (usize, isize)> {
    text.bytes().enumerate().scan(0, |depth, (at, byte)| {
        let before = text.as_bytes()[..at].trim_ascii_end();
        let names_operator = [&b"operator"[..], b"operator<", b"operator>", b"operator-", b"operator<="]
            .iter()
            .any(|operator| before.ends_with(operator));
        match byte {
            b'<' | b'>' if names_operator => {}
            b'<' | b'(' | b'{' | b'[' => *depth += 1,
            b'>' | b')' | b'}' | b']' => *depth -= 1,
            _ => {}
        }
        Some((at, *depth))
    })
}

/// Always gives at least one piece.
fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (at, depth) in depths(text) {
        if depth == 0 && at >= start && text.as_bytes()[at..].starts_with(separator.as_bytes()) {
            pieces.push(&text[start..at]);
            start = at + separator.len();
        }
    }
    pieces.push(&text[start..]);
    pieces
}

/// Takes off parentheses that enclose the whole of `text`, as those of `(anonymous namespace)::f` do not.
fn without_parentheses(text: &str) -> &str {
    match text.strip_prefix('(').map(split_at_closing) {
        Some((inside, "")) => inside,
        _ => text,
    }
}

/// Splits around the bracket that closes one opened just before `text`.
fn split_at_closing(text: &str) -> (&str, &str) {
    depths(text).find(|&(_, depth)| depth < 0).map_or((text, ""), |(at, _)| (&text[..at], &text[at + 1..]))
}
