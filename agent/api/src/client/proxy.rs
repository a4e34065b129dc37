//! Which HTTP proxy the environment names for a server.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

fn variable(name: &str) -> Option<String> {
    let set = |name: String| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    set(name.to_owned()).or_else(|| set(name.to_ascii_lowercase()))
}

/// By `HTTPS_PROXY` and `NO_PROXY`.
pub fn for_server(server: &Uri) -> Option<String> {
    let proxy = variable("HTTPS_PROXY").filter(|_| !is_exempt(server))?;
    Some(if proxy.contains("://") { proxy } else { format!("http://{}", proxy.trim()) })
}

pub fn is_exempt(server: &Uri) -> bool {
    variable("NO_PROXY").is_some_and(|list| is_listed(&list, server))
}

/// Takes what kubectl does. The kube crate passes over an entry that has a port.
fn is_listed(list: &str, server: &Uri) -> bool {
    let bare = |host: &str| host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let (host, port) = (bare(server.host().unwrap_or_default()), server.port_u16().unwrap_or(443));
    let address = host.parse::<IpAddr>().ok();
    let matches = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let name = match entry.rsplit_once(':').filter(|_| bare(entry).parse::<IpAddr>().is_err()) {
            Some((name, given)) if given.parse() == Ok(port) => bare(name),
            Some(_) => return false,
            None => bare(entry),
        };
        let domain = name.trim_start_matches(['*', '.']);
        match address {
            _ if name == "*" => true,
            Some(address) => name.parse() == Ok(address),
            None => host == domain || host.ends_with(&format!(".{domain}")),
        }
    };
    list.split([',', ' ']).any(matches)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_entry_is_an_address_a_network_or_a_domain_with_or_without_a_port() {
        for (server, listed, others) in [
            ("10.0.0.1:6443", "10.0.0.1 10.0.0.1:6443 10.0.0.0/8 * a,10.0.0.1", "10.0.0.1:443 0.0.1 ,"),
            ("[fd00::1]:6443", "fd00::1 [fd00::1] [fd00:0::1]:6443 fd00::/8", "[fd00::1]:1 fd00::2"),
            ("k8s.example.org", "example.org .example.org *.Example.org:443", "ample.org example.org:6443 ,"),
        ] {
            let server = format!("https://{server}").parse().unwrap();
            assert!(listed.split(' ').all(|list| super::is_listed(list, &server)), "{listed}");
            assert!(!others.split(' ').any(|list| super::is_listed(list, &server)), "{others}");
        }
    }
}
