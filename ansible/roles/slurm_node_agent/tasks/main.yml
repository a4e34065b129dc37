---
- name: Check the role's variables
  ansible.builtin.assert:
    that:
      - slurm_node_agent_state in ['joined', 'installed', 'absent']
      - (slurm_node_agent_repository | length > 0) == (slurm_node_agent_key | length > 0)
    fail_msg: Set slurm_node_agent_state to joined, installed or absent, and give a repository together with its key.
    quiet: true

- name: Look for the program
  ansible.builtin.stat:
    path: /usr/bin/slurm-node-agent
    get_checksum: false
  register: slurm_node_agent_program

- name: Look for the state of a host that has joined
  ansible.builtin.stat:
    path: "{{ slurm_node_agent_state_file }}"
    get_checksum: false
  register: slurm_node_agent_membership

- name: Set up the repository, or remove it
  ansible.builtin.include_tasks: repository.yml
  when: slurm_node_agent_repository | length > 0

- name: Install
  ansible.builtin.include_tasks: install.yml
  when: slurm_node_agent_state != 'absent'

- name: Join
  ansible.builtin.include_tasks: join.yml
  when: slurm_node_agent_state == 'joined'

- name: Leave
  ansible.builtin.include_tasks: leave.yml
  when: slurm_node_agent_state == 'absent'
