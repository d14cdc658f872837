# Unpacked and not installed, because the package would start a server on this machine.
if [[ ! -e $TOOLS/prometheus/bin/promtool ]]; then
  echo "setup: unpacking Prometheus"
  apt_update
  rm -rf "$TOOLS/prometheus"
  mkdir -p "$TOOLS/prometheus"
  (
    cd "$TOOLS/prometheus"
    # Since Debian 13, promtool has a package of its own.
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download prometheus $(apt-cache pkgnames promtool | grep -x promtool)
    for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
    ln -s usr/bin bin
  )
fi
