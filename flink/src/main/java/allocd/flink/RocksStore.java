package allocd.flink;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Optional;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.KeyedStateBackendParametersImpl;
import org.apache.flink.runtime.state.StateBackend.KeyedStateBackendParameters;
import org.apache.flink.util.function.SupplierWithException;
import org.rocksdb.ColumnFamilyOptions;
import org.rocksdb.DBOptions;
import org.rocksdb.RocksDBException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One subtask's RocksDB on its lease, and the thread that looks after it until its last table has gone. */
final class RocksStore implements OptionsHook {
    private static final Logger LOG = LoggerFactory.getLogger(RocksStore.class);

    private static final long TICK_MILLIS = 1000;

    /** Fewer disk reads in a second than this are not worth a move. */
    private static final double BUSY_READS = 10;

    private static final int MAX_FILE_NAME_BYTES = 255;

    /**
     * What a log's name has besides the home and the operator: Flink's "/job_ID_op_", "_uuid_UUID" and,
     * for the databases that a rescale merges, "/UUID"; then RocksDB's "_LOG".
     */
    private static final int LOG_NAME_EXTRA_BYTES = 41 + 42 + 37 + 4;

    private final Lease lease;
    private final Path home;
    private final Path pins;
    private final boolean homeIsLeased;
    private final String operator;
    private final Tables tables;
    private final Spreader spreader; // null while the tables simply lie in the home
    private final Thread task = Thread.currentThread();
    private final ThreadReads reads = ThreadReads.ofThisThread();
    private final CountDownLatch closed = new CountDownLatch(1);
    private volatile Database db; // null during the restore

    private RocksStore(Configuration config, KeyedStateBackendParameters<?> parameters, Lease lease)
            throws IOException, ReflectiveOperationException {
        // A local checkpoint is made of hard links, but only from the same mount; else every table is copied.
        Optional<Path> local = StockRocksDB.localStateFolder(parameters.getEnv());
        boolean linked = local.isPresent() || config.get(AllocdOptions.PLACEMENT) == Placement.SPREAD;
        this.lease = lease;
        homeIsLeased = local.isEmpty();
        home = homeIsLeased ? Path.of(lease.path()) : Files.createTempDirectory(local.get(), "allocd");
        pins = home.resolve("pins");
        // Flink uses this only in paths and logs. The lease has the operator's id, and paths must be short.
        operator = parameters.getOperatorIdentifier().replaceFirst("_[0-9a-f]{32}_\\(", "_(");
        tables = new Tables(lease.disks, homeIsLeased ? lease.disks.home() : null, pins);
        spreader = linked ? new Spreader(config, lease.disks, tables, home, LeaseRequest.restoredBytes(parameters)) : null;
        if (linked) {
            Files.createDirectory(pins);
        }
        if (!homeIsLeased) {
            lease.disks.freeHome();
        }
    }

    /** Call it on the task's thread. */
    static <K> CheckpointableKeyedStateBackend<K> open(
            Configuration config, KeyedStateBackendParameters<K> parameters, Lease lease) throws Exception {
        RocksStore store = new RocksStore(config, parameters, lease);
        lease.keepFilesWhile(Threads.start("allocd store " + lease.id(), store::tend));
        CheckpointableKeyedStateBackend<K> backend = null;
        try {
            ClassLoader classLoader = parameters.getEnv().getUserCodeClassLoader().asClassLoader();
            backend = StockRocksDB.placed(config, classLoader, store.home, store)
                    .createKeyedStateBackend(new KeyedStateBackendParametersImpl<>(parameters) {
                        @Override
                        public String getOperatorIdentifier() {
                            return store.operator;
                        }
                    });
            store.opened(new Database(backend));
            return backend;
        } catch (Throwable e) {
            if (backend != null) {
                backend.dispose();
            }
            store.close();
            throw e;
        }
    }

    private void opened(Database open) throws IOException {
        tables.survey(open);
        if (spreader != null) {
            spreader.opened(open);
        }
        db = open;
    }

    @Override
    public AutoCloseable onDisposal() {
        return this::close;
    }

    @Override
    public Object adjust(Object options, SupplierWithException<Object, Exception> user) throws Exception {
        if (options instanceof ColumnFamilyOptions && spreader != null) {
            return spreader.adjust((ColumnFamilyOptions) options, user);
        }
        Object result = user.get();
        if (result instanceof DBOptions) {
            keepLogOpenable((DBOptions) result);
            if (spreader != null) {
                spreader.adjust((DBOptions) result);
            }
        }
        return result;
    }

    /** In a folder for logs, RocksDB names its log after the database's whole path, and fails if that is too long. */
    private void keepLogOpenable(DBOptions options) {
        int bytes = (home + operator).getBytes(StandardCharsets.UTF_8).length + LOG_NAME_EXTRA_BYTES;
        if (bytes > MAX_FILE_NAME_BYTES && !options.dbLogDir().isEmpty()) {
            LOG.info("RocksDB's log stays under {}, as its name in {} would be too long.", home, options.dbLogDir());
            options.setDbLogDir("");
        }
    }

    private synchronized void close() {
        if (closed.getCount() == 0) {
            return;
        }
        try {
            tables.account(reads);
        } finally {
            closed.countDown();
            lease.close();
        }
        if (spreader != null) {
            spreader.close();
        }
    }

    /** The life of the store's own thread. */
    private void tend() {
        try {
            for (long millis = TICK_MILLIS; !closed.await(millis, TimeUnit.MILLISECONDS); ) {
                try {
                    millis = Math.min(TICK_MILLIS, step(millis));
                } catch (IOException | RocksDBException | RuntimeException e) {
                    if (db == null || !db.isClosing()) {
                        LOG.warn("The tables in {} cannot be looked after: {}", lease.path(), e.toString());
                    }
                    millis = 10 * TICK_MILLIS;
                }
            }
            removeTables();
        } catch (IOException e) {
            LOG.warn("allocd is left to remove the tables in {}: {}", lease.path(), e.toString());
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    /** Returns the milliseconds until the next step has work. */
    private long step(long millisSinceLast) throws IOException, RocksDBException {
        Database open = db;
        if (open != null && !task.isAlive()) {
            open.dispose(); // Flink forgets to, for async state under its changelog backend
            return TICK_MILLIS;
        }
        if (open != null) {
            tables.survey(open);
        }
        tables.sweep();
        boolean readsDisks = tables.account(reads).ops > BUSY_READS * millisSinceLast / 1000;
        if (open == null || spreader == null) {
            return TICK_MILLIS;
        }
        spreader.resize();
        return spreader.move(readsDisks);
    }

    /** A local checkpoint keeps its tables until a later attempt has made a newer one, or the slot is freed. */
    private void removeTables() throws IOException, InterruptedException {
        tables.retire();
        for (long millis = 20; !tables.sweep(); millis = Math.min(2 * millis, TICK_MILLIS)) {
            Thread.sleep(millis);
        }
        Files.deleteIfExists(pins);
        if (!homeIsLeased) {
            home.toFile().delete(); // else it goes with the slot's local state
        }
    }
}
