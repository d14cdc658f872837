package allocd.flink;

import java.io.IOException;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.state.OperatorStateBackend;
import org.apache.flink.runtime.state.StateBackend;
import org.apache.flink.util.function.FunctionWithException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Chooses the disks and leaves all else to one of Flink's backends. Tasks get Flink's own keyed
 * backend, so state access and the formats of snapshots are stock.
 */
abstract class AllocdStateBackend implements StateBackend {
    private static final long serialVersionUID = 2L;
    private static final Logger LOG = LoggerFactory.getLogger(AllocdStateBackend.class);

    /** Jobs whose fallback is in the log. Static, as Flink makes an instance for every subtask. */
    private static final Set<String> WARNED = ConcurrentHashMap.newKeySet();

    final Configuration config;

    /** Serves the subtasks that get no lease. */
    final StateBackend stock;

    AllocdStateBackend(Configuration config, StateBackend stock) {
        this.config = config;
        this.stock = stock;
    }

    /** Builds a keyed backend on a lease, which is the backend's to close once it is built. */
    final <B> B build(
            KeyedStateBackendParameters<?> parameters,
            FunctionWithException<Lease, B, Exception> leased,
            Callable<B> fallback) throws Exception {
        Environment task = parameters.getEnv();
        LeaseRequest request = LeaseRequest.of(parameters, config);
        Lease lease;
        try {
            Connection connection = Connection.of(task.getTaskManagerInfo().getConfiguration(), config, System.getenv());
            lease = Lease.acquire(new Daemon(connection), request, config, loss -> stop(task, loss));
        } catch (IOException e) {
            allowFallback(request, e);
            return fallback.call();
        }
        WARNED.remove(request.job);
        try {
            return leased.apply(lease);
        } catch (Throwable e) {
            lease.close();
            throw e;
        }
    }

    private static void stop(Environment task, Lease.Loss loss) {
        if (loss.eviction && !takesCheckpoints(task)) {
            LOG.warn("{} is evicted from its disk, but carries on: its job takes no checkpoints, and would lose its state."
                    + " To free the disk, stop the job with a savepoint.", task.getTaskInfo().getTaskNameWithSubtasks());
        } else {
            task.failExternally(loss);
        }
    }

    /** Older Flinks tell each task, and newer ones leave it in the job's options. */
    private static boolean takesCheckpoints(Environment task) {
        return task.getTaskConfiguration().get(ConfigOptions.key("checkpointing").booleanType().defaultValue(false))
                || task.getJobConfiguration()
                        .get(ConfigOptions.key("execution.checkpointing.interval").durationType().defaultValue(Duration.ZERO))
                        .toMillis() > 0;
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
