//! What it costs a launched command to load very many libraries under cuspy.

use std::fs;
use std::process::Command;
use std::time::Instant;

use cuspy_tests::cli;
use cuspy_tests::sim::Sim;

use crate::methods::Running;
use crate::stats::{Spread, goal, take_turns};

const COUNT: usize = 2000;
const BACKENDS: [Option<&str>; 3] = [None, Some("ebpf"), Some("ptrace")];

pub fn run(rounds: usize) {
    let (folder, sim) = (cli::scratch(), Sim::get());
    let copies: Vec<_> = (0..COUNT).map(|number| folder.path().join(format!("lib{number}.so"))).collect();
    for copy in &copies {
        fs::copy(sim.root().join("lib/libnvidia-ptxjitcompiler.so.1"), copy).unwrap();
    }
    let seconds = take_turns(&BACKENDS, rounds, |backend| {
        let mut command = Command::new("env");
        if let Some(backend) = backend {
            command.arg(cli::binary()).args(["record", "--quiet", "--force", "--backend", backend, "-o"]);
            command.arg(folder.path().join("record")).arg("--");
        }
        command.arg(sim.bin("bounds/many_libraries")).args(&copies);
        let began = Instant::now();
        let mut target = Running::start(command.env("LD_LIBRARY_PATH", sim.root().join("lib")));
        let seconds = began.elapsed().as_secs_f64();
        // Waiting closes the target's input, which ends it.
        assert!(target.child.wait().unwrap().success());
        seconds
    });
    println!("\nFrom the start until {COUNT} small libraries are loaded: {rounds} rounds");
    for (backend, own) in BACKENDS.iter().zip(&seconds) {
        let (time, ratio) = (Spread::of(own.iter().copied()), Spread::of_ratios(own, &seconds[0]));
        let name = backend.unwrap_or("untraced");
        println!("  {name:8} {time:.2} s, {ratio:.1} times untraced{}", goal("under 3 s", time.median < 3.0));
    }
}
