package allocd.jobs;

import java.util.Collection;
import org.rocksdb.ColumnFamilyOptions;

/** Leaves a restored state as it is, however many tables it has in level 0. */
public final class NoCompactions extends DirectReads {
    @Override
    public ColumnFamilyOptions createColumnOptions(ColumnFamilyOptions options, Collection<AutoCloseable> handles) {
        return options.setDisableAutoCompactions(true);
    }
}
