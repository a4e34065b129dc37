# shellcheck shell=bash
# slurmdbd and its database, on host ctl.
