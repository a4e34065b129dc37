---
- name: Wait for the jobs, and leave
  ansible.builtin.command:
    argv: [/usr/bin/slurm-node-agent, leave, --timeout, "{{ slurm_node_agent_leave_timeout }}"]
    removes: "{{ slurm_node_agent_state_file }}"

- name: Remove the settings
  ansible.builtin.file:
    path: "{{ slurm_node_agent_settings_file }}"
    state: absent

- name: Purge the deb
  ansible.builtin.apt:
    name: slurm-node-agent
    state: absent
    purge: true
  when: slurm_node_agent_uses_apt

- name: Remove the rpm
  ansible.builtin.dnf:
    name: slurm-node-agent
    state: absent
  when: not slurm_node_agent_uses_apt
