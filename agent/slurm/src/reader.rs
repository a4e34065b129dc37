//! Reads one of Slurm's JSON replies as it arrives, and never holds it whole.
//!
//! A list of jobs may be gigabytes, of which we want a few fields. So the fields that our types lack
//! are dropped from the stream, and each item of a list is parsed as soon as it ends.

use serde::de::{self, DeserializeOwned, Visitor};
use sna_plan::one_line;

use crate::partitions::{Partition, Qos};
use crate::wire::{Job, Node, Reply};
use crate::{Reservation, SlurmError};

const MAX_DEPTH: usize = 64;
const HEAD_BYTES: usize = 1024;
/// The fields of a list's items lie inside the reply, the list and the item.
const ITEM_DEPTH: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// All that arrives.
    pub bytes: u64,
    /// The text that is kept of one item, or of all that lies outside the lists.
    pub text: usize,
    /// The memory of the items that are kept.
    pub memory: usize,
}

impl Limits {
    /// For a reply about one node, or to a change.
    pub const ONE: Self = Self { bytes: 1 << 20, text: 1 << 20, memory: 16 << 20 };
    pub const LIST: Self = Self { bytes: 4 << 30, text: 2 << 20, memory: 256 << 20 };
}

/// What one of a reply's lists holds.
pub(crate) trait Item: DeserializeOwned {
    const NAME: &str;
    const MAX: usize;

    /// About how many bytes it holds beyond its own size. `text` is the JSON that it came from.
    fn weight(&self, text: &[u8]) -> usize {
        text.len() + text.iter().filter(|byte| **byte == b',').count() * NAME_WEIGHT
    }
}

/// What a short string costs in a list or a set, beyond its text.
pub(crate) const NAME_WEIGHT: usize = 64;

#[derive(Clone, Copy)]
struct List {
    fields: &'static [&'static str],
    add: fn(&mut Kept, &[u8]) -> Result<(), String>,
}

impl List {
    fn named(key: &[u8]) -> Option<Self> {
        let list = |fields, add| Some(Self { fields, add });
        match key {
            b"nodes" => list(fields::<Node>(), |kept, text| add(&mut kept.nodes, &mut kept.memory, text)),
            b"jobs" => list(fields::<Job>(), |kept, text| add(&mut kept.jobs, &mut kept.memory, text)),
            b"qos" => list(fields::<Qos>(), |kept, text| add(&mut kept.qos, &mut kept.memory, text)),
            b"partitions" => {
                list(fields::<Partition>(), |kept, text| add(&mut kept.partitions, &mut kept.memory, text))
            }
            b"reservations" => list(fields::<Reservation>(), |kept, text| {
                add(&mut kept.reservations, &mut kept.memory, text)
            }),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Kept {
    nodes: Vec<Node>,
    jobs: Vec<Job>,
    reservations: Vec<Reservation>,
    partitions: Vec<Partition>,
    qos: Vec<Qos>,
    memory: usize,
}

fn add<T: Item>(list: &mut Vec<T>, memory: &mut usize, text: &[u8]) -> Result<(), String> {
    if list.len() >= T::MAX {
        return Err(format!("it has over {} {}", T::MAX, T::NAME));
    }
    let item: T =
        parse(text).map_err(|error| format!("item {} of its {}: {error}", list.len() + 1, T::NAME))?;
    *memory = memory.saturating_add(size_of::<T>()).saturating_add(item.weight(text));
    list.push(item);
    Ok(())
}

fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T, String> {
    // Slurm passes on whatever bytes people typed into reasons and job names.
    serde_json::from_str(&String::from_utf8_lossy(text)).map_err(|error| one_line(&error.to_string(), 200))
}

pub struct Reader {
    limits: Limits,
    arrived: u64,
    head: Vec<u8>,
    /// The reply so far, without blanks, dropped fields and finished items.
    text: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// Where the last string starts in `text`.
    string_start: usize,
    /// The depth of the field that is being dropped.
    dropping: Option<usize>,
    /// The list that the last key of the reply named.
    named: Option<List>,
    /// The list that is open, and where its next item starts in `text`.
    open: Option<(List, usize)>,
    kept: Kept,
    refusal: Option<String>,
}

impl Reader {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            arrived: 0,
            head: Vec::new(),
            text: Vec::new(),
            depth: 0,
            in_string: false,
            escaped: false,
            string_start: 0,
            dropping: None,
            named: None,
            open: None,
            kept: Kept::default(),
            refusal: None,
        }
    }

    /// Returns false once the reply is refused, after which no more of it need be fetched.
    pub fn feed(&mut self, bytes: &[u8]) -> bool {
        if self.refusal.is_none() {
            self.head.extend(bytes.iter().take(HEAD_BYTES - self.head.len()));
            self.refusal = self.take(bytes).err();
        }
        self.refusal.is_none()
    }

    /// How the reply starts, for a message about one that is not Slurm's.
    pub(crate) fn head(&self) -> &[u8] {
        &self.head
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        self.depth > 0
    }

    pub fn finish(self) -> Result<Reply, SlurmError> {
        let cut = self.is_unfinished().then(|| "it is cut off".to_owned());
        let reply: Reply =
            self.refusal.or(cut).map_or_else(|| parse(&self.text), Err).map_err(SlurmError::Malformed)?;
        // `text` has each list that the reply had, emptied.
        fn fill<T>(list: Option<Vec<T>>, mut items: Vec<T>) -> Option<Vec<T>> {
            items.extend(list?);
            Some(items)
        }
        Ok(Reply {
            nodes: fill(reply.nodes, self.kept.nodes),
            jobs: fill(reply.jobs, self.kept.jobs),
            reservations: fill(reply.reservations, self.kept.reservations),
            partitions: fill(reply.partitions, self.kept.partitions),
            qos: fill(reply.qos, self.kept.qos),
            ..reply
        })
    }

    fn take(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.arrived += bytes.len() as u64;
        if self.arrived > self.limits.bytes {
            return Err(format!("it is over {} MiB", self.limits.bytes >> 20));
        }
        for &byte in bytes {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
            } else if matches!(byte, b' ' | b'\n' | b'\t' | b'\r') || !self.punctuate(byte)? {
                continue;
            }
            if self.dropping.is_none() {
                if self.text.len() >= self.limits.text {
                    return Err(format!("one part of it is over {} MiB", self.limits.text >> 20));
                }
                self.text.push(byte);
            }
        }
        Ok(())
    }

    /// Follows a byte outside strings. Returns whether it belongs in `text`.
    fn punctuate(&mut self, byte: u8) -> Result<bool, String> {
        if self.depth == 0 && (byte != b'{' || !self.text.is_empty()) {
            return Err("it is not one JSON object".to_owned());
        }
        match byte {
            b'"' => (self.in_string, self.string_start) = (true, self.text.len()),
            b':' if self.dropping.is_none() => self.judge_key(),
            b'{' | b'[' => {
                self.depth += 1;
                if self.depth > MAX_DEPTH {
                    return Err(format!("it is nested over {MAX_DEPTH} deep"));
                }
                if let Some(list) = self.named.take().filter(|_| byte == b'[' && self.depth == 2) {
                    self.open = Some((list, self.text.len() + 1));
                }
            }
            b',' | b'}' | b']' => {
                let depth = self.depth;
                self.depth -= usize::from(byte != b',');
                self.dropping.take_if(|dropping| *dropping == depth);
                self.named = None;
                if let Some((list, start)) = self.open.filter(|_| depth == 2) {
                    self.end_item(list, start, byte != b',')?;
                    return Ok(byte != b',');
                }
            }
            _ => {}
        }
        Ok(true)
    }

    fn judge_key(&mut self) {
        let key =
            self.text.get(self.string_start..).and_then(|key| key.strip_prefix(b"\"")?.strip_suffix(b"\""));
        // What is no plain key is left to serde.
        let Some(key) = key.filter(|key| !key.contains(&b'\\')) else { return };
        let wanted = match (self.depth, self.open) {
            (1, _) => {
                self.named = List::named(key);
                fields::<Reply>()
            }
            (ITEM_DEPTH, Some((list, _))) => list.fields,
            _ => return,
        };
        if !wanted.iter().any(|field| field.as_bytes() == key) {
            self.dropping = Some(self.depth);
            self.text.truncate(self.string_start);
            // A first field has no comma to take along, so a stand-in goes before the next one's.
            if self.text.pop_if(|byte| *byte == b',').is_none() {
                self.text.extend(b"\"\":0");
            }
        }
    }

    fn end_item(&mut self, list: List, start: usize, last: bool) -> Result<(), String> {
        let item = self.text.get(start..).unwrap_or_default();
        if !(last && item.is_empty()) {
            (list.add)(&mut self.kept, item)?;
        }
        if self.kept.memory > self.limits.memory {
            return Err(format!("it would take over {} MiB of memory", self.limits.memory >> 20));
        }
        self.text.truncate(start);
        self.open = self.open.filter(|_| !last);
        Ok(())
    }
}

/// The names of a struct's fields, as its derived `Deserialize` gives them.
fn fields<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Asker<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Asker<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom(""))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
            newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields = &[][..];
    let _ = T::deserialize(Asker(&mut fields));
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, piece: usize, limits: Limits) -> Result<Reply, SlurmError> {
        let mut reader = Reader::new(limits);
        let _ = text.as_bytes().chunks(piece).all(|piece| reader.feed(piece));
        reader.finish()
    }

    const REPLY: &str = r#"{
      "warnings": [{"description": "a \"nodes\": [ in a text \\"}],
      "nodes": [
        {"energy": {"name": "x", "a": [1, {}]}, "name": "n1", "tres": "a,b}", "state": ["IDLE", "DRAIN"], "z": 1},
        {"name": "n2", "reason": "a: [b], \"c\" \\", "slurmd_start_time": {"set": true, "number": 7}},
        {"only": null}
      ],
      "jobs": [{"job_id": 4, "job_resources": {"nodes": [{"name": "n9"}]}, "nodes": "n[1-2]"}],
      "reservations": [], "qos": null,
      "partitions": [{"name": "p", "nodes": {"configured": "n1"}, "qos": {"assigned": "q"}}],
      "meta": {"slurm": {"release": "26.05.5"}}, "errors": [], "last": {}
    }"#;

    #[test]
    fn pieces_of_any_size_read_as_serde_reads_the_whole() {
        let whole: Reply = serde_json::from_str(REPLY).unwrap();
        assert_eq!(whole.nodes.as_ref().unwrap().len(), 3);
        for piece in [1, 2, 7, usize::MAX] {
            assert_eq!(format!("{:?}", read(REPLY, piece, Limits::ONE).unwrap()), format!("{whole:?}"));
        }
    }

    #[test]
    fn no_cut_reads_as_a_shorter_list() {
        for end in 0..REPLY.len() {
            assert!(read(REPLY.split_at(end).0, 64, Limits::ONE).is_err(), "{end}");
        }
    }

    #[test]
    fn only_what_is_kept_counts() {
        let small = Limits { bytes: 1 << 20, text: 1024, memory: 64 << 10 };
        let job = format!(r#"{{"job_id": 1, "job_resources": "{}"}}"#, "x".repeat(4096));
        let jobs = |item: &str, count| format!(r#"{{"jobs": [{}]}}"#, vec![item; count].join(","));
        assert_eq!(read(&jobs(&job, 100), 512, small).unwrap().jobs.unwrap().len(), 100);
        for (text, cause) in [
            (jobs(&job.replace("job_resources", "nodes"), 1), "one part of it is over"),
            (jobs("{}", 1000), "MiB of memory"),
            (jobs(&format!(r#"{{"job_state": [{}""]}}"#, r#""","#.repeat(300)), 10), "MiB of memory"),
        ] {
            assert!(read(&text, 512, small).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }

    #[test]
    fn the_largest_clusters_fit() {
        let weight = |text: &str| {
            let mut reader = Reader::new(Limits::LIST);
            assert!(reader.feed(text.as_bytes()));
            reader.kept.memory
        };
        let job = r#"{"jobs": [{"job_id": 1, "user_name": "a.long.username", "job_state": ["RUNNING"],
            "nodes": "rack12-gpu[0001-0064,0100-0131]", "partition": "batch,preemptible"}]}"#;
        let node = serde_json::json!({"nodes": [{"name": "rack12-gpu0001", "state": ["IDLE", "DYNAMIC_NORM"],
            "features": vec!["a_feature_of_some_length"; 32], "partitions": vec!["preemptible"; 8]}]});
        assert!(weight(job) * 500_000 < Limits::LIST.memory);
        assert!(weight(&node.to_string()) * 50_000 < Limits::LIST.memory);
    }
}
