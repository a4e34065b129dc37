//! The page for made-up fleets. `make test-report` also has Chromium lay it out.

use std::process::Command;

use serde_json::{Value, json};
use sna_api::{NodeSetMember, format_time};
use sna_plan::repair::History;

use super::availability;
use super::page::FleetPage;
use crate::faults::history::HistoryListing;

const DAY: u64 = 86_400;
const MARKUP: &str = r#""><img src=x><script>document.title='run'</script>"#;

fn member(number: usize, per_switch: usize, drain: &str, now: u64) -> NodeSetMember {
    let xid = "xid: GPU 0000:12:00.0 logged Xid 79: fallen off the bus (check its power and seating)";
    let (phase, source, reason) = match (number % 97, number % 389) {
        (3, _) => ("Drained", "Health", xid),
        (6, _) => ("Draining", "Spec", drain),
        (_, 200) => ("Down", "Agent", "Not responding"),
        _ => ("Ready", "Agent", ""),
    };
    let ready = json!({"type": "Ready", "status": "False", "reason": phase, "message": "",
        "lastTransitionTime": format_time(now - 9000)});
    let driver = if number % 211 == 5 { "570.86" } else { "580.95" };
    serde_json::from_value(json!({
        "metadata": {"name": format!("gpu{number:02}"), "creationTimestamp": format_time(now - 90 * DAY)},
        "spec": {
            "nodeSet": "gpu",
            "rebootAt": (number % 211 == 5).then(|| format_time(now + DAY)),
            "assigned": {"place": {"tiers": [format!("leaf{}", 1 + (number - 1) / per_switch)]}},
        },
        "status": {
            "phase": phase,
            "conditions": [ready],
            "holds": [{"source": source, "name": "it", "reason": ""}],
            "hardware": {"gpus": 8, "traits": {"gpuDriver": driver}},
            "slurm": {"record": "Found", "reason": reason},
        },
    }))
    .unwrap()
}

/// Each incident is when it began, and how long it lasted.
fn history(part: &str, incidents: impl Iterator<Item = (u64, u64)>) -> History {
    let incident = |(began, lasted)| {
        let fault = json!({"check": "xid", "part": part, "hardware": true});
        json!({"began": format_time(began), "returned": format_time(began + lasted), "gpus": 8, "faults": [fault]})
    };
    serde_json::from_value(json!({"incidents": incidents.map(incident).collect::<Vec<_>>()})).unwrap()
}

fn page(hosts: usize, per_switch: usize, drain: &str) -> String {
    let now = sna_api::now();
    let members: Vec<_> = (1..=hosts).map(|number| member(number, per_switch, drain, now)).collect();
    let of_host = |number: u64| {
        let incidents = (0..1 + number % 3)
            .map(|turn| (now - (1 + (number * 7 + turn * 9) % 28) * DAY, 3600 * (2 + number % 9)));
        (format!("gpu{number:02}"), history(&format!("serial 16542{number:04}"), incidents), now)
    };
    let history = HistoryListing::new((2..=hosts as u64).step_by(11).map(of_host).collect());
    FleetPage { namespace: "slurm", members: &members, history: &history, by: None, now }.html()
}

#[test]
fn users_text_stays_text() {
    let page = page(8, 4, MARKUP);
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<img"));
}

#[test]
fn an_incident_costs_each_day_its_share() {
    let now = 1000 * DAY + DAY / 2;
    let members = [1, 2].map(|number| member(number, 2, "", now));
    let over_midnight = history("", [(999 * DAY - DAY / 4, DAY / 2 + DAY / 4)].into_iter());
    let history = HistoryListing::new(vec![("gpu01".into(), over_midnight, now)]);
    let shares: Vec<_> =
        availability::by_day(&members, &history.incidents, now).into_iter().map(|day| day.1).collect();
    assert_eq!(shares[26..], [100.0, 87.5, 75.0, 100.0].map(Some));
    assert_eq!(availability::by_day(&[], &[], now)[0].1, None);
}

/// The page may run no script, so another one measures it in a frame.
const MEASURE: &str = r#"<body><iframe src="page.html" width="WIDTH" height="800" onload="
    const page = contentDocument, all = query => [...page.querySelectorAll(query)];
    const boxes = all('.map i').map(host => host.getBoundingClientRect());
    document.body.textContent = JSON.stringify({
        overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        height: page.body.scrollHeight,
        hosts: new Set(boxes.map(box => box.x + ' ' + box.y)).size,
        smallestHost: Math.min(...boxes.map(box => Math.min(box.width, box.height))),
        smallestText: Math.min(...all('body *').map(it => parseFloat(getComputedStyle(it).fontSize))),
        colours: new Set(all('.map i').map(host => getComputedStyle(host).backgroundColor)).size,
        foreign: all('img, script').length,
    })"></iframe>"#;

fn chromium(folder: &std::path::Path, arguments: &[&str]) -> String {
    let mut command = Command::new("timeout");
    command.args(["120", "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run"]);
    command.args([
        "--allow-file-access-from-files",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server",
    ]);
    let output = command.arg("--user-data-dir=profile").args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// With `SNA_PICTURES`, it leaves a picture of each page in that folder.
#[test]
#[ignore = "make test-report"]
fn in_chromium_it_is_readable_with_8_and_with_5000_hosts() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    for (hosts, per_switch, width, screens) in [(8, 4, 1280, 2), (8, 4, 420, 2), (5000, 32, 1280, 3)] {
        write("page.html", page(hosts, per_switch, MARKUP));
        write("measure.html", MEASURE.replace("WIDTH", &width.to_string()));
        let shown = chromium(folder.path(), &["--dump-dom", "measure.html"]);
        let found: Value =
            serde_json::from_str(shown.split(['>', '<']).find(|it| it.starts_with('{')).unwrap()).unwrap();
        let number = |key: &str| found[key].as_f64().unwrap() as usize;
        assert_eq!([number("overflow"), number("foreign"), number("hosts")], [0, 0, hosts], "{found}");
        assert!(
            number("smallestHost") >= 10 && number("smallestText") >= 12 && number("colours") >= 3,
            "{found}"
        );
        assert!(number("height") <= screens * 800, "{found}");
    }
    for pictures in std::env::var("SNA_PICTURES").iter() {
        for (hosts, per_switch, height) in [(8, 4, 800), (640, 32, 1170), (5000, 32, 2400)] {
            write("page.html", page(hosts, per_switch, "admin: replace a fan"));
            let [size, file] = [
                format!("--window-size=1280,{height}"),
                format!("--screenshot={pictures}/report-{hosts}.png"),
            ];
            chromium(folder.path(), &[&size, &file, "--hide-scrollbars", "page.html"]);
        }
    }
}
