#!/bin/bash
# Runs on a host of the lab, and has serve.sh run a command in the virtual machine. The command gets no input.
# usage: call.sh ADDRESS CMD...
set -euo pipefail

call=$(mktemp -d /lab/vm/call.XXXXXX)
trap 'rm -rf "$call"' EXIT
printf '%q ' exec "${@:2}" >"$call/command"
status=$(socat -t 900 - "TCP:$1:7700,connect-timeout=3,keepalive,keepidle=5,keepintvl=5" <<<"$call")
cat "$call/stdout"
cat "$call/stderr" >&2
exit "${status:-255}"
