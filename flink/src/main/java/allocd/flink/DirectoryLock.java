package allocd.flink;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.AccessDeniedException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import org.apache.flink.util.IOUtils;

/**
 * The lock that keeps the daemon from one of a lease's directories. Its users share one descriptor, as a JVM
 * loses a lock when it closes any descriptor of that file. The last closes it, so that the disk can be unmounted.
 */
final class DirectoryLock {
    private int users;
    private FileChannel channel; // open while there are users

    /** Returns false if another process has it. Otherwise {@link #drop} must follow. */
    synchronized boolean take(String path) throws IOException {
        if (users == 0) {
            channel = open(path);
            boolean held = false;
            try {
                held = channel.tryLock() != null;
            } finally {
                if (!held) {
                    IOUtils.closeQuietly(channel);
                }
            }
            if (!held) {
                return false;
            }
        }
        users++;
        return true;
    }

    synchronized void drop() {
        if (--users == 0) {
            IOUtils.closeQuietly(channel);
        }
    }

    private static FileChannel open(String path) throws IOException {
        try {
            return FileChannel.open(Path.of(path), StandardOpenOption.WRITE);
        } catch (NoSuchFileException e) {
            throw new IOException(
                    path + " does not exist here; a TaskManager must see allocd's disks under the same paths as allocd", e);
        } catch (AccessDeniedException e) {
            throw new IOException(
                    path + " is not writable; run the TaskManager as allocd's user, or in the group given to its --task-group", e);
        }
    }
}
