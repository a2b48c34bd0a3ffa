//! Traces that no recorder wrote: mutated, excessive or shuffled. Also the fixtures that every release must read.

mod checkpoints;
mod damage;
mod fixtures;
mod fuzz;
mod later;
mod limits;
mod links;
mod mutate;
mod properties;
mod support;
