import java.lang.management.ManagementFactory;
import org.apache.flink.api.common.eventtime.Watermark;
import org.apache.flink.api.common.eventtime.WatermarkGenerator;
import org.apache.flink.api.common.eventtime.WatermarkOutput;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
import org.apache.flink.util.Collector;

/**
 * Flink's side of the comparison. jobs.go has the same jobs, and says what they and the constants are.
 *
 * <p>An event is its number. Those below zero touch no state, and show what Flink takes without it. Each
 * round prints its kind and its nanoseconds. The operators are chained, so no event is serialized or
 * changes threads.
 */
public class Jobs {
    static final long DISORDER = 1000, EVENTS_PER_KEY = 5, VISITORS = 2000;
    static final int FILTER_BYTES = 4096, FILTER_HASHES = 4;

    public static void main(String[] args) throws Exception {
        long keys = Long.getLong("keys"), events = Long.getLong("events"), rounds = Long.getLong("rounds"), pause = Long.getLong("pause");
        String dir = System.getProperty("java.io.tmpdir");
        Configuration config = new Configuration();
        config.setString("state.backend.type", System.getProperty("backend"));
        config.setString("io.tmp.dirs", dir);
        config.setString("state.backend.rocksdb.memory.managed", "false");
        config.setString("state.backend.rocksdb.memory.fixed-per-slot", Long.getLong("memory") + "b");
        config.setString("pipeline.object-reuse", "true");
        config.setString("restart-strategy.type", "none");
        if (pause > 0) {
            config.setString("execution.checkpointing.interval", pause + "ms");
            config.setString("execution.checkpointing.min-pause", pause + "ms");
            config.setString("execution.checkpointing.incremental", "true");
            config.setString("execution.checkpointing.dir", "file://" + dir + "/checkpoints");
        }
        for (String option : new String[] {"rest.address", "rest.bind-address", "jobmanager.rpc.address",
                "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"}) {
            config.setString(option, "127.0.0.1");
        }
        config.setString("rest.bind-port", "0");

        Job job = switch (System.getProperty("job")) {
            case "update" -> new Update();
            case "windows" -> new Windows();
            default -> new Visitors();
        };
        job.keys = keys;
        job.events = events;
        StreamExecutionEnvironment env = StreamExecutionEnvironment.createLocalEnvironment(1, config);
        DataStream<Long> stream = env.fromSequence(-rounds * events, keys + rounds * events - 1);
        if (job instanceof Windows) {
            stream = stream.assignTimestampsAndWatermarks(WatermarkStrategy.forGenerator(context -> new Watermarks()));
        }
        DataStreamUtils.reinterpretAsKeyedStream(stream, i -> i >= 0 && i < keys ? i : mix(i) % keys, Types.LONG)
                .process(job).returns(Types.LONG)
                .sinkTo(new DiscardingSink<>());
        env.execute();
    }

    static long mix(long i) {
        i *= 0x9E3779B97F4A7C15L;
        i = (i ^ (i >>> 32)) * 0xD6E8FEB86659FD93L;
        return (i ^ (i >>> 32)) >>> 1;
    }

    /** Times the rounds of a job. */
    abstract static class Job extends KeyedProcessFunction<Long, Long, Long> implements CheckpointListener {
        static final boolean CPU_TIME = Boolean.getBoolean("cpu");
        long keys, events, checksum;
        private long left, began, checkpoints;

        abstract void handle(long event, Context context) throws Exception;

        /** CPU time is the task thread's alone, so collections, compactions and uploads cost Flink nothing. */
        private static long now() {
            return CPU_TIME ? ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() : System.nanoTime();
        }

        @Override
        public void open(OpenContext context) {
            left = events;
            began = now();
        }

        @Override
        public void processElement(Long event, Context context, Collector<Long> out) throws Exception {
            if (event >= 0) {
                handle(event, context);
            }
            if (--left == 0) {
                System.out.println((event < 0 ? "bare " : event < keys ? "load " : "state ") + (now() - began));
                if (event >= keys) {
                    System.out.println("checkpoints " + checkpoints);
                }
                left = event == -1 ? keys : events;
                checkpoints = 0;
                began = now();
            }
        }

        @Override
        public void notifyCheckpointComplete(long id) {
            checkpoints++;
        }

        @Override
        public void close() {
            System.out.println("checksum " + checksum);
        }
    }

    static class Update extends Job {
        private transient ValueState<Long> count;

        @Override
        public void open(OpenContext context) {
            count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
            super.open(context);
        }

        @Override
        void handle(long event, Context context) throws Exception {
            Long old = count.value();
            long value = old == null ? 1 : old + 1;
            count.update(value);
            checksum += value;
        }
    }

    static class Watermarks implements WatermarkGenerator<Long> {
        @Override
        public void onEvent(Long event, long timestamp, WatermarkOutput output) {
            if (event % DISORDER == 0) {
                output.emitWatermark(new Watermark(event));
            }
        }

        @Override
        public void onPeriodicEmit(WatermarkOutput output) {}
    }

    static class Windows extends Job {
        private transient MapState<Long, Long> counts;

        @Override
        public void open(OpenContext context) {
            counts = getRuntimeContext().getMapState(new MapStateDescriptor<>("counts", Types.LONG, Types.LONG));
            super.open(context);
        }

        @Override
        void handle(long event, Context context) throws Exception {
            long length = keys * EVENTS_PER_KEY, end = ((event + mix(~event) % DISORDER) / length + 1) * length;
            Long old = counts.get(end);
            counts.put(end, old == null ? 1 : old + 1);
            if (old == null) {
                context.timerService().registerEventTimeTimer(end);
            }
        }

        @Override
        public void onTimer(long end, OnTimerContext context, Collector<Long> out) throws Exception {
            checksum += mix(mix(context.getCurrentKey() + end) + counts.get(end));
            counts.remove(end);
        }
    }

    static class Visitors extends Job {
        private transient ValueState<byte[]> filters;

        @Override
        public void open(OpenContext context) {
            filters = getRuntimeContext().getState(new ValueStateDescriptor<>("filters", PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO));
            super.open(context);
        }

        @Override
        void handle(long event, Context context) throws Exception {
            byte[] filter = filters.value();
            if (filter == null) {
                filter = new byte[FILTER_BYTES];
            }
            boolean isNew = false;
            long hash = mix(mix(~event) % VISITORS + 1);
            for (int i = 0; i < FILTER_HASHES; i++, hash >>= 15) {
                int at = (int) (hash >> 3 & FILTER_BYTES - 1), bit = 1 << (hash & 7);
                isNew |= (filter[at] & bit) == 0;
                filter[at] |= bit;
            }
            if (isNew) {
                filters.update(filter);
                checksum += mix(event);
            }
        }
    }
}
