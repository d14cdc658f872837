package allocd.flink;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.util.ExceptionUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The pieces of one subtask's files: it gives each its disks, and moves those whose disk should be emptied. */
final class Volume {
    private static final Logger LOG = LoggerFactory.getLogger(Volume.class);

    /** Each copy keeps a descriptor open, so a large store has large pieces. */
    private static final long MAX_PIECE_BYTES = 32 << 20;

    private static final int MOVE_BUFFER_BYTES = 1 << 20;
    private static final long TICK_MILLIS = 1000;

    private final Lease lease;
    private final Disks disks;
    private final int copies;
    private final long restoredBytes;
    private final Pace pace;
    private final Map<Disk, Shelf> shelves = new ConcurrentHashMap<>();
    private final AtomicLong serial = new AtomicLong();
    private final CountDownLatch closed = new CountDownLatch(1);

    /** Those that are not deleted. A piece leaves it, or changes its copies, only under the volume's lock. */
    private final Set<Piece> pieces = ConcurrentHashMap.newKeySet();

    Volume(Lease lease, Configuration config, long restoredBytes) {
        this.lease = lease;
        this.disks = lease.disks;
        this.copies = config.get(AllocdOptions.PLACEMENT) == Placement.MIRROR ? 2 : 1;
        this.restoredBytes = restoredBytes;
        this.pace = new Pace(config.get(AllocdOptions.MOVE_RATE).getBytes());
        lease.keepFilesWhile(Threads.start("allocd store " + lease.id(), this::tend));
    }

    String id() {
        return lease.id();
    }

    long pieceBytes() {
        long stored = disks.all().stream().mapToLong(disk -> disk.storedBytes.get()).sum() / copies;
        return disks.unitBytes(Math.max(stored, restoredBytes), MAX_PIECE_BYTES);
    }

    /** A file's pieces go round the disks. A mirror that has only one disk left goes on with one copy. */
    Piece newPiece(long bytes, List<Piece> earlier) throws IOException {
        List<Copy> made = new ArrayList<>(List.of(create(disks.rank(bytes, evenly(earlier)))));
        if (copies > 1) {
            Disk first = made.get(0).shelf.disk;
            // Every disk is paired with every other, so that the reads of a slow one fall on all the rest.
            List<Piece> shared = pieces.stream().filter(piece -> piece.isOn(first)).collect(Collectors.toList());
            List<Disk> others = disks.rank(bytes, evenly(shared));
            others.removeIf(disk -> disk == first || disk.weight() == 0 || !disk.hasRoom(bytes));
            try {
                made.add(create(others));
            } catch (IOException e) {
                LOG.debug("A piece in {} has one copy: {}", lease.path(), e.getMessage());
            }
        }
        Piece piece = new Piece(made);
        pieces.add(piece);
        return piece;
    }

    /** Orders disks by their part of some pieces, and then of the whole store, against their weights. */
    private static Comparator<Disk> evenly(Collection<Piece> some) {
        return Disks.least(disk -> some.stream().filter(piece -> piece.isOn(disk)).count() / disk.weight())
                .thenComparing(Disks.least(disk -> disk.storedBytes.get() / disk.weight()));
    }

    private Copy create(List<Disk> candidates) throws IOException {
        IOException failure = null;
        for (Disk disk : candidates) {
            try {
                return new Copy(shelves.computeIfAbsent(disk, Shelf::new), serial.incrementAndGet() + ".piece");
            } catch (IOException e) {
                failure = ExceptionUtils.firstOrSuppressed(e, failure);
            }
        }
        throw failure != null ? failure : new IOException("no other disk is usable");
    }

    void delete(Piece piece) {
        synchronized (this) {
            pieces.remove(piece);
        }
        piece.copies.forEach(Copy::delete);
    }

    void close() {
        closed.countDown();
    }

    /** The life of the volume's own thread. */
    private void tend() {
        try {
            for (long millis = TICK_MILLIS; !closed.await(millis, TimeUnit.MILLISECONDS); ) {
                try {
                    millis = moveOne() ? pace.millisUntilFree() : TICK_MILLIS;
                } catch (IOException e) {
                    LOG.warn("A piece in {} was not moved: {}", lease.path(), e.toString());
                    millis = 10 * TICK_MILLIS;
                }
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        pieces.forEach(this::delete);
    }

    private boolean moveOne() throws IOException {
        List<Disk> toEmpty = disks.toEmpty();
        List<Disk> open = toEmpty.isEmpty() ? List.of() : disks.open(pieceBytes());
        for (Piece piece : open.isEmpty() ? Set.<Piece>of() : pieces) {
            for (Copy copy : piece.copies) {
                if (!piece.isSealed() || !toEmpty.contains(copy.shelf.disk)) {
                    continue;
                }
                List<Disk> others = open.stream().filter(disk -> !piece.isOn(disk)).collect(Collectors.toList());
                if (!others.isEmpty()) {
                    others.sort(evenly(List.of()));
                    replace(piece, copy, create(others));
                    return true;
                }
            }
        }
        return false;
    }

    private void replace(Piece piece, Copy old, Copy next) throws IOException {
        pace.start(old.length());
        Copy spare = next;
        try {
            while (next.length() < old.length()) {
                ByteBuffer data = ByteBuffer.allocate((int) Math.min(MOVE_BUFFER_BYTES, old.length() - next.length()));
                piece.read(next.length(), data);
                next.append(data);
            }
            synchronized (this) {
                if (pieces.contains(piece)) {
                    piece.copies = piece.copies.stream().map(copy -> copy == old ? next : copy).collect(Collectors.toList());
                    next.shelf.disk.movedBytes.addAndGet(next.length());
                    spare = old;
                }
            }
        } catch (IOException e) {
            if (pieces.contains(piece)) { // else a compaction came first
                throw e;
            }
        } finally {
            spare.delete();
        }
    }
}
