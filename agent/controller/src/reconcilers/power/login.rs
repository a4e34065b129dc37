//! A BMC's address and password, from the pool's Secret.
//!
//! The address is in the Secret too, so that whoever may edit a pool or a member cannot have the password sent
//! to a server of theirs.

use k8s_openapi::api::core::v1::Secret;
use reqwest::Url;
use sna_api::member::BmcStatus;

use super::problem::BmcReason::NotConfigured;

#[derive(Clone, PartialEq)]
pub struct BmcLogin {
    pub address: Url,
    pub username: String,
    pub password: String,
    /// PEM. Empty for the system's certificates.
    pub ca: String,
    /// The Secret's name, for messages.
    pub secret: String,
}

impl BmcLogin {
    pub fn of(node: &str, name: &str, secret: Option<&Secret>) -> Result<Self, BmcStatus> {
        let missing = || {
            NotConfigured.status(format!("The Secret {name} does not exist. Create it, or correct spec.bmc."))
        };
        let data = secret.ok_or_else(missing)?.data.as_ref();
        let value = |key: &str| {
            let bytes = data?.get(&format!("{node}.{key}")).or(data?.get(key))?;
            // Editors and `echo` add these, and no BMC has them in a password.
            let text = String::from_utf8_lossy(&bytes.0);
            Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
        };
        let required = |key: &str| {
            let cause = || format!("The Secret {name} has neither the key {key} nor {node}.{key}. Add one.");
            value(key).ok_or_else(|| NotConfigured.status(cause()))
        };
        let address = required("address")?.trim().replace("{name}", node);
        let address = if address.contains("://") { address } else { format!("https://{address}") };
        let address =
            address.parse::<Url>().ok().filter(|url| url.scheme() == "https" && url.username().is_empty());
        let unusable =
            || format!("The address in the Secret {name} must be like https://{{name}}-bmc.example.org.");
        Ok(Self {
            address: address.ok_or_else(|| NotConfigured.status(unusable()))?,
            username: required("username")?.trim().to_owned(),
            password: required("password")?,
            ca: value("ca.crt").unwrap_or_default(),
            secret: name.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn login(entries: &[(&str, &str)]) -> Result<BmcLogin, String> {
        let all = [("username", "root\r\n"), ("password", " a b \n")].iter().chain(entries);
        let data = all.map(|(key, value)| ((*key).to_owned(), ByteString(value.as_bytes().to_vec())));
        let secret = Secret { data: Some(data.collect()), ..Secret::default() };
        BmcLogin::of("n1", "bmcs", Some(&secret)).map_err(|status| status.message)
    }

    #[test]
    fn a_hosts_own_key_wins_and_the_end_of_a_line_is_no_part_of_a_value() {
        let found =
            login(&[("address", "{name}-bmc\n"), ("n1.username", "me"), ("n2.password", "x")]).unwrap();
        assert_eq!(
            [found.address.as_str(), &found.username, &found.password],
            ["https://n1-bmc/", "me", " a b "]
        );
    }

    #[test]
    fn a_password_is_never_sent_or_shown_in_the_clear() {
        for address in ["http://bmc", "https://root:hunter2@bmc", ""] {
            let message = login(&[("address", address)]).err().unwrap();
            assert!(message.contains("must be like") && !message.contains("hunter2"));
        }
        assert!(login(&[]).err().unwrap().contains("n1.address"));
    }
}
