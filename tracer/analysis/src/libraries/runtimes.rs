//! MPI and OpenMP, which wait by spinning through much of their code.

use super::Code::{Library, Native};
use super::WaitKind::*;
use super::{Duty, Table};

#[rustfmt::skip]
pub const MPI: Table = Table {
    threads: &[(Library("libpmix"), Duty::Helper)],
    waits: &[
        (Native(&["MPI_Init", "PMPI_Init", "MPI_Finalize", "PMPI_Finalize"]), Rendezvous, ""),
        (Native(&["MPI_", "PMPI_"]), Peers, ""),
    ],
    ..Table::EMPTY
};

/// GNU OpenMP does not start its threads again in a forked child. Its other functions have no names.
pub const OPENMP: Table = Table { waits: &[(Library("libgomp"), Team, "OpenMP")], ..Table::EMPTY };
