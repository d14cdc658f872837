package allocd.flink;

import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** The daemon's answer to a request for a lease. */
final class Grant {
    final String id;
    final long epoch;
    final String path;
    final String reason;
    final JsonNode dirs;

    /** Whether this request made the lease, so that no other holder has ever been given it. */
    final boolean created;

    Grant(JsonNode lease, boolean created) {
        this.id = lease.path("id").asText();
        this.epoch = lease.path("epoch").asLong();
        this.path = lease.path("path").asText();
        this.reason = lease.path("reason").asText();
        this.dirs = lease.path("dirs");
        this.created = created;
    }

    boolean isComplete() {
        return id.matches("[\\w.~-]+") && path.startsWith("/") && dirs.path(0).path("lock_path").asText().startsWith("/");
    }
}
