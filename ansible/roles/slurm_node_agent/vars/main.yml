---
slurm_node_agent_uses_apt: "{{ ansible_facts.os_family == 'Debian' }}"
slurm_node_agent_pinned: "{{ slurm_node_agent_version not in ['present', 'latest'] }}"
slurm_node_agent_package_state: "{{ 'latest' if slurm_node_agent_version == 'latest' else 'present' }}"
slurm_node_agent_key_file: >-
  {{ '/usr/share/keyrings' if slurm_node_agent_uses_apt else '/etc/pki/rpm-gpg' }}/slurm-node-agent.asc
slurm_node_agent_state_file: /var/lib/slurm-node-agent/state.json
slurm_node_agent_settings_file: /etc/slurm-node-agent/conf.d/50-ansible.toml
slurm_node_agent_apt_source:
  path: /etc/apt/sources.list.d/slurm-node-agent.sources
  text: |
    Types: deb
    URIs: {{ slurm_node_agent_repository }}/apt
    Suites: ./
    Signed-By: {{ slurm_node_agent_key_file }}
slurm_node_agent_dnf_source:
  path: /etc/yum.repos.d/slurm-node-agent.repo
  text: |
    [slurm-node-agent]
    name=slurm-node-agent
    baseurl={{ slurm_node_agent_repository }}/rpm
    gpgcheck=1
    repo_gpgcheck=1
    gpgkey=file://{{ slurm_node_agent_key_file }}
slurm_node_agent_repository_files:
  - path: "{{ slurm_node_agent_key_file }}"
    text: "{{ slurm_node_agent_key }}"
  - "{{ slurm_node_agent_apt_source if slurm_node_agent_uses_apt else slurm_node_agent_dnf_source }}"
