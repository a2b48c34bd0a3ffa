//! The notation that the tables are written in. A row follows its call's C signature, parameter by
//! parameter, so that it can be read, and checked, against the header.

use super::derived::{Derived, Hint};
use super::{Op, Role};

/// One signature of one call. It also stands for the symbol's `_ptsz` and `_ptds` twins.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// The symbol, with its `_vN`.
    pub symbol: &'static str,
    /// Whether `symbol` followed by `_v2` has the same signature.
    pub same_in_v2: bool,
    /// The C parameters, in order.
    pub params: &'static [Param],
    /// What the call returns, if that is a handle and not an error code.
    pub handle: Option<Scalar>,
    /// The `Attribute` without which the out-parameter means something else, and is not decoded.
    pub attribute: Option<u64>,
    pub(super) op: Op,
    pub(super) derived: &'static [Derived],
    pub(super) default: bool,
}

/// One C parameter.
#[derive(Clone, Copy, Debug)]
pub enum Param {
    /// An integer, an enum or a pointer that is not followed.
    Scalar(Scalar),
    /// A pointer to a scalar that the call writes.
    Out(Scalar),
    /// A structure of integers and pointers, passed by value, with its size in bytes.
    ByValue(u8, &'static [Field]),
    /// A pointer to a structure that the call reads.
    In(&'static [Field]),
    /// A pointer to a structure that the call writes.
    OutFields(&'static [Field]),
    /// An `ncclUniqueId`, passed by value. Only a hash of it is reported.
    Id,
    /// A pointer to one that the call reads.
    IdAt,
    /// A scalar that says how long the lists after it are.
    Length(Scalar),
    /// A pointer to 64-bit values that the call reads, with the roles of the first few. A value of 0 is unknown.
    List(&'static [Role]),
    /// A pointer to a structure that the call reads, and that is copied as a list is.
    Listed(&'static [Field]),
    /// A pointer to a string that the call writes.
    OutText,
    /// A pointer, perhaps null, through which a call that returns a handle gives its result.
    ErrorCode,
    /// A function, perhaps null, that the call may run before it returns.
    Notify,
    /// From here on, the parameters differ between versions of the library.
    Varies,
}

/// An integer or a pointer, and what it is used for.
#[derive(Clone, Copy, Debug)]
pub struct Scalar {
    /// Its size.
    pub bytes: u8,
    /// Whether it is sign-extended.
    pub signed: bool,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    Ignored,
    Role(Role),
    Hint(Hint),
}

/// A member of a structure.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// Its path in C, such as `extent.width`.
    pub member: &'static str,
    /// Its distance from the start of the structure.
    pub offset: u8,
    /// Its type.
    pub scalar: Scalar,
}

impl Scalar {
    /// The role that it is reported under, if any.
    pub fn role(self) -> Option<Role> {
        if let Purpose::Role(role) = self.purpose { Some(role) } else { None }
    }
}

impl Role {
    /// Whether values of this role are `i64`s.
    pub fn is_signed(self) -> bool {
        use Role::*;
        matches!(
            self,
            Device | SourceDevice | DestinationDevice | Priority | Rank | Color | Key | Root | Peer | Status
        )
    }
}

pub(super) const fn row(symbol: &'static str, op: Op, params: &'static [Param]) -> Row {
    Row { symbol, same_in_v2: false, params, handle: None, attribute: None, op, derived: &[], default: true }
}

impl Row {
    pub(super) const fn and_v2(self) -> Row {
        Row { same_in_v2: true, ..self }
    }

    /// Adds values that are not arguments, but follow from them.
    pub(super) const fn with(self, derived: &'static [Derived]) -> Row {
        Row { derived, ..self }
    }

    /// The call returns a handle, which has this role.
    pub(super) const fn gives(self, role: Role) -> Row {
        Row { handle: Some(scalar_of(ptr(role))), ..self }
    }

    /// The call answers many questions, and only the answer to this one is decoded.
    pub(super) const fn asked_for(self, attribute: u64) -> Row {
        Row { attribute: Some(attribute), ..self }
    }

    /// Leaves the call out of the default set.
    pub(super) const fn chatty(self) -> Row {
        Row { default: false, ..self }
    }
}

const fn scalar(bytes: u8, signed: bool, purpose: Purpose) -> Param {
    Param::Scalar(Scalar { bytes, signed, purpose })
}

const fn scalar_of(param: Param) -> Scalar {
    match param {
        Param::Scalar(scalar) => scalar,
        _ => panic!("only a scalar can be a field or an out-parameter"),
    }
}

// Parameters that are not decoded, and only take up room.
pub(super) const PTR: Param = scalar(8, false, Purpose::Ignored);
pub(super) const SIZE: Param = PTR;
pub(super) const INT: Param = scalar(4, false, Purpose::Ignored);

/// A pointer, a handle or a `CUdeviceptr`.
pub(super) const fn ptr(role: Role) -> Param {
    scalar(8, false, Purpose::Role(role))
}

/// A `size_t` or another 64-bit integer.
pub(super) const fn size(role: Role) -> Param {
    ptr(role)
}

/// A 32-bit integer or enum whose sign does not matter.
pub(super) const fn uint(role: Role) -> Param {
    scalar(4, false, Purpose::Role(role))
}

/// An `int` that can be negative.
pub(super) const fn int(role: Role) -> Param {
    scalar(4, true, Purpose::Role(role))
}

pub(super) const fn ushort(role: Role) -> Param {
    scalar(2, false, Purpose::Role(role))
}

pub(super) const fn uchar(role: Role) -> Param {
    scalar(1, false, Purpose::Role(role))
}

/// A field of `bytes` bytes that is not reported, but that a [`Derived`] value needs.
pub(super) const fn hint(bytes: u8, hint: Hint) -> Param {
    scalar(bytes, false, Purpose::Hint(hint))
}

pub(super) const fn out(param: Param) -> Param {
    Param::Out(scalar_of(param))
}

pub(super) const fn length(param: Param) -> Param {
    Param::Length(scalar_of(param))
}

pub(super) const fn field(member: &'static str, offset: u8, param: Param) -> Field {
    Field { member, offset, scalar: scalar_of(param) }
}
