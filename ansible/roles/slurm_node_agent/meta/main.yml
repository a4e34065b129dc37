---
galaxy_info:
  role_name: slurm_node_agent
  namespace: slurm_node_agent
  author: The slurm-node-agent authors
  description: Installs slurm-node-agent, and joins hosts to a Slinky Slurm cluster or takes them out of it.
  license: Apache-2.0
  min_ansible_version: "2.14"
  platforms:
    - name: Debian
    - name: Ubuntu
    - name: EL
