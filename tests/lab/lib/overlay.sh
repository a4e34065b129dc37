# shellcheck shell=bash
# The routes and NAT of an overlay network.
