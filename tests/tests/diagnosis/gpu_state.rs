//! What NVML adds to a verdict, and that a verdict needs none of it.

use cuspy_tests::sim::{self, Prologue, Sim};

use crate::support::{EVERY_WAY, LAUNCHED, Trial, Way, each};

fn with_nvml(way: Way, line: &str) -> Trial {
    let mut libraries = Sim::get().library_path(Prologue::Push);
    libraries.push(":");
    libraries.push(Sim::get().nvml_folder());
    let mut trial = Trial::new(way, line);
    // The first sample takes a process to be started.
    trial.stall = "3";
    let state = trial.expand("@/state");
    trial.env("LD_LIBRARY_PATH", libraries).env(sim::STATE_ENV, state)
}

#[test]
fn full_utilisation_at_low_power_is_a_kernel_that_spins() {
    each(&EVERY_WAY, |way| {
        let answer = with_nvml(way, "trouble/endless_work blocking").diagnose();
        // Power alone decides nothing: a loop of small kernels draws as little.
        let verdict = if way == Way::Snapshots { "unknown" } else { "blocked" };
        answer.is(verdict, "device-work", &["100% utilisation, 90 W of 400 W", "draws little power"]);
    });
}

#[test]
fn full_utilisation_at_high_power_is_a_kernel_that_computes() {
    each(&LAUNCHED, |way| {
        let answer = with_nvml(way, "slow_sync 200").diagnose();
        answer.is("blocked", "device-work", &["100% utilisation, 330 W of 400 W", "may only be slow"]);
    });
}

#[test]
fn memory_held_at_no_utilisation_is_not_blamed_on_a_kernel() {
    each(&EVERY_WAY, |way| {
        let answer = with_nvml(way, "trouble/idle_context.py call").diagnose();
        answer.is("blocked", "device-work", &[" 0% utilisation", "no kernel is running", "364.0 MiB used"]);
    });
}

#[test]
fn the_ledger_is_reconciled_with_nvml() {
    each(&EVERY_WAY, |way| {
        let answer = with_nvml(way, "trouble/host_wait mutex").diagnose();
        let rest = match way {
            Way::Launch(_) => "300.0 MiB of that is not in a traced allocation: the context",
            _ => "1.5 GiB of that is not in a traced allocation: it is from before cuspy attached",
        };
        answer.is("blocked", "host-wait", &[" 0% utilisation", "1.5 GiB used by this process", rest]);
    });
}

#[test]
fn the_verdict_stands_when_nvml_hangs_or_is_missing() {
    each(&LAUNCHED, |way| {
        let line = "trouble/endless_work blocking";
        for trial in [with_nvml(way, line).env(sim::NVML_HANG_ENV, "all"), Trial::new(way, line)] {
            let answer = trial.diagnose();
            let finding = answer.is("blocked", "device-work", &["spin_on_flag", "nvidia-smi"]);
            assert!(!finding["evidence"].to_string().contains("utilisation"), "{}", answer.text);
        }
    });
}
