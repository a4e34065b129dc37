#cloud-config
# Joins a Debian or Ubuntu host at its first boot. The image must have slurmd.
# Fill in the three words in capitals. See docs/guides/automation.md.
write_files:
  - path: /etc/apt/keyrings/slurm-node-agent.asc
    content: PUBLIC_KEY
  - path: /etc/apt/sources.list.d/slurm-node-agent.sources
    content: |
      Types: deb
      URIs: REPOSITORY/apt
      Suites: ./
      Signed-By: /etc/apt/keyrings/slurm-node-agent.asc
  - path: /etc/slurm-node-agent/token
    permissions: "0600"
    content: JOIN_TOKEN
  - path: /etc/slurm-node-agent/conf.d/10-join.toml
    content: |
      [join]
      token_file = "/etc/slurm-node-agent/token"
      fix = true
package_update: true
packages: [slurm-node-agent]
# The agent keeps trying until it has joined.
runcmd:
  - [systemctl, start, --no-block, slurm-node-agent]
