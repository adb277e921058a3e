#!/bin/sh
# Gives .env a random value for each secret of .env.example that it lacks. It never replaces one, since
# a new encryption key would lock n8n out of its credentials.
set -eu
cd "$(dirname "$0")/../.."

umask 077
touch .env
chmod go-rwx .env
added=0
for name in $(sed -n 's/^\([A-Z][A-Z0-9_]*\)=$/\1/p' .env.example); do
    # An empty value, as in a copy of .env.example, is none. For Compose, the later line wins.
    if ! grep -E "^[^#]*\b$name *=" .env | grep -Evq "^[^=]*= *(\"\"|'')?[[:space:]]*\$"; then
        # The first line break is for a file that was saved without a last one.
        printf '\n%s=%s\n' "$name" "$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >> .env
        added=$((added + 1))
    fi
done
echo "Added $added secrets to .env, and changed none. .env.example says what each is for."
