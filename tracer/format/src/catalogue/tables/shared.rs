//! Structures that the driver and the runtime lay out alike.

use super::notation::*;

/// A pool's properties and an allocation's begin alike.
pub(super) const PROPERTIES: Param =
    In(&[field("location.type", 8, uint(Location)), field("location.id", 12, hint(4, Hint::LocationId))]);

/// One copy of a batch. An operand's array shares its place with its pointer.
pub(super) const OPERATION: Param = In(&[
    field("src.type", 0, hint(4, Hint::SourceType)),
    field("src.op.ptr.ptr", 8, ptr(Source)),
    field("dst.type", 40, hint(4, Hint::DestinationType)),
    field("dst.op.ptr.ptr", 48, ptr(Destination)),
    field("extent.width", 80, size(Width)),
    field("extent.height", 88, size(Height)),
    field("extent.depth", 96, size(Depth)),
]);
