---
# In check mode, a repository that has not been added cannot be asked.
- name: Install the package
  when: not (ansible_check_mode and slurm_node_agent_sources | default({}) is changed)
  block:
    - name: Install the deb
      ansible.builtin.apt:
        name: slurm-node-agent{{ '=' ~ slurm_node_agent_version if slurm_node_agent_pinned else '' }}
        state: "{{ slurm_node_agent_package_state }}"
        update_cache: "{{ slurm_node_agent_version != 'present' or not slurm_node_agent_program.stat.exists }}"
        update_cache_retries: 2
      when: slurm_node_agent_uses_apt

    - name: Install the rpm
      ansible.builtin.dnf:
        name: slurm-node-agent{{ '-' ~ slurm_node_agent_version if slurm_node_agent_pinned else '' }}
        state: "{{ slurm_node_agent_package_state }}"
      when: not slurm_node_agent_uses_apt

- name: Write the settings
  ansible.builtin.copy:
    dest: "{{ slurm_node_agent_settings_file }}"
    content: "{{ slurm_node_agent_settings | trim }}\n"
    mode: "0644"
    validate: /usr/bin/slurm-node-agent config check %s
