#!/bin/sh
# Writes .env for docker-compose.yml, with a random value for each secret in .env.example.
set -eu
cd "$(dirname "$0")/../.."

if [ -e .env ]; then
    echo ".env exists and was left as it is: a new encryption key would lock n8n out of its credentials." >&2
    exit 1
fi

umask 077
while IFS= read -r line; do
    case $line in
        [A-Z]*=) line=$line$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n') ;;
    esac
    printf '%s\n' "$line"
done < .env.example > .env
echo "Wrote .env. It holds the passwords for n8n-vitals and Grafana."
