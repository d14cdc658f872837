# A Docker engine for the Compose test. It is unpacked under $TOOLS/engine and not installed, because
# the package would start a service and would replace a Docker that the machine already has.
debian iptables iproute2 util-linux libdevmapper1.02.1 libseccomp2

if [[ ! -e $TOOLS/engine/.unpacked ]]; then
  apt_update
  # Since Debian 13, the client has a package of its own.
  unpack engine docker.io containerd runc tini busybox-static $(offered docker-cli)
  (
    cd "$TOOLS/engine"
    # Under bin/, the tests' search for programs would take these for the machine's own.
    if [[ -d bin ]]; then mv bin/* usr/bin && rmdir bin; fi
    touch .unpacked
  )
fi
conda compose 'docker-compose=5'
