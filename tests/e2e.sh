#!/bin/bash
# Starts a lab, and runs in it the tests that `make build-tests` has built.
# usage: e2e.sh TARGET [FILTER | OPTION]...
set -euo pipefail
cd "$(dirname "$0")/.."

(($#)) || { echo "usage: e2e.sh TARGET [FILTER | OPTION]..." >&2 && exit 2; }
# Run by its path, since cargo would wait for the builds that go on beside the lab.
program=$(<"$1/e2e.path")
shift
count=$("$program" --list "$@" | grep -c ': test$') || { echo "No test matches: $*" >&2 && exit 1; }

lab=(tests/lab/lab.sh)
# A lab takes most of the 128 inotify instances that Linux allows by default, so a second has to wait.
(($(</proc/sys/fs/inotify/max_user_instances) >= 512)) || lab=(flock --close tests/e2e.sh "${lab[@]}")

# Every test gets a thread and waits there for the lab, so that those which can share it find each other.
# Most wait for longer than a minute, which is no news.
"${lab[@]}" with "$program" --test-threads="$count" "$@" | sed -u '/has been running for over 60 seconds$/d'
