use std::process::Command;

use serde_json::json;
use sna_plan::health::Expect;

use crate::host::*;

fn port(host: &Host, adapter: &str, state: &str, gbps: u32) {
    host.write(&format!("sys/class/infiniband/{adapter}/ports/1/rate"), &format!("{gbps} Gb/sec (4X NDR)"));
    host.write(&format!("sys/class/infiniband/{adapter}/ports/1/state"), state);
}

/// One port in use, and one spare.
fn host() -> Host {
    let host = Host::new();
    port(&host, "mlx5_0", "4: ACTIVE", 400);
    port(&host, "mlx5_1", "1: DOWN", 10);
    host
}

#[tokio::test]
async fn a_port_that_was_active_must_stay_so() {
    let host = host();
    let monitor = host.start_showing(&[]).await;
    for (state, gbps, what) in [
        ("1: DOWN", 400, "is down"),
        ("2: INIT", 400, "is waiting for a subnet manager"),
        ("4: ACTIVE", 0, "does not report its rate"),
        ("4: ACTIVE", 100, "runs at 100 Gb/s instead of 400"),
    ] {
        port(&host, "mlx5_0", state, gbps);
        until_shows(&monitor, &[&format!("drain rdma: RDMA port mlx5_0/1 {what}")]).await;
    }
    host.remove("sys/class/infiniband/mlx5_0");
    until_shows(&monitor, &["drain rdma: RDMA port mlx5_0/1 is missing"]).await;
    port(&host, "ibp26s0", "4: ACTIVE", 400);
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn a_port_that_has_just_gone_down_is_damped() {
    let mut host = host();
    host.policy = policy(json!({"dampingSeconds": 3600}));
    let monitor = host.start().await;
    port(&host, "mlx5_0", "1: DOWN", 400);
    until(&monitor, |report| json!(report.inventory.as_ref().unwrap().rdma[0].ports[0].state) == "down")
        .await;
    assert_shows(&monitor, &[]);
    resume_shows(&monitor, &["drain rdma: RDMA port mlx5_0/1 is down"]).await;
    assert!(monitor.accept_hardware().await);
    assert_shows(&monitor, &[]);
}

#[tokio::test]
async fn flapping_is_a_rise_of_the_counter() {
    let (host, counter) = (host(), "sys/class/infiniband/mlx5_0/ports/1/counters/link_downed");
    host.write(counter, "40");
    let monitor = host.start_showing(&[]).await;
    host.write(counter, "43");
    until_shows(&monitor, &["drain rdma: RDMA port mlx5_0/1 went down 3 or more times in 10 minutes"]).await;
    resume_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn expected_ports_are_counted_at_their_rate() {
    let mut host = host();
    host.expect = Expect { rdma_ports: Some(2), rdma_gbps: Some(400), ..Expect::default() };
    let short = "drain rdma: the number of working RDMA ports is 1 instead of 2; mlx5_1/1 is down";
    let monitor = host.start_showing(&[short]).await;
    port(&host, "mlx5_1", "4: ACTIVE", 400);
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn an_ethernet_link_is_reported_unless_it_is_a_spare() {
    let host = Host::new();
    for (name, state) in [("eth0", "up"), ("eth1", "down")] {
        host.write(&format!("sys/class/net/{name}/type"), "1");
        host.write(&format!("sys/class/net/{name}/operstate"), state);
    }
    let monitor = host.start_showing(&[]).await;
    host.write("sys/class/net/eth0/operstate", "down");
    until_shows(&monitor, &["report link: interface eth0 is down"]).await;
}

/// Runs again in a network namespace of its own, where it may change a link.
#[tokio::test]
async fn a_link_change_is_seen_without_polling() {
    if !is_unshared("--net") {
        return;
    }
    let mut host = host();
    host.policy = policy(json!({"intervalSeconds": 86_400}));
    let monitor = host.start().await;
    port(&host, "mlx5_0", "1: DOWN", 400);
    succeed(Command::new("ip").args(["link", "set", "lo", "up"]));
    until_shows(&monitor, &["drain rdma: RDMA port mlx5_0/1 is down"]).await;
}

/// Two InfiniBand ports and an Ethernet port, all of one rate. Each has a GUID.
fn mixed_host(ethernet: &str) -> Host {
    let host = Host::new();
    for (number, layer, state) in
        [(0, "InfiniBand", "4: ACTIVE"), (1, "InfiniBand", "4: ACTIVE"), (2, "Ethernet", ethernet)]
    {
        let guid = format!("0c42:a103:0017:000{number}");
        host.write_all(
            &format!("sys/class/infiniband/mlx5_{number}"),
            &[("node_guid", &guid), ("ports/1/link_layer", layer)],
        );
        port(&host, &format!("mlx5_{number}"), state, 400);
    }
    host
}

#[tokio::test]
async fn no_other_port_stands_in_for_one_of_the_fabric() {
    let down = "drain rdma: RDMA port mlx5_1/1 is down";
    let short = "drain rdma: the number of working RDMA ports is 1 instead of 2; mlx5_1/1 is down";
    let mut host = mixed_host("4: ACTIVE");
    host.expect = Expect { rdma_ports: Some(2), rdma_gbps: Some(400), ..Expect::default() };
    let monitor = host.start_showing(&[]).await;
    port(&host, "mlx5_1", "1: DOWN", 400);
    until_shows(&monitor, &[down, short]).await;
    // As if it had joined so.
    host.start_showing(&[short]).await;
    port(&host, "mlx5_0", "1: DOWN", 400);
    let none =
        "drain rdma: the number of working RDMA ports is 0 instead of 2; mlx5_0/1 is down; mlx5_1/1 is down";
    host.start_showing(&[none]).await;

    let host = mixed_host("1: DOWN");
    let monitor = host.start_showing(&[]).await;
    port(&host, "mlx5_2", "4: ACTIVE", 400);
    port(&host, "mlx5_1", "1: DOWN", 400);
    until_shows(&monitor, &[down]).await;
    assert_eq!(report(&monitor).findings[0].part, "GUID 0c42:a103:0017:0001");
    host.write("sys/class/infiniband/mlx5_1/ports/1/link_layer", "Ethernet");
    port(&host, "mlx5_1", "4: ACTIVE", 400);
    until_shows(&monitor, &["drain rdma: RDMA port mlx5_1/1 is in Ethernet mode instead of InfiniBand"])
        .await;
    monitor.set_policy(policy(json!({"ignoreDevices": ["mlx5_1"]})), host.expect.clone());
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn ports_are_known_by_their_guids_when_their_names_change() {
    let mut host = mixed_host("1: DOWN");
    host.expect.rdma_ports = Some(2);
    let monitor = host.start_showing(&[]).await;
    host.stop(monitor).await;
    let adapter = |name: &str| host.path(&format!("sys/class/infiniband/{name}"));
    for (from, to) in [("mlx5_0", "was"), ("mlx5_2", "mlx5_0"), ("was", "mlx5_2")] {
        std::fs::rename(adapter(from), adapter(to)).unwrap();
    }
    host.start_showing(&[]).await;
}

#[tokio::test]
async fn a_pool_may_expect_the_ports_of_two_fabrics_together() {
    let mut host = mixed_host("4: ACTIVE");
    host.expect.rdma_ports = Some(3);
    host.start_showing(&[]).await;
}

#[tokio::test]
async fn only_a_ports_own_errors_drain_and_only_as_they_rise() {
    let (host, dir) = (host(), "sys/class/infiniband/mlx5_0/ports/1");
    let count =
        |count| host.write_all(dir, &[("hw_counters/rx_drops", count), ("counters/symbol_error", count)]);
    count("60000");
    let monitor = host.start_showing(&[]).await;
    count("61000");
    let rising =
        |verdict, counter| format!("{verdict} rdma: RDMA port mlx5_0/1 has a rising count of {counter}");
    until_shows(&monitor, &[&rising("latch", "symbol_error"), &rising("report", "rx_drops")]).await;
    assert_eq!(report(&monitor).findings[0].evidence, "symbol_error rose by 1000 to 61000 within 10 minutes");
    resume_shows(&monitor, &[&rising("report", "rx_drops")]).await;
}
