---
- name: Check that there is a token
  ansible.builtin.assert:
    that: slurm_node_agent_token | length > 0 or slurm_node_agent_membership.stat.exists
    fail_msg: Set slurm_node_agent_token to the output of `slurm-node-agent token create`.
    quiet: true

- name: Join, or in check mode ask what joining would change
  when: slurm_node_agent_token | length > 0 and (slurm_node_agent_program.stat.exists or not ansible_check_mode)
  block:
    # Status 75 is worth another try, and with 3 the host has joined and has a fault.
    - name: Run join
      ansible.builtin.command:
        argv: >-
          {{ ['/usr/bin/slurm-node-agent', 'join', '--token-file', '-', '-o', 'json']
             + slurm_node_agent_join_arguments + (['--dry-run'] if ansible_check_mode else []) }}
        stdin: "{{ slurm_node_agent_token }}"
      check_mode: false
      no_log: true
      register: slurm_node_agent_join
      until: slurm_node_agent_join.rc != 75
      retries: 5
      delay: 10
      changed_when: false
      failed_when: false

    # On its own, because no_log would hide the error along with the token.
    - name: Say how it went
      vars:
        slurm_node_agent_outcome: "{{ slurm_node_agent_join.stdout | from_json }}"
      ansible.builtin.debug:
        msg: "{{ slurm_node_agent_outcome.error.message | default(slurm_node_agent_outcome.messages) }}"
      changed_when: slurm_node_agent_outcome.changed or slurm_node_agent_outcome.planned | default([]) | length > 0
      failed_when: slurm_node_agent_join.rc not in [0, 3]
