//! What `watch` and `doctor` give to other programs: hook variables, metrics, file names and JSON.
//!
//! `watch` needs a live target, so its parts are fed from a trace here, through the library.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cuspy::diagnose::diagnose;
use cuspy::watch::{Dossier, Hook, Incident, Limits, Metrics, Recent, Stored, Trigger};
use cuspy_tests::cli::{json_lines, shown};
use serde_json::{Map, Value, json};

use crate::cuspy;
use crate::pinned::Tables;
use crate::state::final_state;

fn hook_variables(incident: &Incident) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    let command = format!("env > '{}'", file.path().display()).into();
    let [trace, text, json] =
        ["cuspy", "txt", "json"].map(|extension| format!("/traces/a.{extension}").into());
    let stored = Stored { trace, text: Some(text), json: Some(json), deleted: 0 };
    Hook { command, timeout: Duration::from_secs(600) }.run(incident, "gpu1", Some(&stored)).unwrap();
    let text = fs::read_to_string(file.path()).unwrap();
    let variables = text.lines().filter_map(|line| line.split_once('='));
    // The lower case lets `Tables` recognise the two sentences.
    let own = variables.filter(|(name, _)| std::env::var_os(name).is_none());
    Value::Object(
        own.filter_map(|(name, value)| Some((name.strip_prefix("CUSPY_")?.to_lowercase(), value.into())))
            .collect(),
    )
}

/// Each metric is a table, with its type and a row for each series.
fn add_metrics(tables: &mut Tables, page: &str) {
    let mut kind = "";
    for line in page.lines() {
        if line.starts_with('#') {
            kind = line.strip_prefix("# TYPE ").and_then(|rest| rest.split(' ').nth(1)).unwrap_or(kind);
            continue;
        }
        let (series, value) = line.rsplit_once(' ').unwrap();
        let (name, labels) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
        let labels = labels.split(',').filter_map(|label| label.split_once('='));
        let labels: Map<_, _> =
            labels.map(|(name, value)| (name.into(), value.trim_matches('"').into())).collect();
        let value = if name == "cuspy_judged_timestamp_seconds" { "now" } else { value };
        tables.add(name, 1, [json!({"type": kind, "labels": labels, "value": value})]);
    }
}

#[test]
fn watch_keeps_its_hook_variables_metrics_and_file_names() {
    let (timeline, mut tables) = (final_state("checkpoint.cuspy"), Tables::default());
    let diagnosis = diagnose(&timeline, timeline.header.stall_ns);
    let report = diagnosis.processes.iter().find(|report| report.pid == 796).unwrap().clone();
    let incident = Incident { trigger: Trigger::Stall, report, pids: vec![796, 781] };
    tables.add("the hook's variables, without CUSPY_ and in lower case", 1, [hook_variables(&incident)]);

    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1_798_191_000_250);
    let names = Trigger::ALL.map(|trigger| json!({"name": Dossier::name(time, "gpu1", trigger, 796)}));
    tables.add("file names", 3, names);

    let metrics = Arc::new(Metrics::default());
    metrics.observe(&timeline, &diagnosis, &Recent::new(&timeline.header, Limits::default()).unwrap());
    metrics.count(Trigger::Stall);
    add_metrics(&mut tables, &metrics.page());
    tables.check("watch");
}

/// The values depend on the host, so this pins the fields, their types and the checks that every host gets.
#[test]
fn doctor_keeps_its_fields() {
    let output = cuspy("doctor --json");
    let [report] = &json_lines(&output)[..] else { panic!("{}", shown(&output)) };
    assert_eq!((report.get("schema"), report.get("pid")), (Some(&json!(1)), Some(&Value::Null)));
    let checks = report["checks"].as_array().unwrap();
    for check in checks {
        let is_optional_text = |key| check.get(key).is_some_and(|value| value.is_string() || value.is_null());
        assert!(check["id"].is_string() && check["summary"].is_string(), "{check}");
        assert!(["ok", "note", "failed", "unknown"].contains(&check["status"].as_str().unwrap()), "{check}");
        assert!(check["evidence"].as_array().unwrap().iter().all(Value::is_string), "{check}");
        assert!(is_optional_text("cause") && is_optional_text("fix"), "{check}");
    }
    for id in ["kernel", "btf", "privileges", "lockdown", "yama", "driver", "devices", "orphans"] {
        assert!(checks.iter().any(|check| check["id"] == id), "{id}: {report}");
    }
    let any = |status: &str| checks.iter().any(|check| check["status"] == status);
    assert_eq!(
        output.status.code(),
        Some(if any("failed") {
            3
        } else if any("unknown") {
            4
        } else {
            0
        })
    );
}
