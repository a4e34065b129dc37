//! How fast the machine is. A virtual core slows down when its neighbours work, which CPU times do not tell
//! from more work.

use std::hint::black_box;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(500);
const STEPS: u64 = 200_000;

/// Runs a fixed loop now and then, until it is dropped.
pub struct SpeedProbe {
    stop: Sender<()>,
    thread: JoinHandle<f64>,
}

impl SpeedProbe {
    pub fn start() -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let mut loops = 0.0;
            loop {
                black_box((0..STEPS).map(black_box).sum::<u64>());
                loops += 1.0;
                if stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
                    return own_cpu_millis() / loops;
                }
            }
        });
        Self { stop, thread }
    }

    /// The mean CPU time of the loop.
    pub fn millis(self) -> f64 {
        drop(self.stop);
        self.thread.join().unwrap()
    }
}

fn own_cpu_millis() -> f64 {
    let stat = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e6
}
