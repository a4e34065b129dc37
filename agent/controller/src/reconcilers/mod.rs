//! One module for each reconciler. None imports another, and each writes only for what this replica leads.
//!
//! | Reconciler | Reads | Writes |
//! |---|---|---|
//! | `accounts` | ServiceAccounts, members | the hosts' own Roles, lasting credentials and backups; deletes expired tokens and orphaned accounts |
//! | `admission` | JoinRequests | members, identities |
//! | `cordons` | Nodes | `spec.drain.cordon`, guard pods, cordons and evictions for reboots |
//! | `fleet` | HostPools, members | grants, booked turns, turns to repair, standby, taints, the totals in pool status |
//! | `histories` | HostHistories | `spec.assigned.faultsElsewhere`; deletes the histories of hosts that are long gone |
//! | `host_group` | the admission policy, bundles | the Role that all hosts share; without the chart, their namespace and priority levels |
//! | `key_change` | the request of `rotate-key`, Slurm | a reservation of all nodes, Slinky's key Secret, its pods |
//! | `maintenance` | HostMaintenances, members, Slurm | `spec.assigned.maintenance`, reservations for those and for booked turns |
//! | `members` | members, Leases | leave orders, finalizers, `Unknown`, reservations for drains that no agent has acted on |
//! | `mirror` | Slurm | `status.slurm` |
//! | `mounts` | the ConfigMaps that slurmctld mounts | an annotation of slurmctld's pods |
//! | `partitions` | Partitions, slurm.conf, Slurm | NodeSets with no pods, partitions in Slurm, members' features |
//! | `pools` | Slinky's objects, HostPools | bundles, pool status |
//! | `power` | members, the BMCs' Secret, Redfish, Slurm | the hosts' power, `spec.assigned.power`, `status.bmc` |
//! | `topology` | the hosts' neighbors, Nodes | topology.yaml, `spec.assigned.place`, tier labels, `status.topology` |

pub mod accounts;
pub mod admission;
pub mod cordons;
pub mod fleet;
pub mod histories;
pub mod host_group;
pub mod key_change;
pub mod maintenance;
pub mod members;
pub mod mirror;
pub mod mounts;
pub mod partitions;
pub mod pools;
pub mod power;
pub mod topology;
