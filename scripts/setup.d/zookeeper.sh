# The server, and Curator with a compiler for the test that shares a counter with it.
debian zookeeper libcurator-recipes-java libslf4j-java libnetty-java
command -v javac >/dev/null || debian default-jdk-headless
