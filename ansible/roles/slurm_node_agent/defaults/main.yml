---
# joined, installed (for an image), or absent, which waits for the host's jobs, leaves and removes the package.
slurm_node_agent_state: joined
# The URL of what `make repo` built, and the text of its key.asc. Leave both empty if the host has the repository.
slurm_node_agent_repository: ""
slurm_node_agent_key: ""
# present, latest, or a version such as 0.1.0-1.
slurm_node_agent_version: present
# The output of `slurm-node-agent token create`. A host that has joined needs none.
slurm_node_agent_token: ""
# More arguments for `join`, such as [--fix] or [--role, login].
slurm_node_agent_join_arguments: []
# The host's settings, as TOML.
slurm_node_agent_settings: ""
# How long to wait for jobs when a host leaves. After that the task fails, and the host goes on waiting.
slurm_node_agent_leave_timeout: 1h
