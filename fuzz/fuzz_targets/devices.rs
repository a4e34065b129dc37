//! A BMC and an NVMe drive that answer with any bytes.
//!
//! An input is answers in turn: a length, a completion code, and the data.
#![no_main]

use std::io;
use std::time::{Duration, Instant};

use sna_hardware::bmc::{self, Bmc, IpmiAnswer, SensorList};
use sna_hardware::nvme::Smart;
use sna_plan::health::SelPosition;

struct Answers<'a>(&'a [u8]);

impl Bmc for Answers<'_> {
    fn ask(&mut self, _: u8, _: u8, _: u8, _: &[u8]) -> io::Result<IpmiAnswer> {
        let ([length, code], rest) = self.0.split_first_chunk().ok_or(io::ErrorKind::TimedOut)?;
        let (data, rest) = rest.split_at(usize::from(length % 32).min(rest.len()));
        self.0 = rest;
        Ok(if *code < 0xc0 { Ok(data.to_vec()) } else { Err(*code) })
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let deadline = Instant::now() + Duration::from_secs(60);
    for since in [None, Some(SelPosition::default())] {
        let (entries, _) = bmc::new_entries(&mut Answers(input), since, deadline).unwrap_or_default();
        entries.iter().for_each(|entry| _ = (entry.condition(), bmc::sensor_kind(entry.sensor_type())));
    }
    _ = bmc::is_log_full(&mut Answers(input));
    let (mut list, mut answers) = (SensorList::default(), Answers(input));
    _ = list.read_on(&mut answers, deadline);
    for sensor in &list.sensors {
        assert_eq!(sna_plan::one_line(&sensor.name, 32), sensor.name);
        _ = sensor.condition(&mut answers);
    }
    _ = input.first_chunk().map(Smart::from);
});
