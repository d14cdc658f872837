package allocd.flink;

import java.io.File;
import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.AccessDeniedException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.flink.util.IOUtils;
import org.apache.flink.util.ShutdownHookUtil;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A leased directory, locked and renewed until it is closed.
 *
 * <p>Flink never reads what an earlier attempt left, so a lease that already exists is released and
 * a new one taken. A retry thus never waits for an attempt that hangs, and the daemon clears up after
 * one that was killed. It also means that a lock file is only ever opened once, which matters: a JVM
 * loses its lock on a file when it closes any descriptor of that file.
 */
final class Lease implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(Lease.class);

    /** How long a closed lease waits for Flink's clean-up, and then for an absent daemon. */
    private static final Duration LINGER = Duration.ofMinutes(1);

    private final Daemon daemon;
    private final Grant grant;
    private final FileChannel lock;
    private final Duration timeout;
    private final Thread onExit;
    private final CountDownLatch closed = new CountDownLatch(1);
    private volatile boolean released;

    private Lease(Daemon daemon, Grant grant, FileChannel lock, Duration timeout) {
        this.daemon = daemon;
        this.grant = grant;
        this.lock = lock;
        this.timeout = timeout;
        this.onExit = Threads.create("allocd exit " + grant.id, this::release);
    }

    /** Keeps trying until the timeout, so that a task which starts while the daemon restarts is placed. */
    static Lease acquire(Daemon daemon, LeaseRequest request, Duration timeout)
            throws IOException, InterruptedException {
        Deadline deadline = Deadline.in(timeout);
        String holder = UUID.randomUUID().toString();
        Daemon.Failure cause = null;
        for (long backoff = 25; ; backoff = Math.min(2 * backoff, 500)) {
            try {
                Grant grant = daemon.ask(request, holder, deadline);
                if (!grant.created) {
                    daemon.release(grant, deadline);
                    grant = daemon.ask(request, holder, deadline);
                }
                if (!grant.created) {
                    throw new Daemon.Failure("another task keeps asking for the same lease", 0, true);
                }
                Lease lease = hold(daemon, grant, timeout, deadline);
                LOG.info("allocd placed {} in {}: {}", request, grant.path, grant.reason);
                return lease;
            } catch (Daemon.Failure e) {
                if (!e.mayPass) {
                    throw e;
                }
                // The deadline cutting the last attempt short says less than the failure before it.
                cause = cause != null && e instanceof Daemon.Late ? cause : e;
                if (!deadline.pause(backoff)) {
                    throw cause;
                }
            }
        }
    }

    private static Lease hold(Daemon daemon, Grant grant, Duration timeout, Deadline deadline)
            throws IOException, InterruptedException {
        Lease lease = null;
        FileChannel lock = null;
        try {
            lock = openLock(grant);
            while (lock.tryLock() == null) {
                if (!deadline.pause(10)) {
                    throw new IOException("another process holds " + grant.lockPath);
                }
            }
            long interval = firstHeartbeat(daemon, grant, deadline);
            Lease held = new Lease(daemon, grant, lock, timeout);
            // A TaskManager that is told to stop exits without disposing of its backends.
            ShutdownHookUtil.addShutdownHookThread(held.onExit, "allocd lease", LOG);
            Threads.start("allocd lease " + grant.id, () -> held.keep(interval));
            lease = held;
            return lease;
        } finally {
            if (lease == null) {
                IOUtils.closeQuietly(lock);
                Threads.start("allocd release " + grant.id, () -> tryRelease(daemon, grant, timeout));
            }
        }
    }

    private static FileChannel openLock(Grant grant) throws IOException {
        try {
            return FileChannel.open(Path.of(grant.lockPath), StandardOpenOption.WRITE);
        } catch (NoSuchFileException e) {
            throw new IOException(
                    grant.lockPath + " does not exist here; a TaskManager must see allocd's disks"
                            + " under the same paths as allocd", e);
        } catch (AccessDeniedException e) {
            throw new IOException(
                    grant.lockPath + " is not writable; run the TaskManager as allocd's user,"
                            + " or in the group given to its --task-group", e);
        }
    }

    private static long firstHeartbeat(Daemon daemon, Grant grant, Deadline deadline)
            throws IOException, InterruptedException {
        try {
            return daemon.heartbeat(grant, deadline);
        } catch (Daemon.Failure e) {
            throw e.leaseIsGone() ? new Daemon.Failure(e.getMessage(), 0, true) : e;
        }
    }

    String path() {
        return grant.path;
    }

    /**
     * Releases the lease before it returns, so that the task's retry is placed by true counts. The
     * lock stays until Flink has deleted its files, which keeps the daemon from deleting them too.
     */
    @Override
    public synchronized void close() {
        if (closed.getCount() == 0) {
            return;
        }
        boolean interrupted = Thread.interrupted(); // a cancelled task releases too
        try {
            release();
        } finally {
            closed.countDown();
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    private void release() {
        released = true; // first, so that a heartbeat in flight does not report a loss
        released = tryRelease(daemon, grant, timeout);
    }

    private static boolean tryRelease(Daemon daemon, Grant grant, Duration timeout) {
        try {
            daemon.release(grant, Deadline.in(timeout));
            return true;
        } catch (IOException e) {
            LOG.debug("Lease {} is not released yet: {}", grant.id, e.getMessage());
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        return false;
    }

    /** The life of the lease's own thread. */
    private void keep(long interval) {
        try {
            renewUntilClosed(interval);
            awaitCleanUp();
        } catch (InterruptedException e) {
            return; // the lock stays, since RocksDB may still be running
        }
        IOUtils.closeQuietly(lock);
        releaseLate();
        ShutdownHookUtil.removeShutdownHook(onExit, "allocd lease", LOG);
    }

    private void renewUntilClosed(long firstInterval) throws InterruptedException {
        long interval = firstInterval;
        boolean failing = false;
        while (!closed.await(failing ? Math.min(interval, 1000) : interval, TimeUnit.MILLISECONDS)) {
            try {
                interval = daemon.heartbeat(grant, Deadline.in(timeout));
                if (failing) {
                    LOG.info("allocd renews the lease on {} again.", grant.path);
                }
                failing = false;
            } catch (IOException e) {
                boolean gone = e instanceof Daemon.Failure && ((Daemon.Failure) e).leaseIsGone();
                if (!released && (gone || !failing)) {
                    LOG.warn("The lease on {} {}: {}. The task carries on, and its lock protects the directory.",
                            grant.path, gone ? "has ended" : "cannot be renewed", e.getMessage());
                }
                if (gone) {
                    closed.await();
                }
                failing = true;
            }
        }
    }

    /** Flink reports disposal just before it deletes its files, and says nothing when it is done. */
    private void awaitCleanUp() throws InterruptedException {
        Deadline deadline = Deadline.in(LINGER);
        String[] files;
        do {
            files = new File(grant.path).list();
        } while (files != null && files.length > 0 && deadline.pause(20));
    }

    private void releaseLate() {
        Deadline deadline = Deadline.in(LINGER);
        try {
            while (!released && deadline.pause(1000)) {
                release();
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        if (!released) {
            LOG.info("allocd did not take back {}; it will when the lease has expired.", grant.path);
        }
    }
}
