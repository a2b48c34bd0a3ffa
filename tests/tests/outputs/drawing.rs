//! What Chrome's and Perfetto's formats show.

use std::path::Path;

use cuspy::event::Fact;
use cuspy_probes::catalogue::Role;
use cuspy_probes::{Blindness, Origin};
use cuspy_tests::cli::{self, shown};
use serde_json::json;

use crate::acts;
use crate::picture::{Picture, Slice};
use crate::story::{self, MS, NASTY, PID, STEP, Story};

fn slow_then_stuck(flags: &str) -> Picture {
    Picture::of(story::sample().path(), &format!("t{flags}"))
}

fn draw(tell: impl FnOnce(&mut Story)) -> Picture {
    Picture::of(story::told(tell).path(), "t")
}

/// Each slice's name, and its ends in whole milliseconds.
fn spans(slices: Vec<&Slice>) -> Vec<(&str, u64, u64)> {
    slices.into_iter().map(|slice| (&slice.name[..], slice.start / MS, slice.end / MS)).collect()
}

/// The kernel that each arrow comes from, and the call that it leads to.
fn arrows(picture: &Picture) -> Vec<(&str, &str)> {
    let ends = picture.flows.iter().map(|ends| ends.map(|index| &picture.slices[index]));
    ends.map(|[from, to]| (from.args["kernel"].as_str().unwrap(), &to.name[..])).collect()
}

#[test]
fn a_recorded_hang_shows_its_calls_memory_and_verdict() {
    let picture = Picture::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures"), "format-1.cuspy");
    let calls = [picture.in_category("runtime"), picture.in_category("driver")].concat();
    assert_eq!(calls.len(), 22);
    assert!(calls.iter().all(|call| call.place == ("endless_kernel".into(), "endless_kernel".into())));
    let held = picture.counter("endless_kernel", "GPU 0 memory held").iter().map(|point| point.1 >> 20);
    assert_eq!(held.collect::<Vec<_>>(), [4096, 5120, 5632, 7680, 7680]);
    let (outer, inner) = (picture.named("cudaMalloc")[0], picture.named("cuMemAlloc")[0]);
    assert!(outer.start < inner.start && inner.end < outer.end);
    assert!(outer.args["stack"].to_string().contains("in load_model"), "{outer:?}");

    let stuck = picture.named("cudaStreamSynchronize (never returned)")[0];
    assert_eq!(Some(stuck.end), picture.slices.iter().map(|slice| slice.end).max());
    assert!(stuck.args["unfinished"] == true && stuck.args["stack"].to_string().contains("in train_step"));
    assert_eq!(picture.named("blocked: device-work").len(), 1);
}

#[test]
fn calls_have_their_times_to_the_nanosecond_and_their_arguments() {
    let picture = slow_then_stuck("");
    let allocation = picture.named("cudaMalloc")[0];
    assert_eq!((allocation.start, allocation.end), (100 * MS, 100 * MS + 3 * STEP));
    assert_eq!(allocation.args, json!({"address": 0x10, "bytes": 1024, "result": "cudaSuccess"}));
    let launch = &picture.named("cudaLaunchKernel")[0].args;
    assert_eq!((&launch["kernel"], &launch["grid"]), (&json!("forward"), &json!("8x1x1")));
    let gpu = |name| picture.counter("GPUs of  (NVML)", name)[0].1;
    assert_eq!(["GPU 0 utilisation", "GPU 0 memory in use", "GPU 0 power"].map(gpu), [97, 4096, 70]);
}

#[test]
fn work_is_outstanding_from_its_launch_to_the_proof_that_it_finished() {
    let picture = slow_then_stuck("");
    let work = picture.in_category("inferred");
    assert_eq!(
        spans(work.clone()),
        [("forward and backward", 100, 2000), ("not known to have finished: endless", 2900, 5000)]
    );
    assert_eq!(
        [&work[0].place.1, &work[1].place.1],
        ["GPU 0 stream 0 (inferred)", "GPU 0 stream 0x5000 (inferred)"]
    );
    assert_eq!(
        work[0].args,
        json!({"inferred": true, "launches": 2, "operations": 2, "work": ["forward", "backward"],
               "proven_by": "cudaStreamSynchronize"})
    );
    let (wait, stuck) = ("cudaStreamSynchronize", "cudaStreamSynchronize (never returned)");
    assert_eq!(arrows(&picture), [("forward", wait), ("backward", wait), ("endless", stuck)]);
}

#[test]
fn an_event_proves_only_the_work_before_it_even_for_another_thread() {
    let picture = draw(|story| {
        story.launch("first", 0x5000).call("cudaEventRecord", &[(Role::Event, 7), (Role::Stream, 0x5000)]);
        story.launch("second", 0x5000).launch("elsewhere", 0x6000).until(10).tid = PID + 1;
        story.call("cudaEventSynchronize", &[(Role::Event, 7)]).until(20).call("cudaDeviceSynchronize", &[]);
    });
    assert_eq!(
        spans(picture.in_category("inferred")),
        [("first", 0, 10), ("second", 10, 20), ("elsewhere", 0, 20)]
    );
    let all = "cudaDeviceSynchronize";
    assert_eq!(arrows(&picture), [("first", "cudaEventSynchronize"), ("second", all), ("elsewhere", all)]);
}

#[test]
fn arrows_queues_and_stream_tracks_are_bounded() {
    let picture = draw(|story| {
        (0..4200).for_each(|index| _ = story.launch(["a", "b", "c"][index / 1400], 0));
        story.begin_wait(0).end_wait();
        (0..300).for_each(|index| _ = story.launch("d", 0x1000 + index));
    });
    let work = picture.in_category("inferred");
    assert_eq!(
        (&work[0].name[..], &work[0].args["launches"], work.len()),
        ("a and 4199 more", &json!(4200), 256)
    );
    assert_eq!(arrows(&picture).iter().map(|arrow| arrow.0).collect::<String>(), "aaaacccc");
    assert_eq!(
        picture.named("only the first 256 streams have a track; the others had 45 operations").len(),
        1
    );
}

#[test]
fn a_stall_is_drawn_with_its_stacks_whether_or_not_it_ended() {
    let picture = slow_then_stuck("");
    let stalls = picture.in_category("stall");
    let ends =
        stalls.iter().map(|stall| (stall.name.split(':').next().unwrap(), stall.start / MS, stall.end / MS));
    assert_eq!(
        ends.collect::<Vec<_>>(),
        [("blocked for 1.8 s, then resumed", 200, 2000), ("BLOCKED for 2.0 s", 3000, 5000)]
    );
    for (stall, kernel) in stalls.iter().zip(["forward", "endless"]) {
        assert_eq!(stall.args["stack_of_thread_100"], json!(["train.py:88 in step"]));
        assert!(stall.args["cause"] == "device-work" && stall.args["evidence"].to_string().contains(kernel));
    }
    assert_eq!(spans(picture.in_category("finding")), [("blocked: device-work", 5000, 5000)]);
}

#[test]
fn a_window_cuts_and_marks_what_straddles_it() {
    let picture = slow_then_stuck(" --from 1.5s --to 4500ms");
    assert!(picture.slices.iter().all(|slice| 1500 * MS <= slice.start && slice.end <= 4500 * MS));
    let cut = "cudaStreamSynchronize (cut)";
    assert_eq!(
        spans(picture.in_category("runtime")),
        [(cut, 1500, 2000), ("cudaFree", 2000, 2000), ("cudaLaunchKernel", 2900, 2900), (cut, 3000, 4500)]
    );
    let marks = picture.named(cut).into_iter().map(|call| [&call.args["cut"], &call.args["result"]]);
    assert_eq!(json!(marks.collect::<Vec<_>>()), json!([["start", "cudaSuccess"], ["end", "still running"]]));
    let held = picture.counter("train", "GPU 0 memory held").iter().map(|&(time, bytes)| (time / MS, bytes));
    assert_eq!(held.collect::<Vec<_>>(), [(1500, 3072), (2000, 2048), (4500, 2048)]);
    assert_eq!(arrows(&picture), [("endless", cut)]);
    assert_eq!(
        picture.in_category("stall").iter().map(|stall| &stall.args["cut"]).collect::<Vec<_>>(),
        ["start", "end"]
    );

    let inside = slow_then_stuck(" --from 4 --to 4.5");
    assert!(inside.slices.iter().all(|slice| slice.category == "finding" || slice.args["cut"] == "both"));
    assert_eq!(inside.slices.len(), 5, "{inside:#?}");
}

#[test]
fn losses_and_blind_spots_are_drawn_even_where_they_overlap() {
    let picture = draw(|story| {
        let late = |from, until| Fact::Blind {
            from: Some(from * MS),
            until: Some(until * MS),
            why: Blindness::ProbesLate,
            detail: "libcuda".into(),
        };
        story.until(30).fact(late(0, 20)).fact(late(10, 30)).fact(Fact::Lost { count: 3 });
    });
    assert_eq!(picture.named("events lost")[0].args, json!({"count": 3}));
    assert_eq!(picture.named("libcuda had no probes for its first 20 ms").len(), 2);
    assert_eq!(picture.in_category("blind").len(), 4);
}

#[test]
fn a_process_id_that_is_used_again_is_another_process() {
    let picture = draw(|story| {
        story.allocate(0x10, 5).until(1).fact(Fact::Exited { status: Some(0) });
        story.until(2).fact(Fact::Started(Origin::Launched)).allocate(0x10, 6).until(3);
    });
    let held = |process| {
        picture.counter(process, "GPU 0 memory held").iter().map(|point| point.1).collect::<Vec<_>>()
    };
    assert_eq!([held("train"), held("process, pid 100")], [&[5, 0, 0][..], &[6, 6]]);
}

#[test]
fn ranks_are_named_ordered_and_aligned_though_their_ids_collide() {
    let folder = cli::scratch();
    story::job(folder.path());
    let picture = Picture::of(folder.path(), ".");
    let names =
        ["rank 0: train on node0", "rank 1: train on node1, pid 100", "rank 2: train on node2, pid 100"];
    let [first, second, third] = names.map(|name| picture.processes[name]);
    assert!(first.0 == 100 && second.0 != third.0 && [first.1, second.1, third.1] == [0, 1, 2]);
    let frees = picture.named("cudaFree").into_iter().map(|call| (&call.place.0[..], call.start / MS));
    assert_eq!(frees.collect::<Vec<_>>(), [(names[0], 4000), (names[1], 3000), (names[2], 2000)]);
    assert_eq!(picture.counter("GPUs of node1 (NVML)", "GPU 0 power")[0].0 / MS, 1100);

    let doubts = picture.slices.iter().find(|slice| slice.args["cause"] == "clocks").unwrap().args["hosts"]
        .to_string();
    assert!(
        doubts.contains("node0 may be off by any amount")
            && doubts.contains("node1 may be off by up to 4.0 ms")
    );
    assert!(shown(&crate::succeed(folder.path(), ". -o /dev/null")).contains("aligned by their wall clocks"));
    assert!(!Picture::of(folder.path(), ". --to 1.5s").processes.contains_key(names[0]));
}

#[test]
fn a_job_has_the_verdict_that_why_gives_it() {
    let folder = cli::scratch();
    story::job(folder.path());
    let why = cli::json_lines(&crate::cuspy(folder.path(), "why --json .").output().unwrap()).remove(0);
    let (picture, job) = (Picture::of(folder.path(), "."), &why["jobs"][0]);
    let [drawn] = picture.in_category("job")[..] else { panic!("{picture:#?}") };
    assert!(
        drawn.place == ("job".into(), "verdict".into()) && drawn.name.starts_with("BLOCKED: "),
        "{drawn:?}"
    );
    assert!(["cause", "summary", "next_step"].iter().all(|key| drawn.args[key] == job[key]), "{drawn:?}");
    assert_eq!((drawn.end, json!(drawn.end - drawn.start)), (7000 * MS, job["observed_ns"].clone()));
}

#[test]
fn awkward_names_and_values_come_out_whole_and_harmless() {
    let folder = cli::scratch();
    story::awkward(&folder.path().join("t"));
    let picture = Picture::of(folder.path(), "t");
    let launches = picture.named("cudaLaunchKernel");
    assert_eq!((&launches[0].args["kernel"], &launches[0].args["stream"]), (&json!(NASTY), &json!(u64::MAX)));
    assert!(launches[20].args["kernel"].as_str().unwrap().starts_with("k19x"));
    assert_eq!(picture.named("cuCtxSynchronize")[0].place.1, "late");
    for Slice { place, name, .. } in &picture.slices {
        assert!([&place.0, &place.1, name].iter().all(|text| !text.contains(acts) && !text.contains('\n')));
    }
    for format in ["chrome", "jsonl"] {
        let text = crate::succeed(folder.path(), &format!("t --to 2500ns --format {format} -o -")).stdout;
        assert!(!String::from_utf8(text).unwrap().contains(acts));
    }
}
