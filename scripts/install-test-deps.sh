#!/bin/sh
# Installs what the tests and the benchmark need beyond Go, or says how to.
set -eu

missing=
need() { missing="$missing $1"; }

command -v make >/dev/null || need make
command -v git >/dev/null || need git
# The race detector links with the C compiler.
command -v "$(go env CC)" >/dev/null || need "gcc libc6-dev"
javac -version >/dev/null 2>&1 || need default-jdk-headless
[ -n "${ZOOKEEPER_HOME:-}" ] || [ -e /usr/share/java/zookeeper.jar ] || need zookeeper
[ -e /usr/share/java/curator-recipes.jar ] || need libcurator-recipes-java
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || [ -n "${ACTORLOCK_POSTGRES:-}" ] || need postgresql
[ -x /usr/sbin/pgbouncer ] || command -v pgbouncer >/dev/null || need pgbouncer
# Debian's modules are for Debian's Python, which need not be the first on PATH.
/usr/bin/python3 -c 'import kazoo' 2>/dev/null || need python3-kazoo

[ -n "$missing" ] || exit 0
install="apt-get install -y --no-install-recommends$missing"

if ! command -v apt-get >/dev/null; then
	cat >&2 <<END
The tests need these Debian packages, and this system has no apt-get:$missing
Run them in Debian 12 or later (for example, in the golang container image), or run a part:

  go test ./...       all that needs no server
  make bin/etcd && ACTORLOCK_TEST_SERVERS=1 ACTORLOCK_ETCD="\$PWD/bin/etcd" ZOOKEEPER_HOME=DIR go test ./...
                      with Java, and a release from https://zookeeper.apache.org/releases.html unpacked at DIR,
                      and PostgreSQL's initdb on PATH; only the tests against Curator, kazoo and PgBouncer will fail
END
	exit 1
fi

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Installing with ${sudo:+sudo }apt-get:$missing"
if ! { $sudo apt-get update && $sudo env DEBIAN_FRONTEND=noninteractive $install; }; then
	printf 'That failed. As root, run this, and then try again:\n\n  apt-get update && %s\n' "$install" >&2
	exit 1
fi
