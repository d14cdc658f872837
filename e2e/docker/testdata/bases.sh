#!/bin/bash
# Packs stand-ins for the Dockerfile's three base images into $2, with a clone of the tree $1 as it is now, and
# prints that clone's commit. $3 has BusyBox, $4 is a JDK and $5 a Flink.
set -euo pipefail
tree=$1 busybox=$3/usr/bin/busybox jdk=$4 flink=$5
cd "$2"

mkdir clone
git -C "$tree" ls-files -z --cached --others --exclude-standard | tar -C "$tree" --null --ignore-failed-read -T - -cf - | tar -C clone -xf -
git -C clone init -q
git -C clone add -A
git -C clone -c user.name=test -c user.email=test@test.invalid commit -qm test

mkdir -p go/{bin,usr/bin,usr/local,proxy,root,etc/ssl/certs} jdk/opt/java/openjdk flink/opt/flink
mkdir -m 1777 go/tmp
cp -rL "$(go env GOROOT)" go/usr/local/go
cp "$busybox" go/bin
for program in $("$busybox" --list | grep -vx busybox); do ln -s busybox "go/bin/$program"; done
cp "$(command -v git)" "$(command -v make)" go/usr/bin
# The official image also has the libraries that the JDK needs.
ldd go/usr/bin/* "$jdk"/lib/{libjli,libzip,server/libjvm}.so | grep -o '/[^ ]* (0x' | cut -d' ' -f1 | grep -v "^$jdk" | sort -u | xargs cp -L --parents -t go
: >go/etc/ssl/certs/ca-certificates.crt

# A proxy in a folder, with what "go mod download" asks for.
cache=$(go env GOMODCACHE)/cache/download
GOWORK=off go -C clone mod download -json | sed -En "s#.*\"(Zip|Info)\": \"$cache/(.*)\".*#\2#p" >modules
(cd "$cache" && find . -name '*.mod') >>modules
tar -C "$cache" -T modules -cf - | tar -C go/proxy -xf -

# Debian's JDK has links to its settings, and some that lead nowhere.
(cd "$jdk" && find -L bin conf lib -type f -exec cp -L --parents -t "$2/jdk/opt/java/openjdk" {} +)
cp -rL "$flink/lib" flink/opt/flink
for name in go jdk flink; do tar -C $name -cf $name.tar .; done
git -C clone rev-parse HEAD
