package allocd.flink;

import java.util.Collection;
import org.apache.flink.state.rocksdb.RocksDBNativeMetricOptions;
import org.apache.flink.state.rocksdb.RocksDBOptionsFactory;
import org.rocksdb.ColumnFamilyOptions;
import org.rocksdb.DBOptions;
import org.rocksdb.ReadOptions;
import org.rocksdb.WriteOptions;

/**
 * Closes a lease when Flink disposes of a backend. The handles of an options factory are the only
 * sign of that which Flink gives, so this stands in front of the user's factory.
 */
final class DisposalHook implements RocksDBOptionsFactory {
    private static final long serialVersionUID = 1L;

    private final RocksDBOptionsFactory user; // may be null
    private final transient Lease lease; // the hook is made on the TaskManager and stays there

    DisposalHook(RocksDBOptionsFactory user, Lease lease) {
        this.user = user;
        this.lease = lease;
    }

    @Override
    public DBOptions createDBOptions(DBOptions options, Collection<AutoCloseable> handles) {
        handles.add(lease);
        return user == null ? options : user.createDBOptions(options, handles);
    }

    @Override
    public ColumnFamilyOptions createColumnOptions(ColumnFamilyOptions options, Collection<AutoCloseable> handles) {
        return user == null ? options : user.createColumnOptions(options, handles);
    }

    @Override
    public WriteOptions createWriteOptions(WriteOptions options, Collection<AutoCloseable> handles) {
        return user == null ? options : user.createWriteOptions(options, handles);
    }

    @Override
    public ReadOptions createReadOptions(ReadOptions options, Collection<AutoCloseable> handles) {
        return user == null ? options : user.createReadOptions(options, handles);
    }

    @Override
    public RocksDBNativeMetricOptions createNativeMetricsOptions(RocksDBNativeMetricOptions options) {
        return user == null ? options : user.createNativeMetricsOptions(options);
    }
}
