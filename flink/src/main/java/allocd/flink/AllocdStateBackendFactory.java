package allocd.flink;

import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.runtime.state.StateBackend;
import org.apache.flink.runtime.state.StateBackendFactory;

/**
 * Flink's RocksDB state backend, in directories leased from allocd. Put the jar in Flink's
 * {@code lib/} and set:
 *
 * <pre>state.backend.type: allocd.flink.AllocdStateBackendFactory</pre>
 */
public final class AllocdStateBackendFactory implements StateBackendFactory<StateBackend> {
    /** Flink calls this by reflection. */
    public AllocdStateBackendFactory() {}

    @Override
    public StateBackend createFromConfig(ReadableConfig config, ClassLoader classLoader) {
        // The client and the JobManager call this too, so it may not touch the daemon or its files.
        Configuration copy =
                config instanceof Configuration
                        ? new Configuration((Configuration) config)
                        : Configuration.fromMap(config.toMap());
        AllocdOptions.validate(copy);
        return new AllocdStateBackend(copy, classLoader);
    }
}
