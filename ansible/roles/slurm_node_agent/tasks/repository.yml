---
- name: Write the key and the repository's address
  ansible.builtin.copy:
    dest: "{{ item.path }}"
    content: "{{ item.text | trim }}\n"
    mode: "0644"
  loop: "{{ slurm_node_agent_repository_files }}"
  loop_control:
    label: "{{ item.path }}"
  when: slurm_node_agent_state != 'absent'
  register: slurm_node_agent_sources

- name: Remove the key and the repository's address
  ansible.builtin.file:
    path: "{{ item.path }}"
    state: absent
  loop: "{{ slurm_node_agent_repository_files }}"
  loop_control:
    label: "{{ item.path }}"
  when: slurm_node_agent_state == 'absent'
