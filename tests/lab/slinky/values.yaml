# What the lab changes in Slinky's chart. Nothing here is for the product's sake.

# Lab hosts have no cgroup controllers.
configFiles:
  cgroup.conf: |
    CgroupPlugin=disabled

controller:
  slurmctld: &container
    image: {repository: slurm, tag: lab}
  reconfigure: *container
  logfile: *container
  extraConfMap:
    ProctrackType: proctrack/linuxproc
    # This only takes the pauses out of scheduling.
    SchedulerParameters: batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1

restapi:
  slurmrestd: *container

loginsetDefaults:
  login: *container
  initconf: *container

loginsets:
  lab: {enabled: true}

nodesetDefaults:
  logfile: *container
  # A test and its jobs signal each other through this folder.
  slurmd:
    <<: *container
    volumeMounts: [{name: jobs, mountPath: /lab/tmp}]
  podSpec:
    volumes: [{name: jobs, hostPath: {path: /lab/tmp}}]

# The chart has no NodeSet of its own.
nodesets:
  cpu:
    partition: {enabled: true, config: Default=YES}
