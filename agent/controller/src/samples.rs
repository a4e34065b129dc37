//! The annotations that releases have stored open whole.

#[path = "../../api/src/samples/kept.rs"]
mod kept;

use sna_plan::partition::PartitionTable;
use sna_plan::topology::SwitchLayout;

use self::kept::opens_whole;
use crate::shared::identity::MemberBackup;

#[test]
fn a_members_backup_opens_whole() {
    opens_whole::<MemberBackup>(include_str!("../samples/backup-1.json"));
}

#[test]
fn the_published_partitions_open_whole() {
    let sample = include_str!("../samples/partitions-1.json");
    assert_eq!(opens_whole::<PartitionTable>(sample).check(), Ok(()));
    let newer: PartitionTable =
        serde_json::from_str(&sample.replace(r#""format":1"#, r#""format":2"#)).unwrap();
    assert!(newer.check().unwrap_err().contains("its format is 2"));
}

#[test]
fn the_layout_of_switches_opens_whole() {
    opens_whole::<SwitchLayout>(include_str!("../samples/layout-1.json"));
}
