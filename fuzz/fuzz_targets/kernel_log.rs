//! Any bytes, in pieces of any size, give the same faults, each as one safe line.
//! The first line is also a site's pattern.
#![no_main]

use sna_health::kernel::{KmsgRecord, Parser};
use sna_plan::health::{CheckAction, Fault, KernelRule, Policy};
use sna_plan::one_line;

fn parse(log: &[u8], piece: usize) -> Vec<(Fault, Option<KmsgRecord>)> {
    let (mut parser, mut found) = (Parser::default(), Vec::new());
    let pattern = String::from_utf8_lossy(log).lines().next().map(str::to_owned);
    parser.rules =
        vec![KernelRule { name: "site".into(), pattern, action: CheckAction::Drain, message: None }];
    if (Policy { kernel_rules: Some(parser.rules.clone()), ..Policy::default() }).validate().is_err() {
        parser.rules.clear();
    }
    for piece in log.chunks(piece) {
        parser.feed(piece, |fault, sequence| found.push((fault, sequence)));
    }
    found
}

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    let found = parse(log, usize::MAX);
    assert_eq!(found, parse(log, 1 + log.len() % 61));
    for (fault, _) in found {
        assert_eq!(one_line(&fault.message, 240), fault.message);
        assert_eq!(one_line(&fault.evidence, 400), fault.evidence);
    }
});
