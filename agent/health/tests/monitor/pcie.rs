use serde_json::json;

use crate::host::*;

const PORT: &str = "sys/devices/pci0000:00/0000:00:01.0";
const GPU: &str = "sys/devices/pci0000:00/0000:00:01.0/0000:1b:00.0";

fn set_link(host: &Host, function: &str, width: &str, speed: &str) {
    host.write_all(
        function,
        &[("current_link_speed", &format!("{speed} GT/s PCIe")), ("current_link_width", width)],
    );
}

fn set_load(host: &Host, percent: u32) {
    let gpu = json!({"pciAddress": "0000:1b:00.0", "minor": 0, "uuid": "GPU-1", "serial": "165", "busyPercent": percent});
    host.nvml(json!({"gpus": [gpu]}));
}

fn host() -> Host {
    let host = Host::new();
    [PORT, GPU].iter().for_each(|function| set_link(&host, function, "16", "32.0"));
    host.link("sys/bus/pci/devices/0000:1b:00.0", &GPU.replace("sys", "../../.."));
    host.write("sys/bus/pci/slots/7/address", "0000:1b:00");
    host.plug_gpu("0000:1b:00.0", 0);
    set_load(&host, 0);
    host
}

#[tokio::test]
async fn a_link_that_loses_lanes_anywhere_above_a_gpu_drains() {
    let host = host();
    let monitor = host.start_showing(&[]).await;
    for function in [GPU, PORT] {
        set_link(&host, function, "4", "32.0");
        until_shows(&monitor, &["drain pcie: GPU 0000:1b:00.0 has a PCIe link of x4 instead of x16"]).await;
        let finding = &report(&monitor).findings[0];
        assert_eq!(finding.part, "slot 7, serial 165, UUID GPU-1");
        assert_eq!(
            finding.evidence,
            format!("the link of {} is x4 at 32 GT/s", function.rsplit('/').next().unwrap())
        );
        set_link(&host, function, "16", "32.0");
        until_shows(&monitor, &[]).await;
    }
    for odd in ["63", "", &"9".repeat(100_000)] {
        set_link(&host, GPU, odd, "32.0");
        assert_eq!(
            after_a_reading(&host, &monitor).await,
            ["drain pcie: GPU 0000:1b:00.0 does not report its PCIe link"]
        );
    }
    set_link(&host, GPU, "8", "32.0");
    assert!(monitor.accept_hardware().await);
    assert_shows(&monitor, &[]);
}

#[tokio::test]
async fn a_gpus_speed_counts_only_under_load() {
    let host = host();
    let monitor = host.start_showing(&[]).await;
    set_link(&host, GPU, "16", "2.5");
    after_a_reading(&host, &monitor).await;
    assert_eq!(after_a_reading(&host, &monitor).await, [""; 0]);
    set_load(&host, 100);
    until_shows(&monitor, &["latch pcie: GPU 0000:1b:00.0 has a PCIe link of 2.5 GT/s instead of 32"]).await;
}

#[tokio::test]
async fn old_corrected_errors_are_history_and_a_fatal_one_is_not() {
    let host = host();
    let count = |corrected: u32, fatal: u32| {
        let files =
            [format!("RxErr 1\nTOTAL_ERR_COR {corrected}\n"), format!("DLP 0\nTOTAL_ERR_FATAL {fatal}\n")];
        host.write_all(PORT, &[("aer_dev_correctable", &files[0]), ("aer_dev_fatal", &files[1])]);
    };
    count(5000, 0);
    let monitor = host.start_showing(&[]).await;
    count(5100, 1);
    host.log("pcieport 0000:00:01.0: AER: Uncorrected (Fatal) error received: 0000:00:01.0\n");
    let many = "report pcie: PCIe device 0000:00:01.0 has many corrected PCIe errors";
    until_shows(&monitor, &["latch pcie: PCIe device 0000:00:01.0 had a fatal PCIe error", many]).await;
    assert_eq!(report(&monitor).findings[0].part, "leads to 0000:1b:00.0, slot 7, serial 165, UUID GPU-1");
}

#[tokio::test]
async fn a_host_without_a_disk_gets_its_links_back() {
    let mut host = host();
    let monitor = host.start_showing(&[]).await;
    host.stop(monitor).await;
    (host.boot, host.saved) = ("second", host.saved.backup().into());
    set_link(&host, GPU, "8", "32.0");
    host.start_showing(&["drain pcie: GPU 0000:1b:00.0 has a PCIe link of x8 instead of x16"]).await;
}
