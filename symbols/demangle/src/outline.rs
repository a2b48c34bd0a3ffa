//! Shortens a demangled name.
//!
//! Frameworks run most operations through a few generic templates, and the functor or lambda deep in the
//! arguments is what tells them apart. So a long name keeps the path to that argument and elides the others.

/// A name up to this long keeps all its template arguments.
const WIDTH: usize = 80;
/// A longer name is pruned until it is this short.
const PRUNED_WIDTH: usize = 100;
const MAX_DEPTH: usize = 8;
/// If the arguments that are not templates do not all fit, only those in this many leading positions are kept.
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
    /// Whether this is a function's address or a lambda. A lambda takes the name of the function that contains it.
    is_code: bool,
    /// The type of a lambda's first parameter. A function often holds the same lambda once for each numeric type.
    parameter_type: Option<&'a str>,
    /// Whether the program defines this: it is not a built-in type, a number, or a name from `std`.
    user_defined: bool,
}

/// How well a template argument tells kernels apart. An earlier field outweighs the later fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Distinctiveness {
    has_code: bool,
    has_functor: bool,
    nesting: usize,
}

impl<'a> Outline<'a> {
    fn parse(text: &'a str, depth: usize) -> Self {
        let address_of = text.trim().strip_prefix('&');
        let text = address_of.map_or(text.trim(), without_parentheses);
        let scopes = split_outside_brackets(text, "::");
        let is_lambda = |scope: &str| scope.starts_with('{') || scope.starts_with("operator()");
        let holder = scopes.iter().rposition(|scope| !is_lambda(scope)).unwrap_or(scopes.len() - 1);
        let (scope, is_code) = (scopes[holder], holder + 1 < scopes.len() || address_of.is_some());
        let user_defined = !text.starts_with("std::") && (is_code || scopes.len() > 1 || text.contains('<'));
        let parameter_type = scopes
            .last()
            .filter(|last| last.starts_with('{') || !is_code)
            .and_then(|last| first_parameter(last));
        let mut outline =
            Outline { name: scope, arguments: Vec::new(), suffix: "", is_code, parameter_type, user_defined };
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
        let wrapped = self.most_distinctive().filter(|&index| self.arguments[index].is_code);
        match wrapped.filter(|_| self.name.starts_with("__")) {
            Some(index) => {
                // The next argument is the lambda's signature.
                let parameter_type =
                    self.arguments.get(index + 1).and_then(|signature| signature.parameter_type);
                let wrapped = self.arguments.swap_remove(index);
                Outline { parameter_type: parameter_type.or(wrapped.parameter_type), ..wrapped }
            }
            None => self,
        }
    }

    /// The index of the argument that best tells this name from others of the same template.
    fn most_distinctive(&self) -> Option<usize> {
        let candidates = self.arguments.iter().enumerate().filter(|(_, argument)| argument.user_defined);
        candidates.rev().max_by_key(|(_, argument)| argument.distinctiveness()).map(|(index, _)| index)
    }

    /// The innermost function or lambda on the path of most distinctive arguments.
    fn code(&self) -> Option<&Self> {
        let inner = self.most_distinctive().and_then(|index| self.arguments[index].code());
        inner.or(self.is_code.then_some(self))
    }

    fn whole(&self) -> String {
        self.with_arguments(self.arguments.iter().map(Outline::whole).collect())
    }

    /// The name with most arguments replaced by `...`. What stays is the most distinctive argument down to `depth`,
    /// the other functors of the outermost list, and those of the first `plain` arguments of the outermost and
    /// innermost lists that are not templates.
    fn pruned(&self, depth: usize, plain: usize, outermost: bool) -> String {
        let best = self.most_distinctive();
        let innermost =
            self.arguments.iter().all(|argument| !argument.is_code && argument.arguments.is_empty());
        // A functor that applies an operation is followed by that operation.
        let is_called = |index: usize| {
            let follows_functor =
                index.checked_sub(1).is_some_and(|before| self.arguments[before].is_functor());
            self.arguments[index].is_functor() || follows_functor && self.arguments[index].user_defined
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
        self.with_arguments(kept)
    }

    /// Whether the name is that of a function object.
    fn is_functor(&self) -> bool {
        self.name.contains("Functor")
            || self.name.contains("functor")
            || STANDARD_FUNCTORS.contains(&self.name)
    }

    fn distinctiveness(&self) -> Distinctiveness {
        let own = Distinctiveness { has_code: self.is_code, has_functor: self.is_functor(), nesting: 0 };
        self.arguments.iter().map(Outline::distinctiveness).fold(own, |all, argument| Distinctiveness {
            has_code: all.has_code || argument.has_code,
            has_functor: all.has_functor || argument.has_functor,
            nesting: all.nesting.max(argument.nesting + 1),
        })
    }

    fn with_arguments(&self, arguments: Vec<String>) -> String {
        match (arguments.is_empty(), self.parameter_type.filter(|_| self.is_code)) {
            (true, Some(parameter_type)) => format!("{}({parameter_type})", self.name),
            (true, None) => self.name.to_owned(),
            (false, _) => format!("{}<{}>{}", self.name, arguments.join(", "), self.suffix),
        }
    }
}

/// The first parameter, without its scopes, of a lambda `{lambda(A, B)#1}` or a function type `R (A, B)`.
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

/// Splits `text` at each `separator` that is not inside brackets. There is always at least one piece.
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

/// Removes parentheses that enclose the whole of `text`. `(anonymous namespace)::f` is unchanged.
fn without_parentheses(text: &str) -> &str {
    match text.strip_prefix('(').map(split_at_closing) {
        Some((inside, "")) => inside,
        _ => text,
    }
}

/// `text` follows an opening bracket. Gives the parts before and after the matching closing bracket.
fn split_at_closing(text: &str) -> (&str, &str) {
    depths(text).find(|&(_, depth)| depth < 0).map_or((text, ""), |(at, _)| (&text[..at], &text[at + 1..]))
}
