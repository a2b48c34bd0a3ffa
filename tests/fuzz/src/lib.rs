//! A seeded mutation fuzzer, with no feedback from coverage. A target is a plain function of bytes, in a test whose
//! name begins with `fuzz_`. The ELF code and the trace reader have coverage-guided targets in `guided/`.
//!
//! Each test runs the same few inputs every time. `make fuzz` sets `CUSPY_FUZZ_SECONDS`, for which each then runs new
//! ones, from `CUSPY_FUZZ_SEED` if that is set. A failing input is saved, and `CUSPY_FUZZ_INPUT=FILE` runs it alone.

mod random;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, io, thread};

pub use random::Random;

/// In a long run, an input that takes longer than this is a find too.
const SLOW: Duration = Duration::from_secs(10);

/// Gives `target` the inputs that `make` makes: `cases` of them, unless this is a long run.
pub fn run(cases: u64, mut make: impl FnMut(&mut Random) -> Vec<u8>, mut target: impl FnMut(&[u8])) {
    if let Some(path) = env::var_os("CUSPY_FUZZ_INPUT") {
        return target(&fs::read(path).expect("CUSPY_FUZZ_INPUT names a file"));
    }
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let length = number("CUSPY_FUZZ_SECONDS").map(Duration::from_secs);
    let fresh = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() << 32;
    let first = number("CUSPY_FUZZ_SEED").unwrap_or_else(|| length.map_or(0, |_| fresh()));
    let (test, began, mut done) = (thread::current().name().unwrap_or("fuzz").to_owned(), Instant::now(), 0);
    while length.map_or(done < cases, |length| began.elapsed() < length) {
        let seed = first.wrapping_add(done);
        let input = make(&mut Random::new(seed));
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let began = Instant::now();
            target(&input);
            assert!(length.is_none() || began.elapsed() < SLOW, "one input took {:?}", began.elapsed());
        }));
        if let Err(panic) = outcome {
            let path = env::temp_dir().join(format!("cuspy-{}-{seed}", test.replace("::", "-")));
            let saved = fs::File::create_new(&path).and_then(|mut file| file.write_all(&input));
            eprintln!("seed {seed} fails; saving its input as {}: {saved:?}", path.display());
            resume_unwind(panic);
        }
        done += 1;
    }
    if length.is_some() {
        // The test harness captures `eprintln!`, but not the stream itself.
        let _ =
            io::stderr().write_all(format!("{test:<64} {done:>10} inputs from seed {first}\n").as_bytes());
    }
}

/// Gives `target` mutations of valid `examples`.
pub fn bytes(examples: &[impl AsRef<[u8]>], target: impl FnMut(&[u8])) {
    let make = |random: &mut Random| {
        let mut input = random.pick(examples).as_ref().to_vec();
        for _ in 0..random.few() {
            let other = random.pick(examples).as_ref();
            random.mutate(&mut input, other);
        }
        input
    };
    run(2000, make, target);
}

/// The same for a parser of text, which is given bytes that are not UTF-8 as replacement characters.
pub fn text(examples: &[impl AsRef<[u8]>], mut target: impl FnMut(&str)) {
    bytes(examples, |input| target(&String::from_utf8_lossy(input)));
}
