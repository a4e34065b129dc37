//! Reads one of Slurm's JSON replies as it arrives, and never holds it whole.
//!
//! A list of jobs may be gigabytes, of which we want a few fields. So the fields that our types lack
//! are dropped from the stream, and each item of a list is parsed as soon as it ends.

use actson::feeder::PushJsonFeeder;
use actson::{JsonEvent, JsonParser};
use serde::de::DeserializeOwned;
use serde_aux::serde_introspection::serde_introspect;
use sna_plan::one_line;

pub use crate::limits::Limits;
use crate::limits::ListItem;
use crate::partitions::{PartitionInfo, Qos};
use crate::wire::{Node, Reply};
use crate::{Job, Reservation, SlurmError};

const MAX_DEPTH: usize = 64;
const HEAD_BYTES: usize = 1024;
/// The parser holds each string whole, even one that is then dropped.
const MAX_DROPPED_STRING: usize = 16 << 20;
/// Decoding makes a piece at most three times as long, and the parser takes 1,024 bytes at a time.
const PIECE_BYTES: usize = 256;
const NOT_AN_OBJECT: &str = "it is not one JSON object";

// How many brackets are open round the fields of the reply, the items of a list, and their fields.
const IN_REPLY: usize = 1;
const IN_LIST: usize = 2;
const IN_ITEM: usize = 3;

/// How to read the items of one of a reply's lists.
#[derive(Clone, Copy)]
struct ListReader {
    fields: &'static [&'static str],
    /// Returns the memory that the item takes.
    add: fn(&mut Reply, &[u8]) -> Result<usize, String>,
}

impl ListReader {
    fn for_key(key: &str) -> Option<Self> {
        let list = |fields, add| Some(Self { fields, add });
        match key {
            "nodes" => list(serde_introspect::<Node>(), |lists, text| add(&mut lists.nodes, text)),
            "jobs" => list(serde_introspect::<Job>(), |lists, text| add(&mut lists.jobs, text)),
            "qos" => list(serde_introspect::<Qos>(), |lists, text| add(&mut lists.qos, text)),
            "partitions" => {
                list(serde_introspect::<PartitionInfo>(), |lists, text| add(&mut lists.partitions, text))
            }
            "reservations" => {
                list(serde_introspect::<Reservation>(), |lists, text| add(&mut lists.reservations, text))
            }
            _ => None,
        }
    }
}

fn add<T: ListItem>(list: &mut Option<Vec<T>>, text: &[u8]) -> Result<usize, String> {
    let list = list.get_or_insert_default();
    if list.len() >= T::MAX {
        return Err(format!("it has over {} {}", T::MAX, T::NAME));
    }
    let item: T =
        parse(text).map_err(|error| format!("item {} of its {}: {error}", list.len() + 1, T::NAME))?;
    let memory = item.weight(text).saturating_add(size_of::<T>());
    list.push(item);
    Ok(memory)
}

fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T, String> {
    serde_json::from_slice(text).map_err(|error| one_line(&error.to_string(), 200))
}

pub struct ReplyReader {
    limits: Limits,
    arrived: u64,
    head: Vec<u8>,
    /// Slurm passes on whatever bytes people typed into reasons and job names.
    decoder: encoding_rs::Decoder,
    /// It takes bytes as they come. serde_json would need a thread to wait for them.
    parser: JsonParser<PushJsonFeeder>,
    /// How many bytes the parser had taken when it last completed a token.
    token_start: usize,
    depth: usize,
    /// The reply so far, without blanks, dropped fields and finished items.
    text: Vec<u8>,
    /// The depth of the field that is being dropped.
    dropping: Option<usize>,
    /// The list that the last key of the reply named.
    list: Option<ListReader>,
    /// Where that list's next item starts in `text`, while the list is open.
    item_start: Option<usize>,
    /// The finished items, and the memory that they take.
    lists: Reply,
    memory: usize,
    refusal: Option<String>,
}

impl ReplyReader {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            arrived: 0,
            head: Vec::new(),
            decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling(),
            parser: JsonParser::new(PushJsonFeeder::new()),
            token_start: 0,
            depth: 0,
            text: Vec::new(),
            dropping: None,
            list: None,
            item_start: None,
            lists: Reply::default(),
            memory: 0,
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
        Ok(Reply {
            nodes: self.lists.nodes.or(reply.nodes),
            jobs: self.lists.jobs.or(reply.jobs),
            reservations: self.lists.reservations.or(reply.reservations),
            partitions: self.lists.partitions.or(reply.partitions),
            qos: self.lists.qos.or(reply.qos),
            ..reply
        })
    }

    fn take(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.arrived += bytes.len() as u64;
        if self.arrived > self.limits.bytes {
            return Err(format!("it is over {} MiB", self.limits.bytes >> 20));
        }
        let mut decoded = [0; 4 * PIECE_BYTES];
        for piece in bytes.chunks(PIECE_BYTES) {
            let (_, _, length, _) = self.decoder.decode_to_utf8(piece, &mut decoded, false);
            self.parser.feeder.push_bytes(decoded.split_at(length).0);
            while let Some(event) = self.parser.next_event().map_err(|_| NOT_AN_OBJECT)?
                && event != JsonEvent::NeedMoreInput
            {
                self.token_start = self.parser.parsed_bytes();
                self.take_event(event)?;
            }
            let limit = if self.dropping.is_some() { MAX_DROPPED_STRING } else { self.limits.text };
            check_length(self.parser.parsed_bytes() - self.token_start, limit)?;
        }
        Ok(())
    }

    fn take_event(&mut self, event: JsonEvent) -> Result<(), String> {
        match event {
            _ if self.depth == 0 && event != JsonEvent::StartObject => return Err(NOT_AN_OBJECT.to_owned()),
            JsonEvent::StartObject | JsonEvent::StartArray if self.depth == MAX_DEPTH => {
                return Err(format!("it is nested over {MAX_DEPTH} deep"));
            }
            JsonEvent::StartObject | JsonEvent::StartArray => self.depth += 1,
            JsonEvent::EndObject | JsonEvent::EndArray => self.depth -= 1,
            _ => {}
        }
        if let Some(depth) = self.dropping {
            self.dropping = (self.depth > depth).then_some(depth);
            return Ok(());
        }
        if event == JsonEvent::FieldName && !self.take_key()? {
            self.dropping = Some(self.depth);
            return Ok(());
        }
        self.write(event)?;
        match (self.depth, self.list, self.item_start) {
            (IN_REPLY, ..) => self.item_start = None,
            (IN_LIST, Some(_), None) if event == JsonEvent::StartArray => {
                self.item_start = Some(self.text.len())
            }
            (IN_LIST, Some(list), Some(start)) => self.end_item(list, start)?,
            _ => {}
        }
        Ok(())
    }

    /// Returns whether our types have the field that begins.
    fn take_key(&mut self) -> Result<bool, String> {
        let key = self.parser.current_str().map_err(|_| NOT_AN_OBJECT)?;
        Ok(match (self.depth, self.item_start.and(self.list)) {
            (IN_REPLY, _) => {
                self.list = ListReader::for_key(key);
                serde_introspect::<Reply>().contains(&key)
            }
            (IN_ITEM, Some(list)) => list.fields.contains(&key),
            _ => true,
        })
    }

    /// Appends the token to `text`.
    fn write(&mut self, event: JsonEvent) -> Result<(), String> {
        let is_end = matches!(event, JsonEvent::EndObject | JsonEvent::EndArray);
        if !is_end && !matches!(self.text.last(), None | Some(b'{' | b'[' | b':')) {
            self.text.push(b',');
        }
        let current = || self.parser.current_str().map_err(|_| NOT_AN_OBJECT);
        let token = match event {
            JsonEvent::FieldName | JsonEvent::ValueString => {
                serde_json::to_writer(&mut self.text, current()?).map_err(|error| error.to_string())?;
                if event == JsonEvent::FieldName { ":" } else { "" }
            }
            JsonEvent::ValueInt | JsonEvent::ValueFloat => current()?,
            JsonEvent::StartObject => "{",
            JsonEvent::EndObject => "}",
            JsonEvent::StartArray => "[",
            JsonEvent::EndArray => "]",
            JsonEvent::ValueTrue => "true",
            JsonEvent::ValueFalse => "false",
            JsonEvent::ValueNull => "null",
            JsonEvent::NeedMoreInput => "",
        };
        self.text.extend_from_slice(token.as_bytes());
        check_length(self.text.len(), self.limits.text)
    }

    fn end_item(&mut self, list: ListReader, start: usize) -> Result<(), String> {
        let memory = (list.add)(&mut self.lists, self.text.get(start..).unwrap_or_default())?;
        self.text.truncate(start);
        self.memory = self.memory.saturating_add(memory);
        if self.memory > self.limits.memory {
            return Err(format!("it would take over {} MiB of memory", self.limits.memory >> 20));
        }
        Ok(())
    }
}

fn check_length(length: usize, limit: usize) -> Result<(), String> {
    if length > limit { Err(format!("one part of it is over {} MiB", limit >> 20)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, piece: usize, limits: Limits) -> Result<Reply, SlurmError> {
        let mut reader = ReplyReader::new(limits);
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
    fn a_character_may_be_split_between_pieces() {
        let reply = read(r#"{"nodes": [{"reason": "é \u00e9 \ud83d\ude00 \n"}]}"#, 1, Limits::ONE).unwrap();
        assert_eq!(reply.nodes.unwrap()[0].reason, "é é \u{1f600} \n");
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
            let mut reader = ReplyReader::new(Limits::LIST);
            assert!(reader.feed(text.as_bytes()));
            reader.memory
        };
        let job = r#"{"jobs": [{"job_id": 1, "user_name": "a.long.username", "job_state": ["RUNNING"],
            "nodes": "rack12-gpu[0001-0064,0100-0131]", "partition": "batch,preemptible"}]}"#;
        let node = serde_json::json!({"nodes": [{"name": "rack12-gpu0001", "state": ["IDLE", "DYNAMIC_NORM"],
            "features": vec!["a_feature_of_some_length"; 32], "partitions": vec!["preemptible"; 8]}]});
        assert!(weight(job) * 500_000 < Limits::LIST.memory);
        assert!(weight(&node.to_string()) * 50_000 < Limits::LIST.memory);
    }
}
