//! What is in a process: its ELF files, memory maps, probe sites and stacks. Nothing here knows CUDA.
//!
//! Start from [`space::AddressSpace::read`], which opens a process's files as [`elf::Elf`]s. Those give the
//! functions to probe and their [`site`]s. [`unwind::unwind`] turns a thread's registers into addresses, and
//! [`names::resolve`] turns those into functions and lines. `examples/` has a program for each of the two jobs.
//!
//! A target's files are parsed, never loaded or run, and nothing in them is trusted.

pub mod arguments;
pub mod elf;
pub mod maps;
mod memo;
pub mod names;
pub mod python;
pub mod site;
pub mod space;
pub mod unwind;

pub use cuspy_demangle as demangle;
