//! The manual's tables of settings and metrics are generated from the code.

#![allow(clippy::unwrap_used)]

/// Compares the rows between `<!-- NAME -->` and `<!-- end -->`, or rewrites them if asked to.
fn check(page: &str, name: &str, header: &str, rows: &str) {
    let path = format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let (text, start) = (std::fs::read_to_string(&path).unwrap(), format!("<!-- {name} -->\n"));
    let (before, rest) = text.split_once(&start).unwrap();
    let (_, after) = rest.split_once("<!-- end -->").unwrap();
    let rule = "|---".repeat(header.matches('|').count() - 1);
    let wanted = format!("{before}{start}{header}\n{rule}|\n{rows}\n<!-- end -->{after}");
    if std::env::var_os("SNA_REWRITE").is_some() {
        std::fs::write(&path, &wanted).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == wanted,
        "docs/{page} is out of date: run `make reference`"
    );
}

#[test]
fn the_settings_are_current() {
    let rows = sna_host::settings::Settings::reference();
    check("reference/configuration.md", "settings", "| Setting | Meaning |", &rows);
}

#[test]
fn the_metrics_are_current() {
    let header = "| Metric | Labels | Meaning |";
    check("reference/metrics.md", "agent", header, &sna_daemon::metrics_reference().unwrap());
    check("reference/metrics.md", "controller", header, &sna_controller::metrics_reference().unwrap());
}
