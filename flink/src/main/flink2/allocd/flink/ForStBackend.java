package allocd.flink;

import java.io.File;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.IllegalConfigurationException;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.runtime.state.AsyncKeyedStateBackend;
import org.apache.flink.runtime.state.CheckpointableKeyedStateBackend;
import org.apache.flink.runtime.state.StateBackend;
import org.apache.flink.state.forst.ForStOptions;
import org.apache.flink.state.forst.ForStOptionsFactory;
import org.apache.flink.state.forst.ForStStateBackend;
import org.apache.flink.util.FileUtils;
import org.apache.flink.util.function.FunctionWithException;

/**
 * Flink's ForSt backend, with its tables in a {@link Volume} on the lease's disks. Operators on sync state
 * get ForSt too, since two engines in one slot would each claim all of its managed memory.
 */
final class ForStBackend extends AllocdStateBackend {
    private static final long serialVersionUID = 1L;

    private static final String LOCAL = ForStStateBackend.LOCAL_DIR_AS_PRIMARY_SHORTCUT;

    /** Flink's default of three reads in flight would not keep even one cloud volume busy. */
    private static final int READS_PER_DISK = 8;

    private static final int MAX_READS = 64;

    ForStBackend(Configuration config, ClassLoader classLoader) {
        super(config, new ForStStateBackend().configure(onLocalDisks(config), classLoader));
    }

    private static Configuration onLocalDisks(Configuration config) {
        if (!config.getOptional(ForStOptions.PRIMARY_DIRECTORY).orElse(LOCAL).equals(LOCAL)) {
            throw new IllegalConfigurationException("%s: forst keeps the state on the node's disks, so remove %s",
                    AllocdOptions.ENGINE.key(), ForStOptions.PRIMARY_DIRECTORY.key());
        }
        return new Configuration(config).set(ForStOptions.PRIMARY_DIRECTORY, LOCAL);
    }

    @Override
    public boolean supportsAsyncKeyedStateBackend() {
        return true;
    }

    @Override
    public <K> AsyncKeyedStateBackend<K> createAsyncKeyedStateBackend(KeyedStateBackendParameters<K> parameters)
            throws Exception {
        return create(parameters, backend -> backend.createAsyncKeyedStateBackend(parameters));
    }

    @Override
    public <K> CheckpointableKeyedStateBackend<K> createKeyedStateBackend(KeyedStateBackendParameters<K> parameters)
            throws Exception {
        return create(parameters, backend -> backend.createKeyedStateBackend(parameters));
    }

    private <B> B create(KeyedStateBackendParameters<?> parameters, FunctionWithException<StateBackend, B, Exception> keyed)
            throws Exception {
        return build(parameters, lease -> {
            Volume volume = new Volume(lease, config, LeaseRequest.restoredBytes(parameters));
            // For the manifest and the options, which are small and stay open, and so would pin a leased disk.
            File own = new File(parameters.getEnv().getTaskManagerInfo().getTmpWorkingDirectory(), "allocd-" + lease.id());
            lease.disks.freeHome();
            AutoCloseable disposal = () -> {
                lease.close();
                LeasedFileSystem.unmount(volume);
                FileUtils.deleteDirectoryQuietly(own);
            };
            try {
                Configuration placed = new Configuration(config)
                        .set(ForStOptions.PRIMARY_DIRECTORY, LeasedFileSystem.mount(volume))
                        .set(ForStOptions.SYNC_ENFORCE_LOCAL, false)
                        // The cache would be a copy of every table on one disk, and take all reads.
                        .set(ForStOptions.CACHE_RESERVED_SIZE, MemorySize.ZERO)
                        .set(ForStOptions.CACHE_SIZE_BASE_LIMIT, MemorySize.ZERO);
                if (!config.contains(ForStOptions.EXECUTOR_READ_IO_PARALLELISM)) {
                    int reads = Math.min(READS_PER_DISK * lease.disks.all().size(), MAX_READS);
                    placed.set(ForStOptions.EXECUTOR_READ_IO_PARALLELISM, reads);
                }
                ForStStateBackend backend = new ForStStateBackend()
                        .configure(placed, parameters.getEnv().getUserCodeClassLoader().asClassLoader());
                backend.setLocalDbStoragePath(own.getAbsolutePath()); // the option would split it at a colon
                OptionsHook hook = () -> disposal;
                backend.setForStOptions(hook.around(ForStOptionsFactory.class, backend.getForStOptions()));
                return keyed.apply(backend);
            } catch (Throwable e) {
                disposal.close();
                throw e;
            }
        }, () -> keyed.apply(stock));
    }
}
