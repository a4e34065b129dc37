//! Lets `scontrol` work while slurmd is stopped.
//!
//! Under auth/slurm a client has its messages signed and checked by a local daemon, through what Slurm
//! calls SACK. This serves that protocol to root, with the key that slurmd would use.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const CREATE: u32 = 64001;
const VERIFY: u32 = 64002;
/// Slurm's default for `AuthInfo=ttl`.
const LIFETIME: u64 = 60;
/// A request holds a hash or one token.
const MAX_BYTES: u32 = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Serialize)]
struct Claims<'a> {
    iat: u64,
    exp: u64,
    ver: u16,
    ruid: u32,
    context: &'a str,
    uid: u32,
    gid: u32,
    host: &'a str,
    #[serde(skip_serializing_if = "String::is_empty")]
    payload: String,
}

#[derive(Deserialize)]
struct SigningContext {
    context: String,
}

/// Answers the one request of a connection.
pub async fn answer(mut stream: UnixStream, key: &[u8], host: &str) -> io::Result<()> {
    if stream.peer_cred()?.uid() != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let exchange = async {
        let (version, length) = (stream.read_u16().await?, stream.read_u32().await?);
        let mut body = Vec::new();
        // The length counts itself.
        (&mut stream).take(length.min(MAX_BYTES).saturating_sub(4).into()).read_to_end(&mut body).await?;
        let reply = reply(version, &body, key, host).ok_or(io::ErrorKind::InvalidData)?;
        stream.write_all(&reply).await
    };
    tokio::time::timeout(DEADLINE, exchange).await?
}

fn number(bytes: &[u8]) -> Option<(u32, &[u8])> {
    bytes.split_first_chunk().map(|(number, rest)| (u32::from_be_bytes(*number), rest))
}

fn counted(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = number(bytes)?;
    rest.get(..usize::try_from(length).ok()?)
}

fn reply(version: u16, body: &[u8], key: &[u8], host: &str) -> Option<Vec<u8>> {
    match number(body)? {
        (CREATE, rest) => {
            let ((ruid, rest), iat) = (number(rest)?, sna_api::now());
            let payload = STANDARD.encode(counted(rest)?);
            let (exp, ver) = (iat + LIFETIME, version);
            let claims = Claims { iat, exp, ver, ruid, context: "sack", uid: 0, gid: 0, host, payload };
            let key = EncodingKey::from_secret(key).ok()?;
            let token = jsonwebtoken::encode(&Header::default(), &claims, &key).ok()?;
            Some([&u32::try_from(token.len() + 1).ok()?.to_be_bytes(), token.as_bytes(), b"\0"].concat())
        }
        (VERIFY, rest) => {
            let token = str::from_utf8(counted(rest)?).ok()?.trim_end_matches('\0');
            let key = DecodingKey::from_secret(key).ok()?;
            let is_valid =
                jsonwebtoken::decode::<SigningContext>(token, &key, &Validation::new(Algorithm::HS256))
                    .is_ok_and(|token| matches!(token.claims.context.as_str(), "auth" | "sack"));
            Some(if is_valid { 0 } else { -1i32 }.to_be_bytes().into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &[u8] = &[7; 64];

    fn request(words: &[u32], bytes: &[u8]) -> Vec<u8> {
        let words = words.iter().copied().chain([bytes.len() as u32]);
        words.flat_map(u32::to_be_bytes).chain(bytes.iter().copied()).collect()
    }

    #[test]
    fn a_token_passes_only_under_its_own_key() {
        let created = reply(1, &request(&[CREATE, 401], b"hash"), KEY, "n1").unwrap();
        let verify = request(&[VERIFY], counted(&created).unwrap());
        assert_eq!(reply(1, &verify, KEY, "n1").unwrap(), [0; 4]);
        assert_eq!(reply(1, &verify, &[8; 64], "n1").unwrap(), [0xff; 4]);
    }

    #[test]
    fn a_request_that_is_cut_off_gets_no_reply() {
        let whole = request(&[CREATE, 401], b"hash");
        assert!((0..whole.len()).all(|length| reply(1, &whole[..length], KEY, "n1").is_none()));
    }
}
