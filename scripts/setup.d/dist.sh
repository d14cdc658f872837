# The package's test boots systemd in namespaces of its own, and installs the package there.
debian systemd util-linux
