use crate::host::*;

const GPU: &str = "sys/bus/pci/devices/0000:2a:00.0";

/// An MI300X. The files' formats are those of amdgpu's source in Linux 6.12.
fn host() -> Host {
    let host = Host::new();
    host.write_all(
        GPU,
        &[
            ("vendor", "0x1002"),
            ("device", "0x74a1"),
            ("class", "0x120000"),
            ("unique_id", "79cc"),
            ("drm/renderD128/dev", "226:128"),
            ("ras/umc_err_count", "ue: 0\nce: 7\nde: 0\n"),
            ("ras/gfx_err_count", ""),
            ("ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R\n"),
            ("xgmi_num_links", "00 01 01 01 \n"),
            ("current_compute_partition", "SPX"),
            ("current_memory_partition", "NPS1"),
            ("hwmon/hwmon3/temp2_input", "55000"),
            ("hwmon/hwmon3/temp2_crit", "100000"),
        ],
    );
    host.link(&format!("{GPU}/driver"), "../../drivers/amdgpu");
    for partition in 0..2 {
        let properties =
            format!("location_id {}\ndomain 0\ndrm_render_minor {}\n", 0x2a00 + partition, 128 + partition);
        let node = format!("sys/class/kfd/kfd/topology/nodes/{}", partition + 1);
        host.write_all(&node, &[("gpu_id", &format!("7{partition}")), ("properties", &properties)]);
        host.write(&format!("dev/dri/renderD{}", 128 + partition), "");
    }
    host
}

#[tokio::test]
async fn each_thing_that_the_driver_tells_has_its_verdict() {
    let cases = [
        ("ras/umc_err_count", "ue: 1\nce: 7\n", "latch amd: GPU had an uncorrectable error"),
        ("ras/umc_err_count", "ue: 0\nce: 107\n", "report amd: GPU has many correctable errors"),
        ("ras/umc_err_count", "Query currently inaccessible\n", "drain amd: GPU does not report its errors"),
        (
            "ras/gpu_vram_bad_pages",
            "0x00000002 : 0x00001000 : P\n",
            "latch amd: GPU has bad memory pages that are still in use",
        ),
        ("xgmi_num_links", "00 01 00 01 \n", "drain amd: GPU has 2 XGMI links instead of 3"),
        ("hwmon/hwmon3/temp2_input", "98000", "report slowdown: GPU is within 3 °C of its thermal limit"),
        (
            "current_compute_partition",
            "CPX",
            "drain hardware: GPU is partitioned as CPX/NPS1 instead of SPX/NPS1",
        ),
    ];
    futures::future::join_all(cases.map(async |(file, text, expected)| {
        let host = host();
        let monitor = host.start_showing(&[]).await;
        host.write_all(GPU, &[(file, text)]);
        until_shows(&monitor, &[&expected.replace("GPU", "GPU 0000:2a:00.0")]).await;
        assert_eq!(report(&monitor).findings[0].part, "UUID 79cc");
    }))
    .await;
}

#[tokio::test]
async fn each_partition_is_a_device_of_its_own() {
    let host = host();
    host.write_all(GPU, &[("current_compute_partition", "DPX")]);
    let devices = report(&host.start_showing(&[]).await).inventory.unwrap().gres();
    assert_eq!(
        devices.iter().map(|device| device.files.concat()).collect::<Vec<_>>(),
        ["/dev/dri/renderD128", "/dev/dri/renderD129"]
    );
}

#[tokio::test]
async fn a_process_that_holds_its_memory_is_left_over() {
    let host = host();
    for (pid, bytes) in [(70, "0"), (71, "4096")] {
        host.write(&format!("sys/class/kfd/kfd/proc/{pid}/vram_70"), bytes);
        crate::processors::process(&host, pid, "train", 1, 'S', "/user.slice");
    }
    host.start_showing(&["drain leftover: GPU 0000:2a:00.0 is in use by process 71, which no job owns"])
        .await;
}
