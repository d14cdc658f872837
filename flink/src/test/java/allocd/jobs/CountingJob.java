package allocd.jobs;

import java.io.File;
import java.util.List;
import org.apache.flink.api.common.accumulators.LongCounter;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.runtime.execution.SuppressRestartsException;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/**
 * A job that checks its own state. Event n goes to key n % KEYS, which must have seen n / KEYS events
 * before it, so one lost or repeated update fails the job for good.
 *
 * <p>Its argument is a folder. The job creates "running" there after each start, and obeys the files
 * "fail" and "finish".
 */
public final class CountingJob {
    private static final int KEYS = 500;
    private static final long POISON = -1;

    private CountingJob() {}

    public static void main(String[] args) throws Exception {
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        @SuppressWarnings("deprecation") // see Numbers
        var numbers = env.addSource(new Numbers(new File(args[0]))).uid("numbers").setParallelism(1);
        numbers.keyBy(n -> n % KEYS, Types.LONG).process(new Count()).name("Count per key").uid("count");
        env.execute();
    }

    @SuppressWarnings("deprecation") // its successor takes four classes to say the same
    private static final class Numbers
            extends org.apache.flink.streaming.api.functions.source.legacy.RichSourceFunction<Long>
            implements CheckpointedFunction {
        private static final long serialVersionUID = 1L;

        private final File control;
        private transient ListState<Long> saved;
        private long next;
        private volatile boolean cancelled;

        Numbers(File control) {
            this.control = control;
        }

        @Override
        public void run(SourceContext<Long> out) throws Exception {
            getRuntimeContext().getLongCounter("resumed_at").add(next);
            emit(out, KEYS);
            new File(control, "running").createNewFile();
            while (!cancelled && !new File(control, "finish").exists()) {
                if (new File(control, "fail").delete()) {
                    emit(out, KEYS); // updates that the restore has to undo
                    synchronized (out.getCheckpointLock()) {
                        out.collect(POISON);
                    }
                }
                emit(out, 10);
                Thread.sleep(50);
            }
            getRuntimeContext().getLongCounter("emitted").add(next);
        }

        private void emit(SourceContext<Long> out, int count) {
            synchronized (out.getCheckpointLock()) {
                for (int i = 0; i < count; i++) {
                    out.collect(next++);
                }
            }
        }

        @Override
        public void cancel() {
            cancelled = true;
        }

        @Override
        public void initializeState(FunctionInitializationContext context) throws Exception {
            saved = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("next", Types.LONG));
            saved.get().forEach(n -> next = n);
        }

        @Override
        public void snapshotState(FunctionSnapshotContext context) throws Exception {
            saved.update(List.of(next));
        }
    }

    private static final class Count extends KeyedProcessFunction<Long, Long, Long> {
        private static final long serialVersionUID = 1L;

        private final LongCounter counted = new LongCounter();
        private transient ValueState<Long> seen;

        @Override
        public void open(OpenContext context) {
            seen = getRuntimeContext().getState(new ValueStateDescriptor<>("seen", Types.LONG));
            getRuntimeContext().addAccumulator("counted", counted);
        }

        @Override
        public void processElement(Long n, Context context, Collector<Long> out) throws Exception {
            if (n == POISON) {
                throw new IllegalStateException("the test asked for a failure");
            }
            long before = seen.value() == null ? 0 : seen.value();
            if (before != n / KEYS) {
                throw new SuppressRestartsException(
                        new AssertionError("event " + n + " found " + before + " before it, not " + n / KEYS));
            }
            if (before == 0) {
                // It fires when the input ends, and only if timers survived every restore too.
                context.timerService().registerEventTimeTimer(Long.MAX_VALUE - 1);
            }
            seen.update(before + 1);
        }

        @Override
        public void onTimer(long time, OnTimerContext context, Collector<Long> out) throws Exception {
            counted.add(seen.value());
        }
    }
}
