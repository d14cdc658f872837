package allocd.flink;

import java.time.Duration;

/** A moment on the monotonic clock. */
final class Deadline {
    private final long nanos;

    private Deadline(long nanos) {
        this.nanos = nanos;
    }

    static Deadline in(Duration time) {
        return new Deadline(System.nanoTime() + time.toNanos());
    }

    int millisLeft() {
        return (int) Math.max(0, (nanos - System.nanoTime()) / 1_000_000);
    }

    /** Sleeps before another attempt. Returns false at once if there is no time for one. */
    boolean pause(long millis) throws InterruptedException {
        if (millisLeft() <= millis) {
            return false;
        }
        Thread.sleep(millis);
        return true;
    }
}
