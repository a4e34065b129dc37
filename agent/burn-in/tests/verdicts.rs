//! What each tool's output means. The tests named `shared_data` read output that others have published.

#![allow(clippy::unwrap_used, reason = "a panic fails the test")]

use serde_json::json;
use sna_burn_in::ToolOutput;
use sna_burn_in::tools::*;
use sna_plan::burn_in::TestOutcome;
use sna_plan::burn_in::TestVerdict::{self, CannotRun, Failed, Passed};

type Reader = fn(&ToolOutput) -> TestOutcome;

const READERS: [Reader; 9] = [
    dcgm::verdict,
    fio::verdict,
    gpu_burn::verdict,
    iperf::verdict,
    nccl::verdict,
    nvbandwidth::verdict,
    perftest::verdict,
    rvs::verdict,
    stress_ng::verdict,
];

fn printed(code: i32, stdout: &str) -> ToolOutput {
    ToolOutput { code: Some(code), stdout: stdout.to_owned(), stderr: String::new() }
}

fn sample(path: &str) -> String {
    std::fs::read_to_string(format!("{}/health/{path}", std::env::var("SNA_SHARED").unwrap())).unwrap()
}

/// Each with its exit status, its verdict and its score.
const SAMPLES: [(&str, Reader, i32, TestVerdict, Option<u64>); 10] = [
    ("dcgm/old-shape-pass.json", dcgm::verdict, 0, Passed, None),
    // Only the persistence mode is off.
    ("dcgm/old-shape-fail.json", dcgm::verdict, 226, CannotRun, None),
    ("dcgm/old-shape-per-gpu.json", dcgm::verdict, 226, Failed, None),
    ("nccl/a100-one-node.txt", nccl::verdict, 0, Passed, Some(210_990)),
    ("nccl/a100-two-nodes.txt", nccl::verdict, 0, Passed, Some(150_209)),
    ("nccl/old-columns.txt", nccl::verdict, 0, Passed, Some(68_405)),
    ("nccl/launch-failure.txt", nccl::verdict, 1, CannotRun, None),
    ("burn-in/gpu-burn.txt", gpu_burn::verdict, 0, Passed, Some(16_890)),
    ("burn-in/ib-write-bw-loopback.txt", perftest::verdict, 0, Passed, Some(25_225)),
    ("burn-in/nvbandwidth.txt", nvbandwidth::verdict, 0, Passed, Some(156_530)),
];

#[test]
#[ignore = "needs SNA_SHARED"]
fn shared_data_tool_samples_get_their_verdicts() {
    for (path, read, code, verdict, score) in SAMPLES {
        let outcome = read(&printed(code, &sample(path)));
        assert_eq!((outcome.verdict, outcome.score), (verdict, score), "{path}: {outcome:?}");
    }
    assert_eq!(fabric_manager::fatal_error(&sample("nvidia/fabricmanager.log")), None);
}

#[test]
#[ignore = "needs SNA_SHARED"]
fn shared_data_cut_short_is_never_the_fault_of_healthy_hardware() {
    for (path, read, ..) in SAMPLES.into_iter().filter(|sample| sample.3 != Failed) {
        let text = sample(path);
        for end in (0..text.len()).rev().step_by(1 + text.len() / 3000) {
            let output = ToolOutput { code: None, ..printed(0, text.get(..end).unwrap_or_default()) };
            assert_ne!(read(&output).verdict, Failed, "{path}, cut at {end}");
        }
    }
}

fn dcgm_4(category: &str, status: &str, warning: &str, error_category: u32) -> String {
    let warning =
        json!({"error_category": error_category, "error_id": 1, "error_severity": 2, "warning": warning});
    let result = json!({"entity_group": "GPU", "entity_group_id": 1, "entity_id": 0, "status": status, "warnings": [warning]});
    let test = json!({"name": "memory", "results": [result], "test_summary": {"status": status}});
    json!({"DCGM Diagnostic": {"test_categories": [{"category": category, "tests": [test]}]}}).to_string()
}

/// That sample is a schema, so it can only vouch for the output that the other tests make up.
#[test]
#[ignore = "needs SNA_SHARED"]
fn shared_data_schema_has_the_keys_that_are_read() {
    let (schema, output) = (sample("dcgm/v4-schema.json"), dcgm_4("Hardware", "Pass", "", 0));
    for (_, key) in output.rsplit("\":").skip(1).filter_map(|before| before.rsplit_once('"')) {
        assert!(schema.contains(&format!("\"{key}\"")), "{key}");
    }
    assert_eq!(dcgm::verdict(&printed(0, &schema)).verdict, CannotRun);
}

#[test]
fn only_what_a_tool_says_of_the_hardware_is_a_failure() {
    let fio = |error: i32| {
        let rate = json!({"bw_bytes": 5_000_000});
        json!({"jobs": [{"jobname": "sda", "error": error, "read": rate, "write": rate}]}).to_string()
    };
    let cases: [(Reader, i32, &str, TestVerdict); 19] = [
        (dcgm::verdict, 0, &dcgm_4("Hardware", "Pass", "", 0), Passed),
        (dcgm::verdict, 226, &dcgm_4("Hardware", "Fail", "a double-bit error", 10), Failed),
        (dcgm::verdict, 226, &dcgm_4("Hardware", "Fail", "no CUDA library", 4), CannotRun),
        (dcgm::verdict, 226, &dcgm_4("Deployment", "Fail", "a row remapping is pending", 10), Failed),
        (dcgm::verdict, 0, &dcgm_4("Hardware", "Skip", "", 0), CannotRun),
        (nccl::verdict, 1, "# Out of bounds values : 3 FAILED\n# Avg bus bandwidth : 1\n", Failed),
        (gpu_burn::verdict, 0, "Tested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: FAULTY\n", Failed),
        (perftest::verdict, 1, " Completion with error at client\n", Failed),
        (rvs::verdict, 0, "[RESULT] [1.0] [burn] [GPU:: 2] GFLOPS 900 Target GFLOPS: 100 met: TRUE", Passed),
        (rvs::verdict, 0, "[RESULT] [1.0] [burn] [GPU:: 2] GFLOPS 9 Target GFLOPS: 100 met: FALSE", Failed),
        (stress_ng::verdict, 2, "stress-ng: fail:  [7] vm: detected 1 bit error\n", Failed),
        (stress_ng::verdict, 3, "stress-ng: info:  [7] vm: out of memory, skipping\n", CannotRun),
        (fio::verdict, 0, &fio(0), Passed),
        (fio::verdict, 1, &fio(84), Failed),
        (fio::verdict, 1, &fio(5), Failed),
        (fio::verdict, 1, &fio(28), CannotRun),
        (site::verdict, 0, "score: 7\n", Passed),
        (site::verdict, 1, "too hot\n", Failed),
        (site::verdict, 2, "Syntax error\n", CannotRun),
    ];
    for (read, code, text, verdict) in cases {
        assert_eq!(read(&printed(code, text)).verdict, verdict, "{text}");
    }
    assert!(fabric_manager::fatal_error("[ERROR] detected NVSwitch fatal error 20034 on fid 0").is_some());
}

#[test]
fn output_without_a_result_is_neither_a_pass_nor_a_fault() {
    for text in
        ["", "{}", "{\"jobs\": []}", "error while loading shared libraries: libcuda.so.1", "\u{fffd}\0{["]
    {
        for (read, code) in READERS.into_iter().flat_map(|read| [(read, 0), (read, 127)]) {
            assert_eq!(read(&printed(code, text)).verdict, CannotRun, "{text}");
        }
    }
}
