#!/bin/sh -e
printf '%s\n' clientPort=2181 clientPortAddress=192.0.2.1 dataDir=/run/zookeeper admin.enableServer=false >/run/zoo.cfg
exec java -Xmx128m -XX:TieredStopAtLevel=1 -XX:-UsePerfData -XX:-UseContainerSupport \
  -cp /usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar \
  org.apache.zookeeper.server.quorum.QuorumPeerMain /run/zoo.cfg
