//! A client that uses every public item of each release, so that a breaking change stops it from compiling.
//!
//! Nothing here runs: the check is `cargo check --workspace --all-targets`. An error means that a user's program
//! would break too, so mend the library and leave the generated modules alone. `generate/main.py` writes them.

#![cfg(test)]
#![allow(warnings, clippy::all, reason = "generated code that is never called")]

use std::marker::PhantomData;

/// Gives the items a scope of their own, so that every check can use the same names.
macro_rules! pin {
    ($($item:item)*) => {
        const _: () = { $($item)* };
    };
}

/// Requires each variable to have exactly its type. One statement would let the compiler coerce the variable.
macro_rules! types {
    ($($name:ident: $type:ty),*) => {{
        $(
            let found = crate::type_of(&$name);
            let _: std::marker::PhantomData<$type> = found;
        )*
    }};
}

/// Requires an enum to have exactly these variants, which cast to these numbers.
macro_rules! numbered {
    ($enum:ty: $($variant:ident = $number:literal),*) => {
        const _: () = {
            type E = $enum;
            fn f(x: E) {
                match x {
                    $(E::$variant => {})*
                }
            }
            $(assert!(E::$variant as i128 == $number);)*
        };
    };
}

fn type_of<T>(_: &T) -> PhantomData<T> {
    PhantomData
}

#[rustfmt::skip]
mod v0_1;
