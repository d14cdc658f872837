package allocd.flink;

/** A volume's part of one disk: its lock, and how soon a read there would be answered. */
final class Shelf {
    /** A slow answer is believed at once and forgotten at this pace, so that a shunned disk is tried again. */
    private static final double FADE_NANOS = 200e6;

    /** What a failed read counts as. It takes seconds to fade to the latency of a working disk. */
    private static final double FAILURE_NANOS = 1e12;

    /** No disk answers a read in this time, so one that is quicker came from the page cache. */
    private static final long CACHED_NANOS = 40_000;

    final Disk disk;

    private final Object lockGuard = new Object(); // apart from the reads' lock, as it is held over file operations
    private int files;
    private boolean locked; // only while there are files, so that an emptied disk can be unmounted

    private int inFlight;
    private long progressNanos; // the last answer, or the first request after a pause
    private double latencyNanos;
    private long latencyAtNanos = System.nanoTime();

    Shelf(Disk disk) {
        this.disk = disk;
    }

    /** A mirror's lease outlives its home, and then only this lock keeps the daemon from its files. */
    void add() {
        synchronized (lockGuard) {
            files++;
            locked = locked || disk.lockIfPossible();
        }
    }

    void remove() {
        synchronized (lockGuard) {
            if (--files == 0 && locked) {
                disk.unlock();
                locked = false;
            }
        }
    }

    synchronized double expectedNanos() {
        long now = System.nanoTime();
        double stuck = inFlight == 0 ? 0 : now - progressNanos;
        return Math.max(latencyNanos * keptLocked(now), stuck) * (inFlight + 1);
    }

    synchronized long beginRead() {
        long now = System.nanoTime();
        if (inFlight++ == 0) {
            progressNanos = now;
        }
        return now;
    }

    synchronized void endRead(long startNanos, int bytes, boolean failed) {
        long now = System.nanoTime();
        double took = failed ? FAILURE_NANOS : now - startNanos;
        double kept = keptLocked(now);
        latencyNanos = Math.max(took, kept * latencyNanos + (1 - kept) * took);
        latencyAtNanos = now;
        progressNanos = now;
        inFlight--;
        if (took > CACHED_NANOS) {
            disk.readOps.incrementAndGet();
            disk.readBytes.addAndGet(bytes);
        }
    }

    private double keptLocked(long now) {
        return Math.exp((latencyAtNanos - now) / FADE_NANOS);
    }
}
