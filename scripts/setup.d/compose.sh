# A Docker engine for the Compose test. It is unpacked under $TOOLS/engine and not installed, because
# the package would start a service and would replace a Docker that the machine already has.
debian iptables iproute2 util-linux libdevmapper1.02.1 libseccomp2
conda compose 'docker-compose=5'

if [[ ! -e $TOOLS/engine/.unpacked ]]; then
  echo "setup: unpacking the Docker engine"
  apt_update
  rm -rf "$TOOLS/engine"
  mkdir -p "$TOOLS/engine"
  (
    cd "$TOOLS/engine"
    # Since Debian 13, the client has a package of its own.
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download docker.io containerd runc tini busybox-static \
      $(apt-cache pkgnames docker-cli | grep -x docker-cli)
    for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
    # Under bin/, the tests' search for programs would take these for the machine's own.
    if [[ -d bin ]]; then mv bin/* usr/bin && rmdir bin; fi
    touch .unpacked
  )
fi
