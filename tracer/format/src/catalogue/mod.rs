//! One row per call: what it does, and where its arguments are. The back ends, the analysis and every
//! output read it.

mod args;
mod arrays;
mod call;
mod collectives;
mod derived;
mod family;
mod images;
mod meaning;
mod names;
mod plan;
mod results;
pub mod signature;
mod tables;

pub use args::{Args, Role};
pub use call::{Call, Convention};
pub use collectives::{data_type_name, reduction_name};
pub use family::{Api, Family, api_of, library_stem};
pub use meaning::{CollectiveKind, Layer, MemoryKind, Op, Transfer};
pub use names::{base_name, is_known, is_number, known_names};
pub use plan::{
    LIST_BYTES, MAX_BLOCK, MAX_LISTS, MAX_OUT, MAX_OUT_TEXT, MAX_STACK_WORDS, Plan, Pointee, RawEntry,
    RawReturn, WORD_BYTES,
};
pub use results::{IN_PROGRESS, NULL_HANDLE, result_name, results};
pub use tables::{op_of, rows, runs_user_code};
