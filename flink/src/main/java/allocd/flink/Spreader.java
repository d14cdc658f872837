package allocd.flink;

import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.summingLong;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.util.function.SupplierWithException;
import org.rocksdb.AbstractEventListener;
import org.rocksdb.ColumnFamilyOptions;
import org.rocksdb.DBOptions;
import org.rocksdb.LiveFileMetaData;
import org.rocksdb.RocksDBException;
import org.rocksdb.TableFileCreationBriefInfo;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Sends each of a RocksDB's new tables to a disk. Under the spread placement it also sizes tables and moves them;
 * under single it only keeps them out of a home that is not leased, and the options stay stock.
 */
final class Spreader implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(Spreader.class);

    private static final String TABLE_SIZE_KEY = "state.backend.rocksdb.compaction.level.target-file-size-base";
    private static final long STOCK_TABLE_BYTES = 64 << 20;

    /** RocksDB derives this limit from the table size. Small tables should not mean small compactions. */
    private static final long STOCK_COMPACTION_BYTES = 25 * STOCK_TABLE_BYTES;

    /**
     * RocksDB 8 asks the kernel to read 2 MiB ahead of a compaction, gets no more than the device's largest request,
     * and reads the rest block by block. That makes a move cost hundreds of requests. Any device grants 128 KiB.
     */
    private static final long STOCK_READAHEAD_BYTES = 2 << 20;

    private static final long READAHEAD_BYTES = 120 << 10;

    /** How long the reads of a table that has been moved may take to end. */
    private static final Duration LAST_READS = Duration.ofSeconds(3);

    private final Disks disks;
    private final Tables tables;
    private final Path home;
    private final boolean spread;
    private final Pace pace;
    private final Map<String, Long> tableBytes = new ConcurrentHashMap<>();

    /** The size that a column family starts with. */
    private volatile long firstTableBytes;

    private volatile boolean keepsTableSize;
    private volatile Database db; // null during the restore
    private volatile Thread mover;
    private volatile int lastJob;
    private Deadline afterMove = Deadline.in(Duration.ZERO); // only the store's thread uses it

    // Only the task's thread uses these.
    private Listener listener;
    private boolean adopted;

    Spreader(Configuration config, Disks disks, Tables tables, Path home, long restoredBytes) {
        this.disks = disks;
        this.tables = tables;
        this.home = home;
        this.spread = config.get(AllocdOptions.PLACEMENT) == Placement.SPREAD;
        this.pace = new Pace(config.get(AllocdOptions.MOVE_RATE).getBytes());
        this.firstTableBytes = disks.unitBytes(restoredBytes, STOCK_TABLE_BYTES);
        this.keepsTableSize = !spread || config.containsKey(TABLE_SIZE_KEY);
    }

    /** Takes the options as the user's factory has left them. */
    void adjust(DBOptions options) {
        if (spread && !options.useDirectReads() && options.compactionReadaheadSize() == STOCK_READAHEAD_BYTES) {
            options.setCompactionReadaheadSize(READAHEAD_BYTES);
        }
        listener = new Listener();
        List<AbstractEventListener> listeners = new ArrayList<>(options.listeners());
        listeners.add(listener);
        options.setListeners(listeners);
    }

    /** Sets our table size before the user's factory runs, so that any size which that sets wins. */
    Object adjust(ColumnFamilyOptions options, SupplierWithException<Object, Exception> user) throws Exception {
        adoptRestored();
        keepsTableSize |= options.targetFileSizeBase() != STOCK_TABLE_BYTES;
        long marked = firstTableBytes + 1; // no user would choose it
        if (!keepsTableSize) {
            options.setTargetFileSizeBase(marked);
        }
        ColumnFamilyOptions result = (ColumnFamilyOptions) user.get();
        if (result.targetFileSizeBase() != marked) {
            keepsTableSize = true;
            firstTableBytes = result.targetFileSizeBase();
            return result;
        }
        if (result.maxCompactionBytes() == 0) {
            result.setMaxCompactionBytes(STOCK_COMPACTION_BYTES);
        }
        return result.setTargetFileSizeBase(firstTableBytes);
    }

    /** Flink asks for the default column family's options between filling the folder and opening it. */
    private void adoptRestored() throws IOException {
        if (adopted) {
            return;
        }
        List<Path> folders;
        try (Stream<Path> children = Files.list(home)) {
            folders = children.map(child -> child.resolve("db")).filter(Files::isDirectory).collect(Collectors.toList());
        }
        for (Path folder : folders) {
            adopted = true;
            if (!Files.exists(folder.resolve("LOCK"))) { // which an open database has
                tables.adopt(folder);
            }
        }
    }

    void opened(Database open) {
        db = open;
    }

    /** Lets each column family's tables grow with it, so that a large one has no more files than in stock Flink. */
    void resize() throws IOException, RocksDBException {
        if (keepsTableSize) {
            return;
        }
        Map<String, Long> sizes = tables.ask(all -> all.stream()
                .filter(Table::isListed)
                .collect(groupingBy(table -> table.family, summingLong(table -> table.bytes))));
        for (Map.Entry<String, Long> family : sizes.entrySet()) {
            long present = tableBytes(family.getKey());
            long fitting = disks.unitBytes(family.getValue(), STOCK_TABLE_BYTES);
            if (fitting > present || fitting < present / 2) { // a size on the edge would swing with each compaction
                db.setTableBytes(family.getKey(), fitting);
                tableBytes.put(family.getKey(), fitting);
            }
        }
    }

    private long tableBytes(String family) {
        return tableBytes.getOrDefault(family, firstTableBytes);
    }

    /**
     * Moves a table if one should go and the pace allows. Only a store that reads its disks is evened out.
     * Returns the milliseconds until it may have more to do.
     */
    long move(boolean readsDisks) throws IOException, RocksDBException {
        if (pace.millisUntilFree() > 0) {
            return pace.millisUntilFree();
        }
        Optional<LiveFileMetaData> chosen = tables.ask(all -> Balance.misplaced(all, disks)
                .or(() -> readsDisks ? Balance.surplus(all, disks, this::tableBytes) : Optional.empty())
                .map(table -> table.facts));
        if (chosen.isEmpty()) {
            if (afterMove.millisLeft() > 0 || disks.toEmpty().stream().anyMatch(disk -> disk.pinnedBytes.get() > 0)) {
                db.dropReplacedTables();
            }
            return Long.MAX_VALUE;
        }
        LiveFileMetaData table = chosen.get();
        pace.start(table.size());
        mover = Thread.currentThread();
        db.rewrite(table, tableBytes(Database.family(table)));
        afterMove = Deadline.in(LAST_READS.plusMillis(pace.millisUntilFree()));
        return pace.millisUntilFree();
    }

    @Override
    public void close() {
        if (listener != null) {
            listener.close();
        }
    }

    /** RocksDB calls it on the thread of each flush and compaction, before it opens the file. */
    private final class Listener extends AbstractEventListener {
        Listener() {
            super(EnabledEventCallback.ON_TABLE_FILE_CREATION_STARTED);
        }

        @Override
        public void onTableFileCreationStarted(TableFileCreationBriefInfo table) {
            try {
                Database open = db;
                // A compaction's inputs are about to go, and must not count against their disks.
                if (table.getJobId() != lastJob && open != null && !open.isClosing()) {
                    lastJob = table.getJobId();
                    tables.survey(open);
                }
                String family = table.getColumnFamilyName();
                tables.place(Path.of(table.getFilePath()), family, tableBytes(family), Thread.currentThread() == mover);
            } catch (IOException | RuntimeException e) {
                LOG.warn("{} stays in RocksDB's own folder: {}", table.getFilePath(), e.toString());
            }
        }
    }
}
