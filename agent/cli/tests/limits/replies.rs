//! Slurm's replies, from a mock slurmrestd by both routes, and from a mock `scontrol`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use sna_api::bundle::RestRoute;
use sna_slurm::{Job, Rest, Scontrol};

use crate::{assert_refused, under_the_cap};

const ENDLESS: usize = usize::MAX;
const META: &str = r#"{"meta":{"slurm":{"release":"26.05.5"}},"#;

fn run(test: impl AsyncFnOnce()) {
    under_the_cap(|| {
        #[allow(deprecated, reason = "the binary's own choice")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test());
    });
}

/// Answers every request with `start`, `piece` so many times, and `end`. Returns a client by each route.
fn serve(status: u16, start: &str, piece: &str, times: usize, end: &str) -> [Rest; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let start = format!("HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{start}");
    let (piece, end) = (piece.to_owned(), end.to_owned());
    let answer = move || {
        for stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let mut parts = [&start].into_iter().chain(std::iter::repeat_n(&piece, times)).chain([&end]);
            let mut stream = std::io::BufWriter::new(stream);
            let _ = parts.try_for_each(|part| stream.write_all(part.as_bytes()));
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(answer).unwrap();
    let kube = sna_api::client::connect(kube::Config::new(url.parse().unwrap())).unwrap();
    let proxy = RestRoute::Proxy { service: "slurm-restapi".into(), port: "slurmrestd".into() };
    [proxy, RestRoute::Direct { url, ca: String::new() }]
        .map(|route| Rest::new(&route, &kube, "a.b.c").unwrap())
}

#[test]
fn endless_and_malformed_lists() {
    run(async || {
        for (start, piece, times, cause) in [
            (r#""nodes":["#, "{},", ENDLESS, "over 100000 nodes"),
            (r#""nodes":[{"reason":""#, "aaaa", ENDLESS, "one part of it is over 2 MiB"),
            (r#""nodes":[{"tres":""#, "aaaa", ENDLESS, "one part of it is over 16 MiB"),
            (r#""nodes":[{"energy":"#, "[", ENDLESS, "nested over 64 deep"),
            (r#""nodes":["#, r#"{"name":"n1"},"#, 3, "cut off"),
            (r#""nodes":[{},{"cpus":-1}]}"#, "", 0, "item 2 of its nodes: invalid value"),
            (r#""nodes":[]}"#, "\0", ENDLESS, "not one JSON object"),
            (r#""errors":[]}"#, "", 0, "it has no nodes"),
        ] {
            for rest in serve(200, &format!("{META}{start}"), piece, times, "") {
                assert_refused(rest.overview().await, cause);
            }
        }
        for rest in serve(502, "<html>Bad Gateway", "<p>", ENDLESS, "") {
            assert_refused(rest.jobs().await, "HTTP 502: <html>Bad Gateway");
        }
        for rest in serve(200, META, "    ", ENDLESS, "") {
            assert_refused(rest.node(&"n1".parse().unwrap()).await, "it is over 1 MiB");
        }
    });
}

#[test]
fn hostlists_that_stand_for_too_much() {
    run(async || {
        for (list, times, cause) in [
            ("n[1-999999999]", 0, "over 256 MiB of memory"),
            ("a[1-400]b[1-400]", 0, "more than 100000 names"),
            ("n[1-100000]", 1000, "over 256 MiB of memory"),
        ] {
            let serve = |name: &str, item: String| {
                serve(200, &format!(r#"{META}"{name}":["#), &format!("{item},"), times, &format!("{item}]}}"))
            };
            let [rest, _] = serve(
                "partitions",
                format!(r#"{{"nodes":{{"configured":"{list}"}},"partition":{{"state":["UP"]}}}}"#),
            );
            assert_refused(rest.partitions().await, cause);
            let [rest, _] = serve("jobs", format!(r#"{{"job_state":["RUNNING"],"nodes":"{list}"}}"#));
            assert_refused(Job::claims(&rest.jobs().await.unwrap()), cause);
        }
    });
}

#[test]
fn a_long_list_and_a_very_wide_job_are_read() {
    run(async || {
        let node = r#"{"name":"gpu0001","state":["IDLE"],"features":["a","b"],"energy":{"watts":0}}"#;
        let [rest, _] =
            serve(200, &format!(r#"{META}"nodes":["#), &format!("{node},"), 49_999, &format!("{node}]}}"));
        assert_eq!(rest.overview().await.unwrap().nodes.len(), 50_000);

        let (start, core) =
            (format!(r#"{META}"jobs":[{{"job_resources":["#), r#"{"index":0,"status":["IN_USE"]},"#);
        let [_, rest] =
            serve(200, &start, core, 100_000, r#"{}],"job_state":["RUNNING"],"nodes":"n[1-50000]"}]}"#);
        assert!(rest.jobs().await.unwrap().first().unwrap().runs_on("n50000"));
    });
}

#[test]
fn a_scontrol_that_never_ends() {
    run(async || {
        let folder = tempfile::tempdir().unwrap();
        let scontrol = Scontrol { program: folder.path().join("scontrol"), conf: None, sack: None };
        let script = |text: &str| {
            std::fs::write(&scontrol.program, format!("#!/bin/sh\n{text}\n")).unwrap();
            std::fs::set_permissions(&scontrol.program, PermissionsExt::from_mode(0o700)).unwrap();
        };
        let name = "n1".parse().unwrap();
        script(r#"echo '{"nodes":['; exec yes '{},'"#);
        assert_refused(scontrol.nodes().await, "over 100000 nodes");
        assert_refused(scontrol.node(&name).await, "over 16 MiB of memory");
        script("exec yes nonsense");
        assert_refused(scontrol.jobs().await, "nonsense");
        assert_refused(scontrol.ping().await, "nonsense");
        script(r#"echo '{"nodes":[{"name":"n1","cpus":2}]}'"#);
        assert_eq!(scontrol.node(&name).await.unwrap().unwrap().cpus, 2);
    });
}
