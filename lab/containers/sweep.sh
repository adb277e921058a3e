#!/bin/sh
# Waits for its input to end, and then removes all that a Compose project has. The input ends however the
# caller does, `kill -9` included. The arguments are the project's name and the engine's command.
name=$1
shift
ours="--filter=label=com.docker.compose.project=$name"
mountpoint --quiet /run/netns && was_mounted=yes
cat

"$@" ps --quiet --all --filter=status=paused "$ours" | xargs -r "$@" unpause
"$@" ps --quiet "$ours" | xargs -r "$@" stop -t 0
"$@" ps --quiet --all "$ours" | xargs -r "$@" rm --force --volumes
"$@" volume ls --quiet "$ours" | xargs -r "$@" volume rm
"$@" network ls --quiet "$ours" | xargs -r "$@" network rm
"$@" images --format '{{.Repository}}:{{.Tag}}' | grep -E "(^|/)$name-" | xargs -r "$@" rmi --no-prune
# Podman mounts this folder for its containers' networks, and leaves it so.
if [ -z "$was_mounted" ] && mountpoint --quiet /run/netns && [ -z "$(ls /run/netns)" ]; then
    umount /run/netns
fi
