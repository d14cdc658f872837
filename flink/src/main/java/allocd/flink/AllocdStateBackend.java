package allocd.flink;

import java.io.IOException;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.OperatorStateBackend;
import org.apache.flink.runtime.state.StateBackend;
import org.apache.flink.state.rocksdb.EmbeddedRocksDBStateBackend;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Chooses a directory and leaves all else to Flink's RocksDB backend. Tasks get Flink's own keyed
 * backend, unwrapped, so state access and the formats of snapshots are stock.
 */
final class AllocdStateBackend implements StateBackend {
    private static final long serialVersionUID = 1L;
    private static final Logger LOG = LoggerFactory.getLogger(AllocdStateBackend.class);

    /** Jobs whose fallback is in the log. Static, as Flink makes an instance for every subtask. */
    private static final Set<String> WARNED = ConcurrentHashMap.newKeySet();

    private final Configuration config;
    private final EmbeddedRocksDBStateBackend stock;

    AllocdStateBackend(Configuration config, ClassLoader classLoader) {
        this.config = config;
        this.stock = new EmbeddedRocksDBStateBackend().configure(config, classLoader);
    }

    @Override
    public <K> CheckpointableKeyedStateBackend<K> createKeyedStateBackend(KeyedStateBackendParameters<K> parameters)
            throws IOException, InterruptedException {
        Environment task = parameters.getEnv();
        LeaseRequest request = LeaseRequest.of(parameters, config.get(AllocdOptions.LABELS));
        Lease lease;
        try {
            Daemon daemon = Connection.open(task.getTaskManagerInfo().getConfiguration(), config, System.getenv());
            lease = Lease.acquire(daemon, request, config.get(AllocdOptions.TIMEOUT));
        } catch (IOException e) {
            allowFallback(request, e);
            return stock.createKeyedStateBackend(parameters);
        }
        WARNED.remove(request.job);

        try {
            // Made anew: a copy of the stock backend would configure the user's options factory twice.
            EmbeddedRocksDBStateBackend placed =
                    new EmbeddedRocksDBStateBackend().configure(config, task.getUserCodeClassLoader().asClassLoader());
            placed.setDbStoragePath(lease.path());
            placed.setRocksDBOptions(new DisposalHook(placed.getRocksDBOptions(), lease));
            return placed.createKeyedStateBackend(parameters);
        } catch (Throwable e) {
            lease.close();
            throw e;
        }
    }

    private void allowFallback(LeaseRequest request, IOException cause) throws IOException {
        String problem = "No directory from allocd for " + request + ": " + cause.getMessage();
        String required = AllocdOptions.REQUIRED.key();
        if (config.get(AllocdOptions.REQUIRED)) {
            throw new IOException(problem + ". The task fails because " + required + " is true.", cause);
        }
        if (WARNED.size() > 1000) {
            WARNED.clear(); // a session cluster runs jobs without end
        }
        if (WARNED.add(request.job)) {
            LOG.warn("{}. Subtasks without a lease use Flink's own directories until they restart."
                    + " Set {} to make this an error.", problem, required);
        } else {
            LOG.debug(problem);
        }
    }

    @Override
    public OperatorStateBackend createOperatorStateBackend(OperatorStateBackendParameters parameters)
            throws Exception {
        return stock.createOperatorStateBackend(parameters);
    }

    @Override
    public boolean useManagedMemory() {
        return stock.useManagedMemory();
    }

    @Override
    public boolean supportsNoClaimRestoreMode() {
        return stock.supportsNoClaimRestoreMode();
    }

    @Override
    public boolean supportsSavepointFormat(SavepointFormatType format) {
        return stock.supportsSavepointFormat(format);
    }

    @Override
    public String toString() {
        return "allocd over " + stock;
    }
}
