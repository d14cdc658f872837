package allocd.jobs;

import java.io.File;
import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.runtime.state.KeyGroupRangeAssignment;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/**
 * The benchmark: one back-pressured source, and a read and a write of a 1 KiB value for each event.
 *
 * <p>Arguments: a folder, and the Zipf exponent of the subtasks' shares (0 is uniform). It loads every
 * key and creates "running" in the folder. When "measure" appears it warms up, then counts events.
 */
public final class DiskBoundJob {
    private static final int MAX_PARALLELISM = 128;
    private static final int KEYS_PER_SUBTASK = 8192;
    private static final int VALUE_BYTES = 1024;
    private static final long WARM_UP_MILLIS = 4_000;
    private static final long MEASURE_MILLIS = 10_000;

    private DiskBoundJob() {}

    public static void main(String[] args) throws Exception {
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.setMaxParallelism(MAX_PARALLELISM);
        Events source = new Events(new File(args[0]), env.getParallelism(), Double.parseDouble(args[1]));
        @SuppressWarnings("deprecation") // see Events
        var events = env.addSource(source).setParallelism(1);
        events.keyBy(event -> event.f0, Types.INT).process(new Update()).name("Update");
        env.execute();
    }

    /** Emits a key, whether its old value is to be read, and its new value. */
    @SuppressWarnings("deprecation") // its successor takes four classes to say the same
    private static final class Events
            extends org.apache.flink.streaming.api.functions.source.legacy.RichSourceFunction<
                    Tuple3<Integer, Boolean, byte[]>> {
        private static final long serialVersionUID = 1L;

        private final File control;
        private final int[][] keys;
        private final double[] shares;
        private transient SplittableRandom random;
        private volatile boolean cancelled;

        Events(File control, int subtasks, double exponent) {
            this.control = control;
            keys = IntStream.range(0, subtasks).mapToObj(i -> keysOf(i, subtasks)).toArray(int[][]::new);
            shares = IntStream.range(0, subtasks).mapToDouble(i -> Math.pow(i + 1, -exponent)).toArray();
            Arrays.parallelPrefix(shares, Double::sum);
        }

        private static int[] keysOf(int subtask, int subtasks) {
            return IntStream.iterate(0, key -> key + 1)
                    .filter(key -> KeyGroupRangeAssignment.assignKeyToParallelOperator(key, MAX_PARALLELISM, subtasks)
                            == subtask)
                    .limit(KEYS_PER_SUBTASK)
                    .toArray();
        }

        @Override
        public void run(SourceContext<Tuple3<Integer, Boolean, byte[]>> out) throws Exception {
            random = new SplittableRandom(1);
            for (int i = 0; i < KEYS_PER_SUBTASK; i++) {
                for (int[] own : keys) {
                    emit(out, own[i], false);
                }
            }
            new File(control, "running").createNewFile();
            while (!cancelled && !new File(control, "measure").exists()) {
                Thread.sleep(20);
            }
            updateFor(out, WARM_UP_MILLIS);
            long start = System.nanoTime();
            getRuntimeContext().getLongCounter("events").add(updateFor(out, MEASURE_MILLIS));
            getRuntimeContext().getLongCounter("nanoseconds").add(System.nanoTime() - start);
        }

        private long updateFor(SourceContext<Tuple3<Integer, Boolean, byte[]>> out, long millis) {
            long events = 0;
            for (long start = System.nanoTime(); System.nanoTime() - start < millis * 1_000_000; events++) {
                double point = random.nextDouble(shares[shares.length - 1]);
                int subtask = 0;
                while (shares[subtask] <= point) {
                    subtask++;
                }
                emit(out, keys[subtask][random.nextInt(KEYS_PER_SUBTASK)], true);
            }
            return events;
        }

        private void emit(SourceContext<Tuple3<Integer, Boolean, byte[]>> out, int key, boolean read) {
            byte[] value = new byte[VALUE_BYTES];
            random.nextBytes(value); // so that compression cannot shrink the state
            synchronized (out.getCheckpointLock()) {
                out.collect(Tuple3.of(key, read, value));
            }
        }

        @Override
        public void cancel() {
            cancelled = true;
        }
    }

    private static final class Update extends KeyedProcessFunction<Integer, Tuple3<Integer, Boolean, byte[]>, Long> {
        private static final long serialVersionUID = 1L;

        private transient ValueState<byte[]> state;

        @Override
        public void open(OpenContext context) {
            state = getRuntimeContext().getState(
                    new ValueStateDescriptor<>("value", PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO));
        }

        @Override
        public void processElement(Tuple3<Integer, Boolean, byte[]> event, Context context, Collector<Long> out)
                throws Exception {
            if (event.f1) {
                event.f2[0] ^= state.value()[0];
            }
            state.update(event.f2);
        }
    }
}
