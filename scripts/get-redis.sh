#!/bin/sh
# Make sure that there is a real server for the tests, if that can be done without asking anything.
have() { command -v "$1" >/dev/null 2>&1; }

if [ -n "${RTQ_TEST_SERVER:-}" ] || have redis-server || have valkey-server; then
  exit 0
fi

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi; }

echo "Found no redis-server. Trying the system's package manager."
if have apt-get; then
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y redis-server
elif have dnf; then
  as_root dnf install -y valkey || as_root dnf install -y redis
elif have apk; then
  as_root apk add redis
elif have brew; then
  brew install redis
fi >/dev/null 2>&1

if have redis-server || have valkey-server; then
  echo "Installed $(command -v redis-server || command -v valkey-server)."
elif [ -n "${CI:-}" ]; then
  echo "Could not install one, and CI skips nothing." >&2
  exit 1
else
  echo "Could not install one. Tests that need it are skipped, and listed last."
fi
