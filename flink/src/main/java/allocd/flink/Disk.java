package allocd.flink;

import java.io.File;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

/** One of a lease's directories: what the daemon says of its disk, and what the store has done there. */
final class Disk {
    /** What a cloud volume counts as one request. The kernel merges a table's writes to about this. */
    private static final long WRITE_REQUEST_BYTES = 256 << 10;

    private static final long MAX_RESERVE_BYTES = 1L << 30;

    final String id;

    // These only count up.
    final AtomicLong readOps = new AtomicLong();
    final AtomicLong readBytes = new AtomicLong();
    final AtomicLong writeBytes = new AtomicLong();
    final AtomicLong movedBytes = new AtomicLong();

    /** What the store keeps here and could move. */
    final AtomicLong storedBytes = new AtomicLong();

    /** What only checkpoints still need. */
    final AtomicLong pinnedBytes = new AtomicLong();

    private final DirectoryLock lock = new DirectoryLock();
    private volatile JsonNode advice;

    Disk(JsonNode advice) {
        this.id = advice.path("disk").asText();
        this.advice = advice;
    }

    void advise(JsonNode next) {
        advice = next;
    }

    Path path() throws IOException {
        String path = advice.path("path").asText();
        if (path.isEmpty()) {
            throw new IOException("disk " + id + " is missing");
        }
        return Path.of(path);
    }

    /** Returns false if another process has the directory's lock. Otherwise {@link #unlock} must follow. */
    boolean tryLock() throws IOException {
        return lock.take(advice.path("lock_path").asText());
    }

    /** The same for a caller that can do without, and tries again later. */
    boolean lockIfPossible() {
        try {
            return tryLock();
        } catch (IOException e) {
            return false;
        }
    }

    void unlock() {
        lock.drop();
    }

    /** The share of the store's IO that it should take. Zero means no new files. */
    double weight() {
        return advice.path("weight").asDouble();
    }

    /** Whether its files should go elsewhere, and can still be read for that. */
    boolean isGoing() {
        String state = advice.path("state").asText();
        return state.equals("draining") || state.equals("read-only");
    }

    /** As of the daemon's last look, so that it can be asked of a disk that hangs. */
    long advisedFreeBytes() {
        return advice.path("state").asText().matches("healthy|cordoned|draining|full")
                ? advice.path("free_bytes").asLong()
                : 0;
    }

    /** A write that finds no room fails the task, so a twentieth is left for tables that are under way. */
    boolean hasRoom(long bytes) {
        File folder = new File(advice.path("path").asText());
        return folder.getUsableSpace() >= bytes + Math.min(folder.getTotalSpace() / 20, MAX_RESERVE_BYTES);
    }

    Map<String, Object> report(boolean movableHome) {
        long written = writeBytes.get();
        return Map.of(
                "disk", id, "home", movableHome,
                "read_ops", readOps.get(), "read_bytes", readBytes.get(),
                "write_ops", (written + WRITE_REQUEST_BYTES - 1) / WRITE_REQUEST_BYTES, "write_bytes", written,
                "moved_bytes", movedBytes.get(),
                "stored_bytes", storedBytes.get(), "pinned_bytes", pinnedBytes.get());
    }
}
