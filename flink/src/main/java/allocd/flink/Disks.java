package allocd.flink;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.ToDoubleFunction;
import java.util.stream.Collectors;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.MissingNode;

/** A lease's disks, and the choice among them. */
final class Disks {
    /** A disk with less than this part of the best one's weight delays more reads than it takes off the others. */
    private static final double SLOW = 0.25;

    private static final int UNITS_PER_DISK = 8;
    private static final long MIN_UNIT_BYTES = 512 << 10;

    /** It only grows. */
    private final List<Disk> all = new CopyOnWriteArrayList<>();

    /** The one whose lock stands for the whole lease. */
    private volatile Disk home;

    private volatile boolean homeMayMove;

    Disks(JsonNode dirs) {
        advise(dirs);
        home = all.get(0);
    }

    /** One thread at a time may call this. */
    void advise(JsonNode dirs) {
        Map<String, JsonNode> news = new HashMap<>();
        for (JsonNode dir : dirs) {
            String id = dir.path("disk").asText();
            news.put(id, dir);
            if (all.stream().noneMatch(disk -> disk.id.equals(id))) {
                all.add(new Disk(dir));
            }
        }
        all.forEach(disk -> disk.advise(news.getOrDefault(disk.id, MissingNode.getInstance())));
    }

    List<Disk> all() {
        return Collections.unmodifiableList(all);
    }

    Disk home() {
        return home;
    }

    /** Says that the engine's own folder lies outside the lease, so that only the lock ties the store to its home. */
    void freeHome() {
        homeMayMove = true;
    }

    /** Takes the lease's lock off a disk that is going, if it may. Only the lease's thread calls it. */
    void moveHome() {
        for (Disk next : homeMayMove && home.isGoing() ? wanted() : List.<Disk>of()) {
            if (next.lockIfPossible()) {
                home.unlock();
                home = next;
                return;
            }
        }
    }

    /** The disks that should share the store's load. */
    List<Disk> wanted() {
        double best = all.stream().mapToDouble(Disk::weight).max().orElse(0);
        return all.stream().filter(disk -> !disk.isGoing() && disk.weight() > SLOW * best).collect(Collectors.toList());
    }

    /** The disks that are drained or much slower than the best. A full or cordoned one keeps what it has. */
    List<Disk> toEmpty() {
        List<Disk> wanted = wanted();
        return all.stream()
                .filter(disk -> disk.isGoing() || (disk.weight() > 0 && !wanted.contains(disk)))
                .collect(Collectors.toList());
    }

    /** The wanted disks that have room for a file. */
    List<Disk> open(long bytes) {
        return wanted().stream().filter(disk -> disk.hasRoom(bytes)).collect(Collectors.toList());
    }

    /**
     * Lists every disk, the best for a new file first: the open ones in the given order, and then the
     * rest by their free space, since a file in a poor place is better than a failed task.
     */
    List<Disk> rank(long bytes, Comparator<Disk> order) {
        List<Disk> ranked = open(bytes);
        ranked.sort(order); // ties go by the lease's order, which starts at another disk for each subtask
        List<Disk> rest = new ArrayList<>(all);
        rest.removeAll(ranked);
        rest.sort(least(disk -> -disk.advisedFreeBytes()));
        ranked.addAll(rest);
        return ranked;
    }

    /** Orders disks by a figure. Each is read once, as other threads may change it during a sort. */
    static Comparator<Disk> least(ToDoubleFunction<Disk> figure) {
        Map<Disk, Double> known = new HashMap<>();
        return Comparator.comparingDouble(disk -> known.computeIfAbsent(disk, figure::applyAsDouble));
    }

    /** The size of file that gives each disk several of them: a power of two, up to the limit. */
    long unitBytes(long storeBytes, long limit) {
        long even = Long.highestOneBit(storeBytes / (UNITS_PER_DISK * all.size()));
        return Math.min(Math.max(even, MIN_UNIT_BYTES), limit);
    }

    Map<String, Object> report() {
        Disk movable = homeMayMove ? home : null;
        return Map.of("dirs", all.stream().map(disk -> disk.report(disk == movable)).collect(Collectors.toList()));
    }
}
