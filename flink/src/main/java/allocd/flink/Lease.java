package allocd.flink;

import java.io.File;
import java.io.IOException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.util.ShutdownHookUtil;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Leased directories, locked and renewed until they are closed.
 *
 * <p>Flink never reads what an earlier attempt left, so a lease that already exists is released and
 * a new one taken. A retry thus never waits for an attempt that hangs, and the daemon clears up after
 * one that was killed. It also means that no two leases in a JVM share a {@link DirectoryLock}'s file.
 */
final class Lease implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(Lease.class);

    /** How long a closed lease waits for Flink to delete its files. */
    private static final Duration CLEAN_UP = Duration.ofMinutes(1);

    final Disks disks;

    private final Daemon daemon;
    private final Grant grant;
    private final Duration timeout;
    private final Consumer<Loss> onLoss;
    private final Thread onExit;
    private final CountDownLatch closed = new CountDownLatch(1);
    private volatile State state = State.HELD;
    private volatile Thread lastUser; // of the files; may be null

    private enum State {
        HELD,
        RELEASING,
        ENDED
    }

    /** Another has ended the lease, or has asked its holder to stop. The lock still protects the files. */
    static final class Loss extends IOException {
        private static final long serialVersionUID = 1L;

        /** An eviction wants the disk and not the state's end, so it is only for a task that can be restored. */
        final boolean eviction;

        private Loss(String path, Daemon.Failure cause) {
            super("The lease on " + path + " has ended, so the task stops writing there. Its retry gets a new one. "
                    + cause.getMessage());
            eviction = cause.epochHasPassed();
        }
    }

    private Lease(Daemon daemon, Grant grant, Duration timeout, Consumer<Loss> onLoss) {
        this.disks = new Disks(grant.dirs);
        this.daemon = daemon;
        this.grant = grant;
        this.timeout = timeout;
        this.onLoss = onLoss;
        this.onExit = Threads.create("allocd exit " + grant.id, this::release);
    }

    /**
     * Keeps trying until the timeout, so that a task which starts while the daemon restarts is placed.
     *
     * @param onLoss is called at most once, on the lease's thread
     */
    static Lease acquire(Daemon daemon, LeaseRequest request, Configuration config, Consumer<Loss> onLoss)
            throws IOException, InterruptedException {
        Duration timeout = config.get(AllocdOptions.TIMEOUT);
        // Without a fallback, giving up early would only use up the job's restarts.
        Deadline deadline =
                Deadline.in(config.get(AllocdOptions.REQUIRED) ? timeout : Outages.patience(daemon.address, timeout));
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
                Lease lease = hold(daemon, grant, timeout, deadline, onLoss);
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

    private static Lease hold(
            Daemon daemon, Grant grant, Duration timeout, Deadline deadline, Consumer<Loss> onLoss)
            throws IOException, InterruptedException {
        Lease lease = new Lease(daemon, grant, timeout, onLoss);
        boolean locked = false;
        try {
            while (!lease.disks.home().tryLock()) {
                if (!deadline.pause(10)) {
                    throw new IOException("another process holds the lock of " + grant.path);
                }
            }
            locked = true;
            long interval = lease.firstHeartbeat(deadline);
            // A TaskManager that is told to stop exits without disposing of its backends.
            ShutdownHookUtil.addShutdownHookThread(lease.onExit, "allocd lease", LOG);
            Threads.start("allocd lease " + grant.id, () -> lease.keep(interval));
            return lease;
        } catch (Throwable e) {
            if (locked) {
                lease.disks.home().unlock();
            }
            Threads.start("allocd release " + grant.id, () -> daemon.releaseEventually(grant));
            throw e;
        }
    }

    private long firstHeartbeat(Deadline deadline) throws IOException, InterruptedException {
        try {
            return renew(deadline);
        } catch (Daemon.Failure e) {
            throw e.leaseIsGone() ? new Daemon.Failure(e.getMessage(), 0, true) : e;
        }
    }

    /** Trades a report for advice, and returns the milliseconds until the next one is due. */
    private long renew(Deadline deadline) throws IOException, InterruptedException {
        JsonNode lease = daemon.heartbeat(grant, disks.report(), deadline);
        disks.advise(lease.path("dirs"));
        return Math.max(10, lease.path("heartbeat_ms").asLong(1000));
    }

    String id() {
        return grant.id;
    }

    String path() {
        return grant.path;
    }

    /** Keeps the daemon from removing the directories, even after the release, until this thread ends. */
    void keepFilesWhile(Thread user) {
        lastUser = user;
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

    /** Waits for a fifth of the timeout at most: the retry may run on a TaskManager that has yet to wait. */
    private void release() {
        if (state != State.HELD) {
            return;
        }
        state = State.RELEASING; // first, so that a heartbeat in flight does not report a loss
        Duration patience = Outages.patience(daemon.address, timeout);
        Deadline deadline = Deadline.in(Collections.min(List.of(patience, timeout.dividedBy(5))));
        try {
            daemon.release(grant, disks.report(), deadline);
            state = State.ENDED;
        } catch (IOException e) {
            LOG.debug("Lease {} is not released yet: {}", grant.id, e.getMessage());
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    /** The life of the lease's own thread. */
    private void keep(long interval) {
        try {
            renewUntilClosed(interval);
            if (state != State.ENDED) {
                daemon.releaseEventually(grant);
            }
            ShutdownHookUtil.removeShutdownHook(onExit, "allocd lease", LOG);
            if (lastUser != null) {
                lastUser.join();
            }
            awaitCleanUp();
        } catch (InterruptedException e) {
            return; // the lock stays, since the store may still be running
        }
        disks.home().unlock();
    }

    private void renewUntilClosed(long firstInterval) throws InterruptedException {
        long interval = firstInterval;
        boolean failing = false;
        while (!closed.await(failing ? Math.min(interval, 1000) : interval, TimeUnit.MILLISECONDS)) {
            try {
                interval = renew(Deadline.in(timeout));
                disks.moveHome();
                if (failing) {
                    LOG.info("allocd renews the lease on {} again.", grant.path);
                }
                failing = false;
            } catch (IOException e) {
                if (state != State.HELD) {
                    closed.await();
                } else if (e instanceof Daemon.Failure && ((Daemon.Failure) e).leaseIsGone()) {
                    onLoss.accept(new Loss(grant.path, (Daemon.Failure) e));
                    closed.await();
                } else if (!failing) {
                    LOG.warn("The lease on {} cannot be renewed: {}. The task carries on, and its lock protects"
                            + " the directory.", grant.path, e.getMessage());
                }
                failing = true;
            }
        }
    }

    /** Flink reports disposal just before it deletes its files, and says nothing when it is done. */
    private void awaitCleanUp() throws InterruptedException {
        Deadline deadline = Deadline.in(CLEAN_UP);
        String[] files;
        do {
            files = new File(grant.path).list();
        } while (files != null && files.length > 0 && deadline.pause(20));
    }
}
